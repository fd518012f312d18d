//! A worker: one loop, its connections and its service.
//!
//! `Service`, `Worker`, `Conn` and `Handle` are what users see. `Host` is the loop's handler, which
//! drives them; its methods are spread over the other files by job.

mod calling;
mod conn;
mod context;
mod crew;
mod datagrams;
mod handle;
mod host;
mod moving;
mod opening;
mod outbox;
mod promise;
mod reading;
mod rebalancing;
mod reloading;
#[cfg(feature = "calendar")]
pub(crate) mod schedule;
mod service;
mod shedding;
mod stopping;
mod thread;
mod timeouts;

pub use conn::Conn;
pub use context::Worker;
pub(crate) use crew::{Mailboxes, Report, ServerShared};
pub use handle::Handle;
pub(crate) use host::{Host, Mail};
pub use moving::CannotMove;
pub use promise::{Dropped, Promise};
pub use rebalancing::Rebalance;
pub use service::Service;
pub(crate) use service::Stateless;
pub(crate) use thread::WorkerBuilder;
