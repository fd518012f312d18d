//! `coreloop-proxy` against HAProxy, each in front of an echo server.

use anyhow::Result;

use super::launch::{Launch, SETTINGS, idle_timeout};
use crate::harness::{Bench, Contender, Program, Role};
use crate::load::{KIB, MIB, Plan, Size, Upstream, Workload};
use crate::server_case::{LoadedServer, ServerCase, Target, Turn};
use crate::servers::IDLE_TIMEOUT;

const CONTENDERS: [Contender; 3] = Contender::with_control(
    Contender::installed("haproxy"),
    Contender::example("coreloop-proxy"),
);

const CASES: [(Workload, Turn, Target); 2] = [
    (
        Workload::echo(64, KIB),
        Turn::Paced(10_000),
        Target::Cheaper(1.15),
    ),
    (Workload::echo(4, MIB), Turn::Bulk, Target::Level),
];

pub fn compare(bench: &mut Bench) -> Result<()> {
    for (workload, turn, target) in CASES {
        let case = format!("proxy-{}x{}", workload.clients, Size(workload.size));
        let outcomes = ServerCase::new(case, &CONTENDERS, "round trip", turn)
            .run(bench, |bench, program| {
                start(bench, program, workload, turn)
            })?;
        if let Some(outcomes) = outcomes {
            outcomes.judge(bench, target);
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
        let no = if matches!(turn, Turn::Bulk) { "" } else { "no" };
        let (address, idle) = (launch.address, IDLE_TIMEOUT.as_secs());
        let settings = format!(
            "global
                 nbthread 1
                 maxconn 1000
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
        ..workload.into()
    };
    LoadedServer::new(server, plan)
}
