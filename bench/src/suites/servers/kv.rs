//! `coreloop-kv` against Redis: publishing, and memory. Its commands are in the suite `scaling`.

use anyhow::Result;

use super::launch::{Launch, SETTINGS};
use crate::harness::{Bench, Contender, Program, Role, Table};
use crate::load::resp::{self, VALUE_SIZE};
use crate::server_case::{LoadedServer, ServerCase, Target, Turn};
use crate::servers::Server;

const CONTENDERS: [Contender; 3] = Contender::with_control(
    Contender::installed("redis-server"),
    Contender::example("coreloop-kv"),
);

const MANY_KEYS: usize = 1_000_000;
const SUBSCRIBERS: usize = 1000;
const BURST: usize = 128;

pub fn compare(bench: &mut Bench) -> Result<()> {
    publish(bench, 1)?;
    publish(bench, 2)?;
    memory(bench)
}

fn suffix(workers: usize) -> &'static str {
    if workers > 1 { "-two-workers" } else { "" }
}

fn publish(bench: &mut Bench, workers: usize) -> Result<()> {
    let case = format!("publish-{SUBSCRIBERS}x{BURST}{}", suffix(workers));
    let server_case = ServerCase {
        share: 2, // One burst outlasts a usual turn.
        ..ServerCase::new(case, &CONTENDERS, "delivery", Turn::Bulk)
    };
    let outcomes = server_case.run(bench, |bench, program| {
        LoadedServer::new(
            start(bench, program, workers)?,
            resp::publish(SUBSCRIBERS, BURST),
        )
    })?;
    if let Some(outcomes) = outcomes {
        outcomes.judge(bench, Target::AtMost(0.4));
        outcomes.headline(bench);
    }
    Ok(())
}

fn memory(bench: &mut Bench) -> Result<()> {
    const CASE: &str = "kv-memory-1M";
    if !bench.wants(CASE) {
        return Ok(());
    }
    let title = format!("{CASE} (keys of 11 B, values of {VALUE_SIZE} B)");
    let mut table = Table::new(title, &["contender", "bytes per key"]);
    for program in bench.build(&CONTENDERS[..2])? {
        let server = start(bench, &program, 1)?;
        let before = server.process.anonymous_bytes()?;
        let mut clients = server.open(resp::store(MANY_KEYS, 16))?;
        // A server that had dropped keys would seem to need little memory.
        server.process.annotate(clients.request_from_each())?;
        // The clients' buffers in the server have grown while the keys were set, and are no cost of
        // a key.
        drop(clients);
        server.process.settle()?;
        let bytes = server.process.anonymous_bytes()?.saturating_sub(before);
        let per_key = format!("{:.1}", bytes as f64 / MANY_KEYS as f64);
        table.row([program.name.into(), per_key]);
    }
    println!("{table}");
    Ok(())
}

/// Starts Redis, or the store with this many workers.
pub fn start(bench: &Bench, program: &Program, workers: usize) -> Result<Server> {
    let launch = Launch::new(bench, program)?;
    if program.role == Role::Subject {
        return launch.start_example("", workers);
    }
    // Only loopback reaches it. Protected mode would refuse the clients, which are 127.1.x.1.
    let settings = format!(
        "bind {}
         port {}
         protected-mode no
         save \"\"
         appendonly no
         latency-tracking no",
        launch.address.ip(),
        launch.address.port()
    );
    launch.start(&settings, &[SETTINGS])
}
