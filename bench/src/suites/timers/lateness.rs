//! How long after its deadline a timer on a sleeping loop fires. Each turn is one timer.

use anyhow::Result;

use crate::harness::{Bench, MicroCase, Role, Sample, Table, quantile};

const TIMERS_PER_ROUND: u16 = 5;

pub fn compare(bench: &mut Bench, micro_case: &MicroCase) -> Result<()> {
    let Some(results) =
        micro_case.run_for(bench, bench.rounds().saturating_mul(TIMERS_PER_ROUND))?
    else {
        return Ok(());
    };
    let micros =
        |samples: &[Sample], share| quantile(samples.iter().map(Sample::cost), share) / 1e3;
    let mut table = Table::new(&micro_case.case, &["contender", "p50 µs", "p99 µs"]);
    for row in &results.rows {
        let cell = |share| format!("{:.1}", micros(&row.samples, share));
        table.row([row.name.into(), cell(0.5), cell(0.99)]);
    }
    println!("{table}");

    for (name, share, limit) in [("p50", 0.5, 0.5), ("p99", 0.99, 1.0)] {
        let peers = results.rows.iter().filter(|row| row.role == Role::Peer);
        let Some(best) = peers
            .map(|peer| micros(&peer.samples, share))
            .reduce(f64::min)
        else {
            continue;
        };
        let ours = micros(&results.rows[0].samples, share);
        let target = format!("{name}: at most {limit}x the best peer");
        let measured = format!("{ours:.1} against {best:.1} µs");
        bench
            .verdicts
            .judge(&micro_case.case, target, measured, ours <= limit * best);
        bench.headline(format!("lateness, {name}"), ours / best);
    }
    Ok(())
}
