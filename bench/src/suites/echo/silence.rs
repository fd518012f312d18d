//! Whether a server whose clients say nothing stays asleep.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use crate::harness::{Bench, Program, Role, Table};
use crate::load::Workload;
use crate::servers::Server;

const CASE: &str = "silence";
const CONNECTIONS: usize = 100;

/// Time to finish what the last request left to do, such as writing logs. coreloop's dispatcher
/// also watches for stalls for up to 260 ms after the last callback.
const SETTLING: Duration = Duration::from_secs(1);
const WATCHED: Duration = Duration::from_secs(5);

pub fn watch(bench: &mut Bench, programs: &[Program]) -> Result<()> {
    if !bench.wants(CASE) {
        return Ok(());
    }
    let title = format!("{CASE} ({CONNECTIONS} open connections, {WATCHED:?})");
    let mut table = Table::new(title, &["contender", "context switches"]);
    for (program, switches) in programs.iter().zip(measure(bench, programs)?) {
        table.row([program.name.into(), switches.to_string()]);
        if program.role == Role::Subject {
            let target = format!("{}: no thread wakes", program.name);
            let measured = format!("{switches} context switches");
            bench.verdicts.judge(CASE, target, measured, switches == 0);
        }
    }
    println!("{table}");
    Ok(())
}

fn measure(bench: &Bench, programs: &[Program]) -> Result<Vec<u64>> {
    let mut servers = Vec::new();
    for program in programs {
        let server = Server::start(bench, program)?;
        servers.push((server.open(Workload::echo(CONNECTIONS, 64))?, server));
    }
    sleep(SETTLING);
    let before = (servers.iter())
        .map(|(_, server)| server.process.context_switches())
        .collect::<Result<Vec<_>>>()?;
    sleep(WATCHED);

    let mut switches = Vec::new();
    for ((clients, server), before) in servers.iter_mut().zip(before) {
        switches.push(server.process.context_switches()? - before);
        // A server that had died would be silent too.
        server.process.annotate(clients.request_from_each())?;
    }
    Ok(switches)
}
