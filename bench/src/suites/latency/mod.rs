//! What `spin` and `priority` do for latency.

mod paced;
mod priority;
mod round_trip;

use anyhow::Result;

use crate::harness::{Bench, Contender, Ratio};

pub use round_trip::micro_cases;

/// The value of `spin` for every contender that spins.
const SPIN: std::time::Duration = std::time::Duration::from_micros(200);
/// A case gets no verdict if its control is further than this from the reference.
const CONTROL_TOLERANCE: f64 = 0.05;

pub fn run(bench: &mut Bench) -> Result<()> {
    paced::compare(bench)?;
    round_trip::compare(bench)?;
    priority::compare(bench)
}

pub fn served() -> impl Iterator<Item = Contender> {
    paced::SERVED.into_iter().chain(priority::SERVED)
}

/// Judges `ratio` against `limit`, unless `control` shows that the run was disturbed.
fn judge(
    bench: &mut Bench,
    case: &str,
    target: &str,
    (ratio, limit): (Ratio, f64),
    control: Ratio,
) {
    let target = format!("{target}: at most {limit}x");
    match (control.median - 1.0).abs() <= CONTROL_TOLERANCE {
        true => (bench.verdicts).judge(case, target, ratio, ratio.median <= limit),
        false => {
            let measured = format!("unknown, as the control is at {control}");
            bench.verdicts.judge(case, target, measured, false);
        }
    }
}
