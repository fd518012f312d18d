//! What `spin` and `priority` do for latency.

mod paced;
mod priority;
mod round_trip;

use anyhow::Result;

use crate::harness::{Bench, Contender, Ratio};

pub use round_trip::micro_cases;

/// The value of `spin` for every contender that spins.
const SPIN: std::time::Duration = std::time::Duration::from_micros(200);

pub fn run(bench: &mut Bench) -> Result<()> {
    paced::compare(bench)?;
    round_trip::compare(bench)?;
    priority::compare(bench)
}

pub fn served() -> impl Iterator<Item = Contender> {
    paced::SERVED.into_iter().chain(priority::SERVED)
}

fn judge(bench: &mut Bench, case: &str, target: &str, ratio: Ratio, limit: f64) {
    let target = format!("{target}: at most {limit}x");
    (bench.verdicts).judge(case, target, ratio, ratio.median <= limit);
}
