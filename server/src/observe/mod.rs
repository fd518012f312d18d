//! What a server reports about itself: logs, metrics and panics.

pub(crate) mod log;
pub mod metrics;
pub(crate) mod panics;
