//! `coreloop-proxy` against HAProxy, each in front of an echo server.

use anyhow::Result;
use bytes::Bytes;

use super::launch::{Launch, SETTINGS, idle_timeout};
use crate::harness::{Bench, Contender, Program, Role};
use crate::load::{Exchange, KIB, MIB, Plan, Size, Upstream, Workload};
use crate::server_case::{LoadedServer, ServerCase, Target, Turn};
use crate::servers::IDLE_TIMEOUT;

const CONTENDERS: [Contender; 3] = Contender::with_control(
    Contender::installed("haproxy"),
    Contender::example("coreloop-proxy"),
);

/// Whether HAProxy is faster with `splice` or without depends on the size, so the bulk cases have both.
const COPYING: Contender = Contender {
    name: "haproxy-copying",
    role: Role::Peer,
    ..CONTENDERS[0]
};

/// Each request starts one byte further into the same noise, until this many have passed.
const DISTINCT: usize = 65_521;

const CASES: [(Workload, Turn, Target); 5] = [
    (
        Workload::echo(64, KIB),
        Turn::Paced(10_000),
        Target::Cheaper(1.15),
    ),
    (Workload::echo(4, MIB), Turn::Bulk, Target::Level),
    (Workload::echo(1, 64 * MIB), Turn::Bulk, Target::Level),
    (Workload::echo(64, 64 * KIB), Turn::Bulk, Target::Level),
    (Workload::echo(256, 16 * KIB), Turn::Bulk, Target::Level),
];

pub fn compare(bench: &mut Bench) -> Result<()> {
    for (workload, turn, target) in CASES {
        let case = format!("proxy-{}x{}", workload.clients, Size(workload.size));
        let mut contenders = CONTENDERS.to_vec();
        contenders.extend(matches!(turn, Turn::Bulk).then_some(COPYING));
        let outcomes = ServerCase::new(case, &contenders, "round trip", turn)
            .run(bench, |bench, program| {
                start(bench, program, workload, turn)
            })?;
        if let Some(outcomes) = outcomes {
            outcomes.judge(bench, target);
            for subject in outcomes.with_role(Role::Subject) {
                if let Some(peer) = outcomes.best_peer(subject) {
                    target.judge(bench, &outcomes.case, subject, peer);
                }
            }
        }
    }
    Ok(())
}

fn start(bench: &Bench, program: &Program, workload: Workload, turn: Turn) -> Result<LoadedServer> {
    let (launch, upstream) = (Launch::new(bench, program)?, Upstream::listen()?);
    let behind = upstream.address()?;
    let server = if program.role == Role::Subject {
        let settings = format!("{}\napp.upstream = [\"{behind}\"]", idle_timeout());
        launch.start_example(&settings, 1)?
    } else {
        // Splicing small messages costs more than copying them.
        let (no, buffer) = match (turn, program.role) {
            (Turn::Bulk, Role::Peer) => ("no", 128 * KIB),
            (Turn::Bulk, _) => ("", 16 * KIB),
            (Turn::Paced(_), _) => ("no", 16 * KIB),
        };
        let (address, idle) = (launch.address, IDLE_TIMEOUT.as_secs());
        let settings = format!(
            "global
                 nbthread 1
                 maxconn 1000
                 tune.bufsize {buffer}
                 tune.pipesize {MIB}
             listen main
                 mode tcp
                 bind {address}
                 timeout connect 10s
                 timeout client {idle}s
                 timeout server {idle}s
                 {no} option splice-request
                 {no} option splice-response
                 server echo {behind} check\n"
        );
        launch.start(&settings, &["-db", "-f", SETTINGS])?
    };
    let plan = Plan {
        upstream: Some(upstream),
        ..plan(workload)
    };
    LoadedServer::new(server, plan)
}

/// For requests of any size. The usual plan of a workload ends at 1 MiB.
fn plan(workload: Workload) -> Plan {
    let mut noise = vec![0; workload.size + DISTINCT];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    let (noise, mut start) = (Bytes::from(noise), 0);
    Plan::new(workload.clients, move |_| {
        start = (start + 1) % DISTINCT;
        Exchange::echo(noise.slice(start..start + workload.size), 1)
    })
}
