//! One module per suite. Its `run` prints tables and records a verdict for each target.

pub mod echo;
pub mod memory;
