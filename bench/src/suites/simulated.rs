//! A million connections on the test server against ten thousand: time and memory for each.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use coreloop::config::Threads;
use coreloop::testing::{Peer, Status, TestServer};
use coreloop::{Config, Worker};

use crate::harness::runner::{self, Report};
use crate::harness::{Bench, Contender, MicroCase, Role, Table, median};
use crate::servers::IDLE_TIMEOUT;
use crate::servers::coreloop::Echo;
use crate::sys;

const FEW: usize = 10_000;
const MANY: usize = 1_000_000;
/// How many times as much one of `MANY` connections may cost as one of `FEW`.
const TARGET: f64 = 1.5;
/// The short run is repeated this often before the long one, and again after it.
const REPEATS: usize = 5;

/// Each with its workers and its seed.
const CASES: [(&str, usize, Option<u64>); 3] = [
    ("one-worker", 1, None),
    ("eight-workers", 8, None),
    ("eight-workers-seeded", 8, Some(1)),
];

/// A runner takes one turn for each.
const PHASES: [&str; 4] = ["open", "request", "idle", "close"];
/// The variable that tells a runner how many connections to make.
const CONNECTIONS: &str = "BENCH_CONNECTIONS";
const TEST_SERVER: Contender = Contender::runner("test-server", Role::Subject, run_phases);

/// The cost of one connection.
struct Cost {
    /// CPU nanoseconds, by phase.
    nanos: [f64; PHASES.len()],
    bytes: f64,
}

pub fn micro_cases() -> impl Iterator<Item = MicroCase> {
    CASES.into_iter().map(|(name, ..)| MicroCase {
        case: name.into(),
        contenders: vec![TEST_SERVER],
        figure: "CPU ns",
        has_target: true,
        settings: Vec::new(),
        effect_check: None,
    })
}

pub fn run(bench: &mut Bench) -> Result<()> {
    for program in bench.build(&[TEST_SERVER])? {
        for (case, ..) in CASES {
            if bench.wants(case) {
                compare(bench, case, || program.command())?;
            }
        }
    }
    Ok(())
}

fn compare(bench: &mut Bench, case: &str, command: impl Fn() -> Command) -> Result<()> {
    let measure = |connections| measure(bench, command(), case, connections);
    let repeat = || (0..REPEATS).map(|_| measure(FEW));
    let mut short_runs = repeat().collect::<Result<Vec<_>>>()?;
    let many = measure(MANY)?;
    short_runs.extend(repeat().collect::<Result<Vec<_>>>()?);
    let few = Cost {
        nanos: std::array::from_fn(|phase| median(short_runs.iter().map(|run| run.nanos[phase]))),
        bytes: median(short_runs.iter().map(|run| run.bytes)),
    };

    let header = [&["connections"][..], &PHASES, &["all", "bytes"]].concat();
    let mut table = Table::new(format!("{case}, CPU ns per connection"), &header);
    for (connections, cost) in [(FEW, &few), (MANY, &many)] {
        let figures = [
            &[connections as f64],
            &cost.nanos[..],
            &[cost.time(), cost.bytes],
        ]
        .concat();
        table.row(Vec::from_iter(figures.iter().map(|it| format!("{it:.0}"))));
    }
    println!("{table}");

    for (what, ratio) in [
        ("time", many.time() / few.time()),
        ("memory", many.bytes / few.bytes),
    ] {
        let target = format!("{what} per connection: at most {TARGET}x that of {FEW}");
        (bench.verdicts).judge(case, target, format!("{ratio:.2}"), ratio <= TARGET);
    }
    Ok(())
}

impl Cost {
    fn time(&self) -> f64 {
        self.nanos.iter().sum()
    }
}

/// Each run has a process of its own, so that none finds memory that another has freed.
fn measure(bench: &Bench, mut command: Command, case: &str, connections: usize) -> Result<Cost> {
    command.arg(case).env(CONNECTIONS, connections.to_string());
    let process = bench.spawn(TEST_SERVER.name, command)?;
    process.expect::<bool>("ready")?;
    let before = process.peak_resident_bytes()?;
    let mut nanos = [0.0; PHASES.len()];
    for phase in &mut nanos {
        *phase = process.ask::<Report>("turn", "report")?.nanos / connections as f64;
    }
    let bytes = (process.peak_resident_bytes()? - before) as f64 / connections as f64;
    Ok(Cost { nanos, bytes })
}

/// The runner. All clients connect, and each makes a request. Then half of them make another, so
/// that the idle timeout closes only the rest. At last all clients close.
fn run_phases(case: &str) -> Result<()> {
    let (_, workers, seed) = *(CASES.iter().find(|(name, ..)| *name == case)).context("no case")?;
    let connections = std::env::var(CONNECTIONS).map_or(Ok(FEW), |count| count.parse())?;
    let mut config = Config::default();
    (config.threads, config.timeouts.idle) = (Threads::Count(workers), Some(IDLE_TIMEOUT));
    let make = |_: &mut Worker<_>| Ok(Echo::<_, false>(|_| ()));
    let server = match seed {
        Some(seed) => TestServer::with_seed(seed, config, make)?,
        None => TestServer::new(config, make)?,
    };
    let open = || server.metrics().sum("coreloop_connections", &[]) as usize;
    // What the first request brings into memory is no cost of each connection.
    request(&[server.connect()])?;
    ensure!(open() == 0, "the first connection is still open");

    let mut clients: Vec<Peer> = Vec::new();
    let mut phases = PHASES.into_iter().cycle();
    runner::take_turns(|| {
        let start = sys::thread_cpu_time();
        let expected = match phases.next() {
            Some("open") => {
                clients.extend((0..connections).map(|_| server.connect()));
                connections
            }
            Some("request") => request(&clients).map(|()| connections)?,
            Some("idle") => {
                let (active, silent) = clients.split_at(connections / 2);
                server.advance(IDLE_TIMEOUT / 2);
                request(active)?;
                server.advance(IDLE_TIMEOUT / 2 + Duration::from_secs(1));
                let has_ended = |client: &Peer| client.status() != Status::Open;
                ensure!(silent.iter().all(has_ended), "an idle client was kept");
                clients.truncate(connections / 2);
                clients.len()
            }
            _ => {
                clients.clear();
                0
            }
        };
        ensure!(open() == expected, "{} are open, not {expected}", open());
        let time = sys::thread_cpu_time() - start;
        Ok(Report::new(connections as u64, time))
    })
}

/// With a seed, all the requests are under way at once.
fn request(clients: &[Peer]) -> Result<()> {
    clients.iter().for_each(|client| client.send("ping"));
    let is_answered = |client: &Peer| client.read_bytes() == b"ping";
    ensure!(clients.iter().all(is_answered), "a reply is wrong");
    Ok(())
}
