//! What it costs to reach a loop from another thread. Senders and receiver have a core each.

mod case;
mod handles;
mod inbox;
mod senders;
mod tokio;
mod workers;

use anyhow::Result;

use self::case::Case;
use crate::harness::{Bench, Contender, MicroCase, MicroResults, Role, Sample};

const LOOP: Contender = Contender::runner("coreloop", Role::Reference, handles::run_on_loop);
const SERVER: Contender =
    Contender::runner("coreloop-server", Role::Subject, handles::run_on_server);
const WORKERS: Contender =
    Contender::runner("coreloop-workers", Role::Reference, workers::run_case);
const PEERS: [Contender; 4] = [
    Contender::c_peer("libuv", "posts/libuv.c", "libuv"),
    Contender::c_peer("libev", "posts/libev.c", "libev"),
    Contender::c_peer("libevent", "posts/libevent.c", "libevent_pthreads"),
    Contender::runner("tokio", Role::Peer, tokio::run_case),
];

pub fn run(bench: &mut Bench) -> Result<()> {
    for micro_case in micro_cases() {
        let Some(results) = micro_case.run(bench)? else {
            continue;
        };
        println!("{}", results.table());
        if micro_case.has_target {
            judge(bench, &results);
        }
    }
    Ok(())
}

pub fn micro_cases() -> impl Iterator<Item = MicroCase> {
    case::ALL.into_iter().map(micro_case)
}

fn judge(bench: &mut Bench, results: &MicroResults) {
    let case = &results.case;
    let limit = if case == case::WORKERS.name { 0.5 } else { 1.0 };
    let mut worst = 0.0;
    for ours in [WORKERS.name, LOOP.name, SERVER.name] {
        if let Some((peer, ratio)) = results.against_best(Sample::cost, |_| ours) {
            let target = format!("{ours}: under {limit}x the best peer, {peer}");
            bench
                .verdicts
                .judge(case, target, ratio, ratio.median < limit);
            worst = ratio.median.max(worst);
        }
    }
    bench.headline(case, worst);
}

fn micro_case(case: Case) -> MicroCase {
    let ours: &[_] = match case.closure {
        None if case.name == case::WORKERS.name => &[WORKERS],
        None => &[LOOP, SERVER],
        Some(_) => &[LOOP, SERVER, WORKERS],
    };
    MicroCase {
        case: case.name.into(),
        contenders: [ours, &PEERS, &[ours[0].control()]].concat(),
        figure: "wall ns",
        has_target: case.closure.is_none() && case.senders == 1,
        settings: vec![
            ("BENCH_SENDERS", case.senders),
            ("BENCH_BURST", case.burst),
            ("BENCH_ONE_CORE", case.one_core.into()),
            ("BENCH_CLOSURES", case.closure.is_some().into()),
            ("BENCH_WORDS", case.closure.unwrap_or(1) as u64),
        ],
        effect_check: None,
    }
}
