//! One module per suite. Its `run` prints tables and records a verdict for each target.

pub mod echo;
pub mod logs;
pub mod memory;
mod payload;
pub mod posts;
pub mod timers;

use crate::harness::Trial;

/// Every case whose contenders are players.
pub fn trials() -> impl Iterator<Item = Trial> {
    timers::trials()
        .chain(posts::trials())
        .chain(logs::trials())
}
