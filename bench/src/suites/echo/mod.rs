//! What it costs to serve a request, to take a connection, and to do nothing.

mod cpu;
mod silence;
mod steady;

use anyhow::Result;

use crate::harness::{Bench, Contender};
use crate::load::{KIB, Workload};
use crate::servers::{self, ADMIN, REUSEPORT, SERVICES};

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

const CONNECT: [Workload; 2] = [Workload::connect(1, 64), Workload::connect(24, 64)];

const STEADY: [Workload; 2] = [Workload::echo(64, 64), Workload::echo(64, 16 * KIB)];

/// These also run with the admin endpoint, and with three services.
const WITH_VARIANTS: [Workload; 2] = [Workload::echo(1, 64), Workload::echo(256, 64)];

pub fn run(bench: &mut Bench) -> Result<()> {
    // Once a connection is open, it makes no difference who accepted it.
    for workload in ECHO {
        let contenders = match WITH_VARIANTS.contains(&workload) {
            true => all_but(&[REUSEPORT]),
            false => all_but(&[REUSEPORT, ADMIN, SERVICES]),
        };
        cpu::compare(bench, &contenders, workload)?;
    }
    for workload in CONNECT {
        cpu::compare(bench, &all_but(&[ADMIN, SERVICES]), workload)?;
    }
    let programs = bench.build(&all_but(&[REUSEPORT]))?;
    for workload in STEADY {
        steady::count(bench, &programs, workload)?;
    }
    let all = bench.build(&servers::ALL)?;
    silence::watch(bench, &all)
}

fn all_but(left_out: &[Contender]) -> Vec<Contender> {
    let stays = |one: &Contender| left_out.iter().all(|other| other.name != one.name);
    servers::ALL.into_iter().filter(stays).collect()
}
