//! Memory per live timer, with all that its owner keeps in order to cancel it.

use anyhow::Result;

use crate::harness::{Bench, Entrant, Role, Table, Trial};

/// In each of two spells, the timers are replaced this many times over.
const TURNOVER: u64 = 5;
/// What the second spell may add to the first and still count as flat.
const FLAT: f64 = 1.02;

/// The most bytes per timer up to each point.
struct Usage {
    fresh: f64,
    churned: f64,
    churned_again: f64,
}

pub fn compare(bench: &mut Bench, trial: &Trial, live: usize) -> Result<()> {
    let Some(entrants) = trial.start(bench)? else {
        return Ok(());
    };
    let header = [
        "contender",
        "bytes per timer",
        "under churn",
        "under more churn",
    ];
    let mut table = Table::new(&trial.case, &header);
    let (mut ours, mut peers) = (None, Vec::new());
    for mut entrant in entrants {
        let usage = measure(&mut entrant, live as u64)?;
        let [fresh, churned, again] =
            [usage.fresh, usage.churned, usage.churned_again].map(|bytes| format!("{bytes:.1}"));
        table.row([entrant.program.name.into(), fresh, churned, again]);
        match entrant.program.role {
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
        &trial.case,
        "flat under churn",
        measured,
        most <= FLAT * churned,
    );
    if let Some(best) = peers.into_iter().reduce(f64::min) {
        let measured = format!("{most:.1} against {best:.1} bytes");
        bench.verdicts.judge(
            &trial.case,
            "below every peer, under churn",
            measured,
            most < best,
        );
        bench.headline("bytes per timer", most / best);
    }
    Ok(())
}

fn measure(entrant: &mut Entrant, live: u64) -> Result<Usage> {
    let empty = entrant.process.anonymous_bytes()?;
    entrant.warm_up()?;
    let mut most = entrant.process.anonymous_bytes()?;
    let mut after = |goal: u64| -> Result<f64> {
        let mut operations = 0;
        while operations < goal {
            operations += entrant.take_turn()?.operations;
            most = most.max(entrant.process.anonymous_bytes()?);
        }
        Ok(most.saturating_sub(empty) as f64 / live as f64)
    };
    let usage = Usage {
        fresh: after(0)?,
        churned: after(TURNOVER * live)?,
        churned_again: after(TURNOVER * live)?,
    };
    entrant.finish()?;
    Ok(usage)
}
