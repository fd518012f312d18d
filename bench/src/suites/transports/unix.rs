//! Echo over a Unix socket.

use anyhow::Result;
use coreloop::config::Listen;

use crate::harness::{Bench, Contender, Role};
use crate::load::{KIB, Plan, Transport, Workload};
use crate::server_case::{LoadedServer, ServerCase, Target, Turn};
use crate::servers::{self, Server};

const WORKLOADS: [Workload; 2] = [Workload::echo(64, 64), Workload::echo(64, 16 * KIB)];

pub const CONTENDERS: [Contender; 3] = Contender::with_control(
    Contender::bare("floor-unix", "transports/unix.c"),
    Contender::server("coreloop-unix", Role::Subject, on_coreloop),
);

pub fn compare(bench: &mut Bench) -> Result<()> {
    for workload in WORKLOADS {
        let case = format!("unix-{workload}");
        let outcomes = ServerCase::new(case, &CONTENDERS, "request", Turn::Paced(10_000)).run(
            bench,
            |bench, program| {
                let plan = Plan::from(workload).over(Transport::Unix);
                LoadedServer::new(Server::start(bench, program)?, plan)
            },
        )?;
        if let Some(outcomes) = outcomes {
            outcomes.judge(bench, Target::AtMost(1.05));
        }
    }
    Ok(())
}

fn on_coreloop() -> Result<()> {
    servers::coreloop::serve_on(Listen::new("main", "unix:echo.sock"))
}
