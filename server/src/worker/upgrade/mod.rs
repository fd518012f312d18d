//! A worker's part in an upgrade that keeps connections and state.
//!
//! Another thread leads the upgrade. It parks all workers, and has them take each step together.

pub(crate) mod arrivals;
pub(crate) mod outlet;
pub(crate) mod parking;
pub(crate) mod relaying;
pub(crate) mod restoring;
pub(crate) mod saving;
