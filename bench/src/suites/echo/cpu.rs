//! Server CPU per request, with throughput and latency beside it.

use anyhow::Result;

use crate::harness::{Bench, Contender, Role};
use crate::load::{KIB, Kind, Workload};
use crate::server_case::{LoadedServer, ServerCase, Target, Turn};
use crate::servers::{CORELOOP, REUSEPORT, SERVICES, Server};

const HEADLINES: [Workload; 3] = [
    Workload::echo(256, 64),
    Workload::echo(64, 16 * KIB),
    Workload::connect(24, 64),
];

pub fn compare(bench: &mut Bench, contenders: &[Contender], workload: Workload) -> Result<()> {
    let turn = Turn::Paced(paced_rate(workload.kind));
    let has_target = workload != Workload::connect(1, 64);
    let outcomes = ServerCase::new(workload, contenders, "request", turn)
        .targeted(has_target)
        .run(bench, |bench, program| {
            LoadedServer::new(Server::start(bench, program)?, workload)
        })?;
    let Some(outcomes) = outcomes.filter(|_| has_target) else {
        return Ok(());
    };

    for subject in outcomes.with_role(Role::Subject) {
        let target = Target::AtMost(limit(workload.kind, subject.program.name));
        target.judge(bench, &outcomes.case, subject, outcomes.reference());
        for peer in outcomes.with_role(Role::Peer) {
            Target::Level.judge(bench, &outcomes.case, subject, peer);
        }
    }
    if let Some((three, one)) = (outcomes.named(SERVICES.name)).zip(outcomes.named(CORELOOP.name)) {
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
