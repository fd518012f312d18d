//! The cost of each feature by the number of workers, in one table. No case has a target.

use std::env;

use anyhow::{Context, Result};
use bytes::Bytes;

use super::features::{self, Case, Per};
use super::service::{self, Style};
use super::workers::{WORKERS, workers_of};
use crate::harness::{Bench, Contender, Program, Role, Table};
use crate::load::{Exchange, Kind, Payloads, Plan, Transport};
use crate::server_case::{LoadedServer, ServerCase, Turn};
use crate::servers::Server;

/// The variables that tell a server its case and its number of workers.
const CASE: &str = "BENCH_CASE";
const WORKER_COUNT: &str = "BENCH_WORKERS";

/// Two for each of the most workers.
const CLIENTS: usize = 64;
const CONNECTING_CLIENTS: usize = 24;

pub const SERVER: Contender = Contender::server("coreloop-features", Role::Reference, serve);

fn serve() -> Result<()> {
    let variable = |name| env::var(name).with_context(|| format!("set {name}"));
    let name = variable(CASE)?;
    let case = features::all().find(|case| case.name() == name);
    let case = case.with_context(|| format!("there is no case {name}"))?;
    service::serve(case.work, variable(WORKER_COUNT)?.parse()?)
}

pub fn compare(bench: &mut Bench) -> Result<()> {
    let cases = Vec::from_iter(features::all().filter(|case| bench.wants(case.name())));
    if cases.is_empty() {
        return Ok(());
    }
    let with_workers = |(name, _)| Contender { name, ..SERVER };
    let mut contenders = Vec::from(WORKERS.map(with_workers));
    (contenders[1..].iter_mut()).for_each(|contender| contender.role = Role::Subject);
    contenders.push(SERVER.control());
    let programs = bench.build(&contenders)?;

    let mut header = vec!["feature, interface, uses per request, size", "per"];
    header.extend(
        programs
            .iter()
            .map(|program| program.name.trim_start_matches("coreloop-")),
    );
    let mut table = Table::new(
        "Features: CPU µs with one worker, and multiples of that",
        &header,
    );
    for case in cases {
        let outcomes = ServerCase::new(case.name(), &contenders, "use", Turn::Bulk)
            .targeted(false)
            .measure(bench, &programs, |bench, program| {
                let plan = plan(case, workers_of(program));
                LoadedServer::new(start(bench, program, case)?, plan)
            })
            .with_context(|| case.name())?;
        let one = outcomes.reference();
        let mut row = vec![
            case.name(),
            unit(case.per).into(),
            format!("{:.3}", one.median_cpu_micros()),
        ];
        let others = programs[1..]
            .iter()
            .filter_map(|program| outcomes.named(program.name));
        row.extend(others.map(|outcome| format!("{:.2}", outcome.over(one).median)));
        table.row(row);
    }
    println!("{table}");
    Ok(())
}

pub fn start(bench: &Bench, program: &Program, case: Case) -> Result<Server> {
    let mut command = program.command();
    command.env(CASE, case.name());
    command.env(WORKER_COUNT, workers_of(program).to_string());
    Server::start_as(bench, program, command)
}

fn unit(per: Per) -> &'static str {
    match per {
        Per::Use => "use",
        Per::Worker => "use and worker",
        Per::Delivery => "delivery",
        Per::Connection => "connection",
    }
}

pub fn plan(case: Case, workers: usize) -> Plan {
    let (count, size) = (case.work.count, case.work.size);
    let operations = count * if case.per == Per::Worker { workers } else { 1 };
    let mut payloads = Payloads::new(size);
    let echo = Plan::new(CLIENTS, move |_| {
        Exchange::echo(payloads.fresh(), operations)
    });
    match (case.per, case.work.style) {
        (Per::Delivery, _) => room(count, size),
        (Per::Connection, _) => Plan {
            kind: Kind::Connect,
            clients: CONNECTING_CLIENTS,
            ..echo
        },
        (_, Style::Udp) => echo.over(Transport::Udp(size)),
        _ => echo,
    }
}

/// After an echo for each client, the first sends a message, which all must get `count` times.
fn room(count: usize, size: usize) -> Plan {
    let (mut payloads, mut messages) = (Payloads::new(size), Bytes::new());
    let mut has_joined = [false; CLIENTS];
    let script = move |client: usize| {
        if !std::mem::replace(&mut has_joined[client], true) {
            return Exchange::echo(payloads.fresh(), 0);
        }
        let request = if client == 0 { payloads.fresh() } else { &[] };
        if client == 0 {
            messages = request.repeat(count).into();
        }
        Exchange::new(request, messages.clone(), count)
    };
    Plan {
        lockstep: true,
        ..Plan::new(CLIENTS, script)
    }
}
