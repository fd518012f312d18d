//! A worker: one event loop, its connections, and the drivers of their services.
//!
//! Nothing here knows a service's type. [`state`] composes the worker from its parts, [`turn`] is
//! where events enter and how a turn ends, and each file between them has one kind of work.

mod balancer;
pub(crate) mod callback;
mod conn_timers;
mod datagrams;
mod deadlines;
pub(crate) mod drain;
pub(crate) mod frames;
pub(crate) mod handover;
mod memory;
pub(crate) mod moving;
pub(crate) mod opening;
mod outbox;
mod per_ip;
mod reading;
mod reload;
mod review;
#[cfg(feature = "calendar")]
pub(crate) mod schedule;
pub(crate) mod services;
pub(crate) mod signal;
pub(crate) mod source_table;
pub(crate) mod sources;
pub(crate) mod state;
pub(crate) mod thread;
mod token;
mod turn;
pub(crate) mod udp;
pub(crate) mod wall_clock;
mod watch;
