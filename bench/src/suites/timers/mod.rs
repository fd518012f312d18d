//! What timers cost in time and memory, and how late they fire.

mod audit;
mod bare;
mod case;
mod dice;
mod lateness;
mod memory;
mod script;
mod server;
mod tokio;

use anyhow::Result;

use self::case::{Case, Work};
use crate::harness::{Bench, Contender, Role, Sample, Trial};

const CORELOOP: Contender = Contender::player("coreloop", Role::Reference, bare::play);
const CLOCK: Contender =
    Contender::player("coreloop-clock", Role::Reference, bare::play_reading_clock);
const WORKER: Contender =
    Contender::player("coreloop-worker", Role::Subject, server::play_on_worker);
const CONN: Contender = Contender::player("coreloop-conn", Role::Subject, server::play_on_conn);
const HANDLE: Contender = Contender::player(
    "coreloop-handle",
    Role::Subject,
    server::play_through_handle,
);
const TOKIO: Contender = Contender::player("tokio", Role::Peer, tokio::play);
const LIBEV: Contender = Contender::c_peer("libev", "timers/libev.c", "libev");
const LIBUV: Contender = Contender::c_peer("libuv", "timers/libuv.c", "libuv");
const LIBEVENT: Contender = Contender::c_peer("libevent", "timers/libevent.c", "libevent_core");

pub fn run(bench: &mut Bench) -> Result<()> {
    let mut ratios = Vec::new();
    for case in Case::all() {
        match case.work {
            Work::Lateness => lateness::compare(bench, &trial(case))?,
            Work::Memory => memory::compare(bench, &trial(case), case.live)?,
            _ => ratios.extend(compare(bench, case)?),
        }
    }
    if ratios.len() == Case::headlines().count() {
        let mean = ratios
            .iter()
            .product::<f64>()
            .powf(1.0 / ratios.len() as f64);
        let target = "geometric mean: at most 0.5x the best peer";
        bench.verdicts.judge(
            "the six timed cases",
            target,
            format!("{mean:.3}"),
            mean <= 0.5,
        );
    }
    Ok(())
}

pub fn trials() -> impl Iterator<Item = Trial> {
    Case::all().into_iter().map(trial)
}

/// Returns the ratio to the best peer, if it counts towards the mean.
fn compare(bench: &mut Bench, case: Case) -> Result<Option<f64>> {
    let Some(standings) = trial(case).run(bench)? else {
        return Ok(None);
    };
    let standings = standings.by_totals();
    println!("{}", standings.table());

    let same_clock = |peer: &str| {
        if peer == TOKIO.name {
            CLOCK.name
        } else {
            CORELOOP.name
        }
    };
    let best = standings.against_best(Sample::cost, same_clock);
    let Some((peer, ratio)) = best.filter(|_| case.is_headline()) else {
        return Ok(None);
    };
    let target = format!("not behind the best peer, {peer}");
    bench
        .verdicts
        .judge(case, target, ratio, !ratio.is_behind());
    bench.headline(case, ratio.median);
    Ok(Some(ratio.median))
}

fn trial(case: Case) -> Trial {
    let others: &[_] = match case.work {
        // A worker would go on firing a handle's timers during the others' turns.
        Work::Fire if case.server => &[WORKER, CONN, LIBEV],
        _ if case.server => &[WORKER, CONN, HANDLE, LIBEV],
        Work::Lateness | Work::Memory => &[LIBEV, TOKIO, LIBUV, LIBEVENT],
        _ => &[LIBEV, CLOCK, TOKIO, LIBUV, LIBEVENT],
    };
    let (least, range) = case.delays();
    Trial {
        case: case.to_string(),
        contenders: [&[CORELOOP], others, &[CORELOOP.control()]].concat(),
        figure: "caller CPU ns",
        has_target: case.is_headline(),
        settings: vec![
            ("BENCH_WORK", case.work as u64),
            ("BENCH_PATTERN", case.pattern as u64),
            ("BENCH_LIVE", case.live as u64),
            ("BENCH_WORDS", case.words as u64),
            ("BENCH_LEAST", least),
            ("BENCH_RANGE", range),
        ],
        witness: None,
    }
}
