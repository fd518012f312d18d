//! Logs that never make a loop touch the disk.
//!
//! A line is formatted (`line`) into a buffer of the calling thread (`local`). Buffers are handed
//! to a `queue` that all threads share (`sink`), from which one thread (`writer`) takes them to the
//! file (`target`).

mod early;
mod escape;
mod exit;
mod field_key;
mod filter;
mod install;
mod layer;
mod line;
mod local;
mod open_log;
mod queue;
mod records;
mod sink;
mod spans;
mod stamp;
mod target;
mod throttle;
mod wait_budget;
mod writer;

pub(crate) use early::end_early_log;
pub(crate) use exit::{STOP_SIGNALS, begin_exit, cancel_exit, set_exit_limit};
pub use install::install_log;
pub(crate) use install::install_unless_subscribed;
pub use layer::LogLayer;
#[cfg(feature = "tokio")]
pub(crate) use local::wants_flush;
pub(crate) use local::{flush_when_idle, mark_loop_thread};
pub(crate) use open_log::{finish_all, flush_all_within, reopen_all};
pub(crate) use sink::{dropped_lines, dropped_on_this_thread};
pub(crate) use throttle::Throttle;
