//! Logs that never make a loop touch the disk.
//!
//! A line is formatted (`line`) into a buffer of the calling thread (`local`). Buffers are handed
//! to a queue (`sink`), from which one thread (`writer`) takes them to the file (`target`).

mod escape;
mod layer;
mod level;
mod line;
mod local;
mod sink;
mod spans;
mod stamp;
mod target;
mod throttle;
mod writer;

pub use layer::LogLayer;
pub(crate) use layer::{flush_all, install_unless_subscribed, reopen_all};
pub(crate) use local::{flush_when_idle, mark_loop_thread};
pub(crate) use sink::{dropped_lines, dropped_on_this_thread};
pub(crate) use throttle::Throttle;
