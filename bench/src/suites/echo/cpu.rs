//! Server CPU per request, with throughput and latency beside it.

use anyhow::Result;

use crate::harness::{Bench, Contender, Role};
use crate::load::{KIB, Kind, Workload};
use crate::server_case::{LoadedServer, ServerCase, Target, Turn};
use crate::servers::{CORELOOP, REUSEPORT, SERVICES, Server};

const HEADLINES: [Workload; 2] = [Workload::echo(256, 64), Workload::echo(64, 16 * KIB)];

pub fn compare(bench: &mut Bench, contenders: &[Contender], workload: Workload) -> Result<()> {
    let turn = Turn::Paced(paced_rate(workload.kind));
    let outcomes = ServerCase::new(workload, contenders, "request", turn)
        .run(bench, |bench, program| {
            LoadedServer::new(Server::start(bench, program)?, workload)
        })?;
    let Some(outcomes) = outcomes else {
        return Ok(());
    };

    for subject in outcomes.with_role(Role::Subject) {
        let target = Target::AtMost(limit(workload.kind, subject.program.name));
        target.judge(bench, &outcomes.case, subject, outcomes.reference());
        if workload.kind == Kind::Echo {
            for peer in outcomes.with_role(Role::Peer) {
                Target::Level.judge(bench, &outcomes.case, subject, peer);
            }
        }
    }
    let named = |name| {
        outcomes
            .with_role(Role::Subject)
            .find(|one| one.program.name == name)
    };
    if let (Some(three), Some(one)) = (named(SERVICES.name), named(CORELOOP.name)) {
        Target::AtMost(1.01).judge(bench, &outcomes.case, three, one);
    }
    if HEADLINES.contains(&workload) {
        outcomes.headline(bench);
    }
    Ok(())
}

/// The target, as a multiple of the floor's CPU.
fn limit(kind: Kind, subject: &str) -> f64 {
    match kind {
        Kind::Echo => 1.03,
        Kind::Connect if subject == REUSEPORT.name => 1.05,
        Kind::Connect => 1.15,
    }
}

/// Requests per second while latency is measured: few enough for a single client.
fn paced_rate(kind: Kind) -> u32 {
    match kind {
        Kind::Echo => 10_000,
        Kind::Connect => 4_000,
    }
}
