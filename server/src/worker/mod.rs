//! A worker: one event loop, its connections, and the drivers of their services.
//!
//! Nothing here knows a service's type. [`state`] composes the worker from its parts, [`turn`] is
//! where events enter and how a turn ends, and each file between them has one kind of work.

mod admission;
mod balancer;
#[cfg(feature = "tokio")]
mod between_turns;
pub(crate) mod callback;
mod causes;
mod conn_timers;
mod datagrams;
pub(crate) mod deadlines;
pub(crate) mod drain;
mod fan_out;
mod forward_budget;
pub(crate) mod forwarding;
pub(crate) mod frames;
pub(crate) mod handover;
mod memory;
pub(crate) mod moving;
pub(crate) mod opening;
mod outbox;
mod paced;
mod pacing;
mod per_ip;
mod pressure;
mod priority;
mod reading;
mod reload;
mod review;
#[cfg(feature = "calendar")]
pub(crate) mod schedule;
pub(crate) mod scope;
pub(crate) mod services;
mod shedding;
pub(crate) mod signal;
pub(crate) mod source_table;
pub(crate) mod sources;
pub(crate) mod state;
pub(crate) mod subscriptions;
pub(crate) mod tasks;
pub(crate) mod thread;
mod token;
#[cfg(feature = "tokio")]
pub(crate) mod tokio_host;
pub(crate) mod topics;
mod trimming;
mod turn;
pub(crate) mod udp;
#[cfg(feature = "upgrade")]
pub(crate) mod upgrade;
pub(crate) mod wall_clock;
mod watch;
