//! Deadlines in order, as plain data: nothing here reads a clock or runs a callback.

mod heap;
mod id;
mod interval;
mod queue;
mod slots;

pub use id::TimerId;
pub use interval::Interval;
pub(crate) use queue::{Due, Queue};
