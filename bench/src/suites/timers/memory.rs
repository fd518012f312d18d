//! Memory per live timer, with all that its owner keeps in order to cancel it.

use anyhow::Result;

use crate::harness::{Bench, MicroCase, Role, RunnerProcess, Table};

/// In each of two periods, the timers are replaced this many times over.
const TURNOVER: u64 = 5;
/// The factor by which memory may grow in the second period and still count as flat.
const FLAT: f64 = 1.02;

/// The most bytes per timer up to each point.
struct Usage {
    fresh: f64,
    churned: f64,
    churned_again: f64,
}

pub fn compare(bench: &mut Bench, micro_case: &MicroCase, live: usize) -> Result<()> {
    let Some(runners) = micro_case.start(bench)? else {
        return Ok(());
    };
    let header = [
        "contender",
        "bytes per timer",
        "under churn",
        "under more churn",
    ];
    let mut table = Table::new(&micro_case.case, &header);
    let (mut ours, mut peers) = (None, Vec::new());
    for mut runner in runners {
        let usage = measure(&mut runner, live as u64)?;
        let [fresh, churned, again] =
            [usage.fresh, usage.churned, usage.churned_again].map(|bytes| format!("{bytes:.1}"));
        table.row([runner.program.name.into(), fresh, churned, again]);
        match runner.program.role {
            Role::Peer => peers.push(usage.churned_again),
            _ => ours = ours.or(Some(usage)),
        }
    }
    println!("{table}");

    let Some(Usage {
        churned,
        churned_again: most,
        ..
    }) = ours
    else {
        return Ok(());
    };
    let measured = format!("{churned:.1}, then {most:.1} bytes");
    bench.verdicts.judge(
        &micro_case.case,
        "flat under churn",
        measured,
        most <= FLAT * churned,
    );
    if let Some(best) = peers.into_iter().reduce(f64::min) {
        let measured = format!("{most:.1} against {best:.1} bytes");
        bench.verdicts.judge(
            &micro_case.case,
            "below every peer, under churn",
            measured,
            most < best,
        );
        bench.headline("bytes per timer", most / best);
    }
    Ok(())
}

fn measure(runner: &mut RunnerProcess, live: u64) -> Result<Usage> {
    let empty = runner.process.anonymous_bytes()?;
    runner.warm_up()?;
    let mut most = runner.process.anonymous_bytes()?;
    let mut after = |goal: u64| -> Result<f64> {
        let mut operations = 0;
        while operations < goal {
            operations += runner.take_turn()?.operations;
            most = most.max(runner.process.anonymous_bytes()?);
        }
        Ok(most.saturating_sub(empty) as f64 / live as f64)
    };
    let usage = Usage {
        fresh: after(0)?,
        churned: after(TURNOVER * live)?,
        churned_again: after(TURNOVER * live)?,
    };
    runner.finish()?;
    Ok(usage)
}
