//! Deadlines in order, as plain data: nothing here reads a clock or runs a callback.

mod forwarding;
mod heap;
mod id;
mod interval;
mod queue;
mod shrink;
mod slots;

pub use id::TimerId;
pub use interval::Interval;
pub(crate) use queue::{Due, Queue};
