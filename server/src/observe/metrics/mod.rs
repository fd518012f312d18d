//! A server's metrics: the toolkit's own, and those that a service adds.
//!
//! ```
//! # use doctest::*;
//! # let server = server();
//! let jobs = server.with(0, |_, worker| worker.registrar().counter("jobs_total", "Jobs done.", &[]))?;
//! jobs.add(1);
//! assert_eq!(server.metrics().sum("jobs_total", &[]), 1.0);
//! # Result::<()>::Ok(())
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
