//! How long rebalancing takes to even out a new skew.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::loaded::{Loaded, Spread};
use super::servers::REBALANCE;
use crate::harness::{Bench, Table};

const CASE: &str = "even-out";
const TRIALS: usize = 5;
const TARGET: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(3);

/// The load is even once each worker has had this share of it, in so many spans in a row.
const FAIR_SHARE: f64 = 0.4;
const SPANS: usize = 5;
const SPAN: Duration = Duration::from_millis(50);

pub fn time(bench: &mut Bench) -> Result<()> {
    if !bench.wants(CASE) {
        return Ok(());
    }
    for program in bench.build(&[REBALANCE])? {
        let mut table = Table::new(CASE, &["trial", "even after", "moves"]);
        let mut slowest = Duration::ZERO;
        for trial in 1..=TRIALS {
            let mut loaded = Loaded::start(bench, &program, Spread::Skewed)?;
            let time = until_even(&mut loaded)?;
            table.row([
                trial.to_string(),
                format_time(time),
                loaded.moves()?.to_string(),
            ]);
            slowest = slowest.max(time);
        }
        println!("{table}");
        let target = format!("{}: under {TARGET:?} in every trial", program.name);
        (bench.verdicts).judge(CASE, target, format_time(slowest), slowest < TARGET);
    }
    Ok(())
}

/// Gives `Duration::MAX` for never.
fn until_even(loaded: &mut Loaded) -> Result<Duration> {
    let (start, mut even) = (Instant::now(), Vec::new());
    while start.elapsed() < TIMEOUT {
        if loaded.lesser_share(|loaded| loaded.saturate(SPAN).map(drop))? >= FAIR_SHARE {
            even.push(start.elapsed());
        } else {
            even.clear();
        }
        if even.len() == SPANS {
            return Ok(even[0]);
        }
    }
    Ok(Duration::MAX)
}

fn format_time(time: Duration) -> String {
    match time {
        Duration::MAX => format!("not within {TIMEOUT:?}"),
        _ => format!("{} ms", time.as_millis()),
    }
}
