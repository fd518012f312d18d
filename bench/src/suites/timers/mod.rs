//! What timers cost in time and memory, and how late they fire.

mod audit;
mod bare;
mod case;
mod lateness;
mod memory;
mod rng;
mod script;
mod server;
mod tokio;

use anyhow::Result;

use self::case::{Case, Work};
use crate::harness::{Bench, Contender, MicroCase, Role, Sample};

const CORELOOP: Contender = Contender::runner("coreloop", Role::Reference, bare::run_case);
const CLOCK: Contender =
    Contender::runner("coreloop-clock", Role::Reference, bare::run_reading_clock);
const WORKER: Contender =
    Contender::runner("coreloop-worker", Role::Subject, server::run_on_worker);
const CONN: Contender = Contender::runner("coreloop-conn", Role::Subject, server::run_on_conn);
const HANDLE: Contender =
    Contender::runner("coreloop-handle", Role::Subject, server::run_through_handle);
const TOKIO: Contender = Contender::runner("tokio", Role::Peer, tokio::run_case);
const LIBEV: Contender = Contender::c_peer("libev", "timers/libev.c", "libev");
const LIBUV: Contender = Contender::c_peer("libuv", "timers/libuv.c", "libuv");
const LIBEVENT: Contender = Contender::c_peer("libevent", "timers/libevent.c", "libevent_core");

pub fn run(bench: &mut Bench) -> Result<()> {
    let mut ratios = Vec::new();
    for case in Case::all() {
        match case.work {
            Work::Lateness => lateness::compare(bench, &micro_case(case))?,
            Work::Memory => memory::compare(bench, &micro_case(case), case.live)?,
            _ => ratios.extend(compare(bench, case)?),
        }
    }
    if ratios.len() == Case::headlines().count() {
        let mean = ratios
            .iter()
            .product::<f64>()
            .powf(1.0 / ratios.len() as f64);
        let target = "geometric mean: at most 0.45x the best peer";
        bench.verdicts.judge(
            "the six timed cases",
            target,
            format!("{mean:.3}"),
            mean <= 0.45,
        );
    }
    Ok(())
}

pub fn micro_cases() -> impl Iterator<Item = MicroCase> {
    Case::all().into_iter().map(micro_case)
}

/// Returns the ratio to the best peer, if it counts towards the mean.
fn compare(bench: &mut Bench, case: Case) -> Result<Option<f64>> {
    let Some(results) = micro_case(case).run_by_totals(bench)? else {
        return Ok(None);
    };
    println!("{}", results.table());

    let same_clock = |peer: &str| {
        if peer == TOKIO.name {
            CLOCK.name
        } else {
            CORELOOP.name
        }
    };
    let best = results.against_best(Sample::cost, same_clock);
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

fn micro_case(case: Case) -> MicroCase {
    let others: &[_] = match case.work {
        // A worker would go on firing a handle's timers during the others' turns.
        Work::Fire if case.server => &[WORKER, CONN, LIBEV],
        _ if case.server => &[WORKER, CONN, HANDLE, LIBEV],
        Work::Lateness | Work::Memory => &[LIBEV, TOKIO, LIBUV, LIBEVENT],
        _ => &[LIBEV, CLOCK, TOKIO, LIBUV, LIBEVENT],
    };
    let (least, range) = case.delays();
    MicroCase {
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
        effect_check: None,
    }
}
