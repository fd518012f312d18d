//! What it costs to serve a request, to take a connection, and to do nothing.

mod cpu;
mod silence;
mod steady;

use anyhow::Result;

use crate::harness::Bench;
use crate::load::{KIB, Workload};
use crate::servers::{self, REUSEPORT};

const ECHO: [Workload; 8] = [
    Workload::echo(1, 64),
    Workload::echo(64, 64),
    Workload::echo(256, 64),
    Workload::echo(1000, 64),
    Workload::echo(256, KIB),
    Workload::echo(1, 16 * KIB),
    Workload::echo(64, 16 * KIB),
    Workload::echo(1000, 16 * KIB),
];

const CONNECT: [Workload; 2] = [Workload::connect(1, 64), Workload::connect(32, 64)];

const STEADY: [Workload; 2] = [Workload::echo(64, 64), Workload::echo(64, 16 * KIB)];

pub fn run(bench: &mut Bench) -> Result<()> {
    // Once a connection is open, it makes no difference who accepted it.
    let mut without_reuseport = servers::ALL.to_vec();
    without_reuseport.retain(|contender| contender.name != REUSEPORT.name);

    for workload in ECHO {
        cpu::compare(bench, &without_reuseport, workload)?;
    }
    for workload in CONNECT {
        cpu::compare(bench, &servers::ALL, workload)?;
    }
    let programs = bench.build(&without_reuseport)?;
    for workload in STEADY {
        steady::count(bench, &programs, workload)?;
    }
    let all = bench.build(&servers::ALL)?;
    silence::watch(bench, &all)
}
