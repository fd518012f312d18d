//! The longest wait of a client during an upgrade, and the memory meanwhile.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};

use super::client::Client;
use super::deployment::{Deployment, TCP, TLS, memory};
use crate::harness::{Bench, Table};
use crate::suites::soak::Group;

const UPGRADES: usize = 5;
/// The clients that keep asking. They are spread over the workers.
const ASKING: usize = 4;
const VALUE: &str = "0123456789abcdef0123456789abcdef";

struct Case {
    name: &'static str,
    program: &'static str,
    /// The larger number of connections or keys. The smaller is a tenth.
    size: usize,
    limit: Duration,
    listener: usize,
}

const CASES: [Case; 3] = [
    Case {
        name: "connections",
        program: "coreloop-echo",
        size: 10_000,
        limit: Duration::from_millis(250),
        listener: TCP,
    },
    Case {
        name: "tls-connections",
        program: "coreloop-echo",
        size: 10_000,
        limit: Duration::from_millis(250),
        listener: TLS,
    },
    Case {
        name: "keys",
        program: "coreloop-kv",
        size: 1_000_000,
        limit: Duration::from_secs(1),
        listener: TCP,
    },
];

struct Outcome {
    median: Duration,
    longest: Duration,
    /// The most memory of all processes together, and that of one process afterwards.
    peak: u64,
    steady: u64,
}

pub fn run(bench: &mut Bench, group: &Group) -> Result<()> {
    let header = [
        "case",
        "median wait, ms",
        "longest wait, ms",
        "memory, MiB",
        "both processes, MiB",
    ];
    let mut table = Table::new("pause", &header);
    let (ms, mib) = (
        |time: Duration| time.as_secs_f64() * 1e3,
        |bytes| bytes as f64 / f64::from(1 << 20),
    );
    for case in &CASES {
        let name = |size| format!("pause-{size}-{}", case.name);
        if !bench.wants(name(case.size)) {
            continue;
        }
        let (small, large) = (
            measure(bench, group, case, case.size / 10)?,
            measure(bench, group, case, case.size)?,
        );
        for (size, outcome) in [(case.size / 10, &small), (case.size, &large)] {
            let figures = [
                ms(outcome.median),
                ms(outcome.longest),
                mib(outcome.steady),
                mib(outcome.peak),
            ];
            table.row(
                [
                    vec![name(size)],
                    figures.map(|figure| format!("{figure:.1}")).into(),
                ]
                .concat(),
            );
        }
        let mut judge = |target: String, measured: String, met| {
            bench.verdicts.judge(name(case.size), target, measured, met)
        };
        judge(
            format!("no wait above {:?}", case.limit),
            format!("{:.1} ms", ms(large.longest)),
            large.longest <= case.limit,
        );
        let growth = ms(large.median) / ms(small.median);
        judge(
            "at most 12x the wait of a tenth".into(),
            format!("{growth:.1}x"),
            growth <= 12.0,
        );
        let ratio = large.peak as f64 / large.steady as f64;
        judge(
            "at most 2x the memory meanwhile".into(),
            format!("{ratio:.2}x"),
            ratio <= 2.0,
        );
    }
    println!("{table}");
    Ok(())
}

fn measure(bench: &mut Bench, group: &Group, case: &Case, size: usize) -> Result<Outcome> {
    let mut server = Deployment::start(bench, group, case.program, "")?;
    let is_store = case.program == "coreloop-kv";
    let ask = move |client: &mut Client| match is_store {
        true => client
            .send("GET key:7\r\n")
            .and_then(|()| client.expect(format!("$32\r\n{VALUE}\r\n"))),
        false => client.send("ping").and_then(|()| client.expect("ping")),
    };
    let mut clients = Vec::new();
    for index in 0..if is_store { ASKING } else { size } {
        let mut client = server.connect(case.listener)?;
        if is_store && index == 0 {
            fill(&mut client, size)?;
        }
        ask(&mut client)?;
        clients.push(client);
    }
    let (mut waits, mut peak, mut steady) = (Vec::new(), 0, memory(server.serving()));
    for _ in 0..UPGRADES {
        let (is_over, earlier) = (AtomicBool::new(false), server.pids.clone());
        let keep_asking = |client: &mut Client| -> Result<Duration> {
            let mut longest = Duration::ZERO;
            while !is_over.load(Relaxed) {
                let start = Instant::now();
                ask(client)?;
                longest = longest.max(start.elapsed());
                thread::sleep(Duration::from_millis(1));
            }
            Ok(longest)
        };
        thread::scope(|scope| -> Result<()> {
            let asking = Vec::from_iter(
                clients[..ASKING]
                    .iter_mut()
                    .map(|client| scope.spawn(|| keep_asking(client))),
            );
            let sampler = scope.spawn(|| peak_memory(&earlier, &is_over));
            let drained = server.upgrade(2).and_then(|drained| {
                server
                    .await_earlier(usize::from(case.listener == TLS))
                    .map(|()| drained)
            });
            is_over.store(true, Relaxed);
            ensure!(drained? == 0, "a connection was not kept");
            let longest = asking
                .into_iter()
                .map(|thread| thread.join().expect("a client has panicked"));
            waits.extend(longest.collect::<Result<Vec<_>>>()?.into_iter().max());
            peak = peak.max(sampler.join().expect("the sampler has panicked"));
            Ok(())
        })?;
        steady = steady.max(server.pids.iter().map(|&pid| memory(pid)).sum());
    }
    clients.iter_mut().try_for_each(ask)?;
    if is_store {
        clients[0].send("DBSIZE\r\n")?;
        clients[0].expect(format!(":{size}\r\n"))?;
    }
    waits.sort();
    Ok(Outcome {
        median: waits[UPGRADES / 2],
        longest: waits[UPGRADES - 1],
        peak,
        steady,
    })
}

/// Every tenth key gets a deadline.
fn fill(client: &mut Client, keys: usize) -> Result<()> {
    (0..keys).step_by(1000).try_for_each(|first| {
        let set = |key| {
            format!(
                "SET key:{key} {VALUE}{}\r\n",
                if key % 10 == 0 { " EX 3600" } else { "" }
            )
        };
        client.send(String::from_iter((first..first + 1000).map(set)))?;
        client.expect("+OK\r\n".repeat(1000))
    })
}

/// Samples the memory of the `earlier` processes and of the one that the last of them starts.
fn peak_memory(earlier: &[u32], is_over: &AtomicBool) -> u64 {
    let (old, mut new, mut peak) = (earlier[earlier.len() - 1], None, 0);
    while !is_over.load(Relaxed) {
        new = new.or_else(|| started_child(old));
        peak = peak.max(earlier.iter().copied().chain(new).map(memory).sum());
        thread::sleep(Duration::from_millis(2));
    }
    peak
}

/// Until its `exec`, a child shares its parent's pages, and has the name of the thread that made it.
fn started_child(parent: u32) -> Option<u32> {
    let tasks = fs::read_dir(format!("/proc/{parent}/task")).ok()?.flatten();
    let mut children = tasks.filter_map(|task| {
        fs::read_to_string(task.path().join("children"))
            .ok()?
            .trim()
            .parse()
            .ok()
    });
    children.find(|child| {
        fs::read_to_string(format!("/proc/{child}/comm"))
            .is_ok_and(|name| name.starts_with("coreloop"))
    })
}
