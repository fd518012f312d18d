//! The dispatcher thread's own CPU per accepted connection, which bounds the rate of connecting.

use anyhow::{Context, Result};

use super::features::{self, Per};
use super::wide;
use super::workers::WORKERS;
use crate::harness::{Bench, Contender, TURN, Table, UNTARGETED_DIVISOR, interleave, median};
use crate::load::{Generator, Plan};
use crate::servers::Server;

const CASE: &str = "dispatcher";

pub fn measure(bench: &mut Bench) -> Result<()> {
    if !bench.wants(CASE) {
        return Ok(());
    }
    let case = features::all().find(|case| case.per == Per::Connection);
    let case = case.context("no case connects")?;
    let title = format!("{CASE}, its own CPU µs per connection");
    let mut table = Table::new(title, &["contender", "1 client", "24 clients"]);
    for program in bench.build(&WORKERS.map(|(name, _)| Contender {
        name,
        ..wide::SERVER
    }))? {
        let server = wide::start(bench, &program, case)?;
        let open = |clients| {
            server.open(Plan {
                clients,
                ..wide::plan(case, 1)
            })
        };
        let rounds = bench.rounds().div_ceil(UNTARGETED_DIVISOR);
        let costs = interleave(&mut [open(1)?, open(24)?], rounds, |clients| {
            turn(&server, clients)
        })?;
        let cell = |load: usize| format!("{:.2}", median(costs[load].iter().copied()));
        table.row([program.name.into(), cell(0), cell(1)]);
    }
    println!("{table}");
    Ok(())
}

fn turn(server: &Server, clients: &mut Generator) -> Result<f64> {
    let before = server.process.thread_cpu_time("dispatcher")?;
    let work = server.process.annotate(clients.saturate(TURN))?;
    let cpu = server.process.thread_cpu_time("dispatcher")? - before;
    Ok(cpu.as_secs_f64() * 1e6 / work.operations as f64)
}
