//! The data of a worker's tasks: their futures, their wakers and what they wait for.
//!
//! Nothing here knows a worker. `worker/tasks.rs` polls the tasks, and `task/` is their public API.

mod conn_waiters;
pub(crate) mod host;
mod job;
mod join;
#[cfg(any(feature = "futures-io", feature = "tokio"))]
mod polled_reads;
mod remote;
mod remote_wakes;
mod run_queue;
mod table;
mod waits;
mod waker;

// `RemoteWakes` takes its lock from here, so that a test can swap in loom's.
use std::sync;

pub(crate) use conn_waiters::{ConnFlags, ConnWaiters, Ending};
pub(crate) use job::{Job, Then};
pub(crate) use join::JoinCell;
pub use join::JoinHandle;
pub(crate) use remote::{ExecutorId, Notice, Resource};
pub(crate) use run_queue::Slot;
pub use table::SpawnError;
pub(crate) use table::{Executor, TaskInfo, TaskKind};
pub(crate) use waits::Awaited;
