//! A server's metrics: the toolkit's own, and those that a service adds.
//!
//! ```
//! # fn make<S: coreloop::Service>(worker: &mut coreloop::Worker<S>) -> coreloop::Result {
//! let jobs = worker.registrar().counter("jobs_total", "Jobs done.", &[("queue", "mail")])?;
//! jobs.add(1);
//! println!("{}", worker.handle().metrics().sum("jobs_total", &[]));
//! # Ok(()) }
//! ```

mod instruments;
mod registry;
mod snapshot;
mod worker_stats;

pub use instruments::{Counter, Gauge, Histogram};
pub(crate) use registry::Registry;
pub use registry::{Registrar, RegistrationError};
pub use snapshot::{Sample, Snapshot};
pub(crate) use worker_stats::{Activity, WorkerStats};
