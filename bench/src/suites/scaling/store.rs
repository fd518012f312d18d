//! The sharded store with more and more workers, against Redis.

use anyhow::Result;

use super::workers::{WORKERS, workers_of};
use crate::harness::curves::Curve;
use crate::harness::{Bench, Contender};
use crate::load::Plan;
use crate::load::resp::{self, Access};
use crate::server_case::{LoadedServer, Outcomes, ServerCase, Target, Turn};
use crate::suites::servers::kv;

const KEYS: usize = 100_000;
const LARGE: usize = 1_000_000;

const REDIS: Contender = Contender::installed("redis-server");
const ONE: Contender = store(WORKERS[0].0);
const TWO: Contender = store(WORKERS[1].0);
const EIGHT: Contender = store(WORKERS[2].0);
const THIRTY_TWO: Contender = store(WORKERS[3].0);
const STORES: [Contender; 4] = [ONE, TWO, EIGHT, THIRTY_TWO];

struct Case {
    name: &'static str,
    plan: fn() -> Plan,
    turn: Turn,
    stores: &'static [Contender],
    /// The first may cost at most this multiple of the second.
    targets: &'static [(Contender, Contender, f64)],
    /// The title of the case's panel in the chart of scaling, if it has one.
    panel: Option<&'static str>,
}

const CASES: [Case; 6] = [
    Case {
        name: "kv-50x16",
        plan: || resp::store(KEYS, 16),
        turn: Turn::Paced(10_000),
        stores: &STORES,
        targets: &[
            (ONE, REDIS, 0.5),
            (TWO, ONE, 1.2),
            (EIGHT, ONE, 1.6),
            (THIRTY_TWO, ONE, 2.5),
        ],
        panel: Some("GET and SET, pipeline of 16"),
    },
    Case {
        name: "kv-50x1",
        plan: || resp::store(KEYS, 1),
        turn: Turn::Paced(10_000),
        stores: &STORES,
        targets: &[(ONE, REDIS, 0.77), (TWO, REDIS, 1.0)],
        panel: Some("GET and SET, no pipeline"),
    },
    Case {
        name: "mset-50x16",
        plan: || resp::mset(KEYS, 16, 10),
        turn: Turn::Bulk,
        stores: &STORES,
        targets: &[(TWO, REDIS, 0.7), (THIRTY_TWO, REDIS, 2.5)],
        panel: Some("MSET of ten keys, pipeline of 16"),
    },
    Case {
        name: "mset-50x1",
        plan: || resp::mset(KEYS, 1, 10),
        turn: Turn::Bulk,
        stores: &STORES,
        targets: &[],
        panel: None,
    },
    Case {
        name: "set-50x1MB",
        plan: || resp::large_values(Access::Set, LARGE),
        turn: Turn::Bulk,
        stores: &[ONE, TWO],
        targets: &[(ONE, REDIS, 1.0), (TWO, REDIS, 1.0)],
        panel: None,
    },
    Case {
        name: "get-50x1MB",
        plan: || resp::large_values(Access::Get, LARGE),
        turn: Turn::Bulk,
        stores: &[ONE, TWO],
        targets: &[],
        panel: None,
    },
];

const fn store(name: &'static str) -> Contender {
    Contender {
        name,
        ..Contender::example("coreloop-kv")
    }
}

pub fn compare(bench: &mut Bench) -> Result<()> {
    for case in CASES {
        let contenders = [&[REDIS], case.stores, &[REDIS.control()]].concat();
        let outcomes = ServerCase::new(case.name, &contenders, "command", case.turn)
            .targeted(!case.targets.is_empty())
            .run(bench, |bench, program| {
                let workers = workers_of(program);
                LoadedServer::new(kv::start(bench, program, workers)?, (case.plan)())
            })?;
        let Some(outcomes) = outcomes else {
            continue;
        };
        for (subject, baseline, limit) in case.targets {
            let pair = (outcomes.named(subject.name)).zip(outcomes.named(baseline.name));
            if let Some((subject, baseline)) = pair {
                Target::AtMost(*limit).judge(bench, case.name, subject, baseline);
            }
        }
        if let Some(panel) = case.panel {
            chart(bench, panel, &outcomes);
        }
    }
    Ok(())
}

/// Each point is Redis's cost times the paired ratio, so that the charts agree with the verdicts.
fn chart(bench: &mut Bench, panel: &str, outcomes: &Outcomes) {
    let (redis, mut points) = (outcomes.reference(), Vec::new());
    for (name, workers) in WORKERS {
        let Some(store) = outcomes.named(name) else {
            continue;
        };
        let ratio = store.over(redis).median;
        points.push((workers, ratio * redis.median_cpu_micros()));
        if let Some(suffix) = ["", "-two-workers"].get(workers - 1) {
            bench.headline(format!("CPU, {}{suffix}", outcomes.case), ratio);
        }
    }
    bench.curve(Curve {
        label: panel.into(),
        redis: redis.median_cpu_micros(),
        points,
    });
}
