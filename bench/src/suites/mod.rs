//! One module per suite. Its `run` prints tables and records a verdict for each target.

pub mod echo;
pub mod logs;
pub mod memory;
mod payload;
pub mod posts;
pub mod servers;
pub mod skew;
pub mod soak;
pub mod timers;
pub mod transports;

use crate::harness::{Contender, Trial};

/// Every server that `serve` can run.
pub fn served() -> impl Iterator<Item = Contender> {
    crate::servers::ALL
        .into_iter()
        .chain(transports::served())
        .chain(skew::SERVED)
}

/// Every case whose contenders are players.
pub fn trials() -> impl Iterator<Item = Trial> {
    timers::trials()
        .chain(posts::trials())
        .chain(logs::trials())
}
