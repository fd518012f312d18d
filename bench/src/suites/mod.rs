//! One module per suite. Its `run` prints tables and records a verdict for each target.

pub mod async_await;
pub mod echo;
pub mod latency;
pub mod logs;
pub mod memory;
mod payload;
pub mod posts;
pub mod scaling;
pub mod servers;
#[cfg(feature = "simulated")]
pub mod simulated;
pub mod skew;
pub mod soak;
pub mod timers;
pub mod transports;
pub mod upgrade;
pub mod web;

use crate::harness::{Contender, MicroCase};

/// Every server that `serve` can run.
pub fn served() -> impl Iterator<Item = Contender> {
    crate::servers::ALL
        .into_iter()
        .chain(async_await::served())
        .chain(transports::served())
        .chain(web::served())
        .chain([scaling::SERVER])
        .chain(latency::served())
        .chain(skew::SERVED)
}

/// Every case whose contenders are runners.
pub fn micro_cases() -> impl Iterator<Item = MicroCase> {
    #[cfg(feature = "simulated")]
    let simulated = simulated::micro_cases();
    #[cfg(not(feature = "simulated"))]
    let simulated = [];
    timers::micro_cases()
        .chain(async_await::micro_cases())
        .chain(posts::micro_cases())
        .chain(latency::micro_cases())
        .chain(logs::micro_cases())
        .chain(simulated)
}
