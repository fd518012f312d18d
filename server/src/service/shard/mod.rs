//! Requests that run on the worker which owns their key.
//!
//! All requests of one turn form a `round`, with one `batch` for each owner. The `forwarder` puts
//! those in the owners' queues in one step, runs the batches of its own queue, and joins the replies.

mod batch;
mod callbacks;
pub(super) mod forwarder;
mod round;

#[cfg(feature = "websocket")]
pub(crate) use callbacks::DEFAULT_REPLY_SIZE;
pub use callbacks::{Merge, Shard};
