//! What steady echo must never do: allocate, or call `epoll_ctl`.
//!
//! Counting slows a server down, so each count has a process of its own, which is not timed.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

use crate::harness::{Bench, Program, Role, allocations};
use crate::load::{Generator, Workload};
use crate::servers::Server;

const FULL_TURNS: usize = 8;
/// Long enough for the dispatcher's first looks for a stall.
const WARM_UP: Duration = Duration::from_millis(600);
const COUNTED: Duration = Duration::from_millis(500);

struct Count {
    events: u64,
    requests: u64,
}

pub fn count(bench: &mut Bench, programs: &[Program], workload: Workload) -> Result<()> {
    let case = workload.to_string().replace("echo", "steady");
    if !bench.wants(&case) {
        return Ok(());
    }
    for program in programs
        .iter()
        .filter(|program| program.role == Role::Subject)
    {
        let mut counts = vec![("allocation", count_allocations(bench, program, workload)?)];
        if Command::new("strace").arg("-V").output().is_ok() {
            counts.push(("epoll_ctl", count_epoll_ctl(bench, program, workload)?));
        } else {
            bench.verdicts.absent("strace");
        }
        for (event, Count { events, requests }) in counts {
            let target = format!("{}: no {event}", program.name);
            let measured = format!("{events} in {requests} requests");
            bench.verdicts.judge(&case, target, measured, events == 0);
        }
    }
    Ok(())
}

fn count_allocations(bench: &Bench, program: &Program, workload: Workload) -> Result<Count> {
    let mut command = program.command();
    command.arg(allocations::OPTION);
    let server = Server::start_as(bench, program, command)?;
    count_under_load(&server, workload, || allocations::ask(&server.process))
}

fn count_epoll_ctl(bench: &Bench, program: &Program, workload: Workload) -> Result<Count> {
    let trace = NamedTempFile::new()?;
    let traced = program.command();
    let mut strace = Command::new("strace");
    // With -D the server remains our own child, and strace ends when it does.
    strace
        .args(["-D", "-f", "-e", "trace=epoll_ctl", "-o"])
        .arg(trace.path());
    strace.arg(traced.get_program()).args(traced.get_args());

    let server = Server::start_as(bench, program, strace)?;
    count_under_load(&server, workload, || {
        Ok(fs::read_to_string(&trace)?.matches("epoll_ctl(").count() as u64)
    })
}

fn count_under_load(
    server: &Server,
    workload: Workload,
    counter: impl Fn() -> Result<u64>,
) -> Result<Count> {
    let mut clients = server.open(workload)?;
    server.process.annotate(warm_up(server, &mut clients))?;
    let before = counter()?;
    ensure!(
        before > 0,
        "the counter is broken: it saw nothing of the server's start"
    );

    let requests = server
        .process
        .annotate(clients.saturate(COUNTED))?
        .operations;
    Ok(Count {
        events: counter()? - before,
        requests,
    })
}

/// Pools and lists grow with the most requests that one turn has seen. That peak could otherwise
/// come during the count, so the server is made to find every client's request waiting at once.
fn warm_up(server: &Server, clients: &mut Generator) -> Result<()> {
    for _ in 0..FULL_TURNS {
        server.process.suspend()?;
        clients.request_from_each_with(|| server.process.resume())?;
    }
    clients.saturate(WARM_UP).map(drop)
}
