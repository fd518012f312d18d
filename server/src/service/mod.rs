//! What a service sees of the engine: the `Service` trait, and the typed views of a worker.
//!
//! The trait's callbacks take a `Worker` or a `Conn`, whose methods need the trait in turn. So
//! `context` declares those types, below `callbacks`, and `worker` and `conn` implement them above it.

mod callbacks;
mod conn;
mod context;
mod driver;
mod handle;
mod jobs;
mod promise;
mod registry;
mod shard;
mod sources;
#[cfg(feature = "upgrade")]
mod upgrade;
mod worker;

pub use callbacks::Service;
pub(crate) use callbacks::Stateless;
pub use context::{Conn, Rebalance, Worker};
#[cfg(feature = "testing")]
pub(crate) use driver::borrow_service;
pub(crate) use driver::{find_service, hand_over};
pub use handle::Handle;
#[cfg(feature = "upgrade")]
pub(crate) use handle::Publisher;
pub use promise::Promise;
pub(crate) use registry::{Listeners, ServiceRegistry};
#[cfg(feature = "websocket")]
pub(crate) use shard::DEFAULT_REPLY_SIZE;
pub use shard::{Merge, Shard};
#[cfg(feature = "upgrade")]
pub use {
    context::Upgrade,
    upgrade::{Persist, Saver},
};
