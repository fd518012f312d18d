//! User-space memory per idle connection.

use anyhow::Result;

use crate::harness::{Bench, Program, Role, Table};
use crate::load::{Plan, Workload};
use crate::servers::{self, Server};

const TARGET_BYTES: f64 = 128.0;

pub const CONNECTIONS: usize = 10_000;

/// Where the open-file limit is huge, the kernel's memory and the idle timeout would give out first.
const MOST_CONNECTIONS: usize = 100_000;

/// What a process needs, or keeps in reserve, for other things than connections.
const SPARE_FILES: usize = 400;

/// As many connections as the open-file limit allows one process.
pub fn most_connections(bench: &Bench) -> usize {
    MOST_CONNECTIONS.min(bench.open_file_limit.saturating_sub(SPARE_FILES))
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let mut programs = bench.build(&servers::ALL)?;
    programs.retain(|program| program.role != Role::Control);
    let most = most_connections(bench);
    if most < CONNECTIONS {
        let target = format!("an open-file limit of {}", CONNECTIONS + SPARE_FILES);
        bench
            .verdicts
            .judge("all", target, bench.open_file_limit, false);
        return Ok(());
    }
    compare(bench, &programs, CONNECTIONS)?;
    programs.retain(|program| program.role == Role::Subject);
    compare(bench, &programs, most)
}

fn compare(bench: &mut Bench, programs: &[Program], connections: usize) -> Result<()> {
    let case = format!("idle-{connections}");
    if !bench.wants(&case) {
        return Ok(());
    }
    let mut table = Table::new(&case, &["contender", "bytes per connection"]);
    let (mut ours, mut best_peer) = (0.0, f64::INFINITY);
    for program in programs {
        let bytes = bytes_per_connection(&Server::start(bench, program)?, connections)?;
        let measured = format!("{bytes:.1}");
        if program.role == Role::Peer {
            best_peer = bytes.min(best_peer);
        }
        if program.role == Role::Subject {
            ours = bytes.max(ours);
            let target = format!("{}: at most {TARGET_BYTES} bytes", program.name);
            bench
                .verdicts
                .judge(&case, target, &measured, bytes <= TARGET_BYTES);
        }
        table.row([program.name.into(), measured]);
    }
    println!("{table}");
    if connections == CONNECTIONS {
        bench.headline("bytes per idle connection", ours / best_peer);
    }
    Ok(())
}

pub fn bytes_per_connection(server: &Server, connections: usize) -> Result<f64> {
    bytes_per_connection_with(server, connections, Plan::from)
}

/// For clients that need more than a plain TCP connection.
pub fn bytes_per_connection_with(
    server: &Server,
    connections: usize,
    plan: impl Fn(Workload) -> Plan,
) -> Result<f64> {
    // What the first request brings into memory is no cost of each connection.
    server.open(plan(Workload::connect(1, 64)))?;
    let before = server.process.anonymous_bytes()?;
    let mut clients = server.open(plan(Workload::echo(connections, 64)))?;
    let after = server.process.anonymous_bytes()?;

    // A server that had dropped connections would seem to need little memory.
    server.process.annotate(clients.request_from_each())?;
    Ok(after.saturating_sub(before) as f64 / connections as f64)
}
