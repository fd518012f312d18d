//! The latency of a few probes, while 5,000 other clients saturate the worker.
//!
//! Each server has the listeners `main`, which gets the load, and `control`. Both are probed.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::{Duration, Instant};
use std::{env, hint, thread};

use anyhow::{Context, Result, anyhow, ensure};
use coreloop::config::Listen;
use coreloop::{Config, Priority};

use super::judge;
use crate::harness::{Bench, Contender, Program, Ratio, Role, Table, interleave, median, quantile};
use crate::load::{Generator, Plan, Workload};
use crate::servers::coreloop::Echo;
use crate::servers::{ANY_PORT, Server};

const LOAD: Workload = Workload::echo(5000, 64);
/// Each case's name, and the microseconds for which the server works on a request of the load.
/// Without such work the generator is as slow as the server, and so cannot keep it saturated.
const CASES: [(&str, u64); 2] = [("priority-5000", 10), ("priority-5000-echo", 0)];
const WORK_VARIABLE: &str = "BENCH_WORK_MICROS";

/// A turn is long, as one pass over all clients takes tens of milliseconds. So there are fewer.
const TURN: Duration = Duration::from_millis(500);
const ROUNDS_DIVISOR: u16 = 10;
/// The probes leave out the start and the end of a turn, when the load is not yet or no longer full.
const MARGIN: Duration = Duration::from_millis(100);
const PROBE_GAP: Duration = Duration::from_millis(2);
const TIMEOUT: Duration = Duration::from_secs(10);

const NORMAL: Contender = Contender::server("coreloop-normal", Role::Reference, || {
    serve(Priority::Normal)
});
const HIGH: Contender = Contender::server("coreloop-high", Role::Subject, || serve(Priority::High));

pub const SERVED: [Contender; 2] = [NORMAL, HIGH];

struct Probed {
    clients: Generator,
    server: Server,
    control: SocketAddr,
}

/// The latencies are in microseconds.
struct Sample {
    main: Vec<f64>,
    control: Vec<f64>,
    /// To connect to `control`, and get the first reply.
    connect: Vec<f64>,
    rate: f64,
}

type Probe = fn(&Sample) -> &[f64];

const PROBES: [(&str, Probe); 3] = [
    ("main", |sample| &sample.main),
    ("control", |sample| &sample.control),
    ("control, connecting", |sample| &sample.connect),
];

fn serve(priority: Priority) -> Result<()> {
    let work = Duration::from_micros(env::var(WORK_VARIABLE).map_or(Ok(0), |text| text.parse())?);
    let mut config = Config::default();
    config.listen = ["main", "control"]
        .map(|name| Listen::new(name, ANY_PORT))
        .into();
    config.listen[1].priority = priority;
    let on_request = move |size| {
        let start = Instant::now();
        while size == LOAD.size && start.elapsed() < work {
            hint::spin_loop();
        }
    };
    let server = coreloop::Server::new(config).start(move |_| Ok(Echo::<_, false>(on_request)))?;
    eprintln!("listen={}", server.addresses()[0]);
    eprintln!("control={}", server.addresses()[1]);
    Ok(server.join()?)
}

pub fn compare(bench: &mut Bench) -> Result<()> {
    for (case, work) in CASES {
        if bench.wants(case) {
            compare_with(bench, case, work)?;
        }
    }
    Ok(())
}

fn measure(bench: &mut Bench, programs: &[Program], work: u64) -> Result<Vec<Vec<Sample>>> {
    let mut servers = Vec::new();
    for program in programs {
        let mut command = program.command();
        command.env(WORK_VARIABLE, work.to_string());
        let server = Server::start_as(bench, program, command)?;
        // The probes' threads need the generator's core.
        let plan = Plan {
            sleeps: true,
            ..LOAD.into()
        };
        servers.push(Probed {
            control: server.process.expect("control")?,
            clients: server.open(plan)?,
            server,
        });
    }
    let rounds = bench.rounds().div_ceil(ROUNDS_DIVISOR);
    interleave(&mut servers, rounds, |probed| {
        let sample = take_turn(probed);
        probed.server.process.annotate(sample)
    })
}

/// One quantile of a probe's latency for each turn.
fn quantiles(turns: &[Sample], probe: Probe, share: f64) -> Vec<f64> {
    Vec::from_iter(
        turns
            .iter()
            .map(|turn| quantile(probe(turn).iter().copied(), share)),
    )
}

fn compare_with(bench: &mut Bench, case: &str, work: u64) -> Result<()> {
    let programs = bench.build(&SERVED)?;
    let attempt = |bench: &mut Bench| {
        let samples = measure(bench, &programs, work)?;
        let control = Ratio::paired(
            &quantiles(&samples[0], PROBES[1].1, 0.99),
            &quantiles(&samples[0], PROBES[0].1, 0.99),
        );
        Ok((samples, control))
    };
    let samples = match work {
        0 => attempt(bench)?.0,
        _ => bench.until_control_agrees(case, attempt)?,
    };

    let each = |row: usize, probe, share| quantiles(&samples[row], probe, share);
    let ratio = |row, probe| Ratio::paired(&each(row, probe, 0.99), &each(0, PROBES[0].1, 0.99));
    let header = [
        "listener",
        "p99 / the first (95%)",
        "p50 µs",
        "p99 µs",
        "load per second",
    ];
    let mut table = Table::new(case, &header);
    for (row, program) in programs.iter().enumerate() {
        for (listener, probe) in PROBES {
            table.row([
                format!("{}: {listener}", program.name),
                ratio(row, probe).to_string(),
                format!("{:.0}", median(each(row, probe, 0.5))),
                format!("{:.0}", median(each(row, probe, 0.99))),
                format!("{:.0}", median(samples[row].iter().map(|turn| turn.rate))),
            ]);
        }
    }
    println!("{table}");
    if work > 0 && programs.len() == SERVED.len() {
        judge(
            bench,
            case,
            "p99 to a normal listener's",
            ratio(1, PROBES[1].1),
            0.1,
        );
    }
    Ok(())
}

fn take_turn(probed: &mut Probed) -> Result<Sample> {
    let (main, control) = (probed.server.tcp_address()?, probed.control);
    let sockets = [connect(main)?, connect(control)?];
    let start = Instant::now() + MARGIN;
    let end = start + TURN - 2 * MARGIN;
    thread::scope(|scope| {
        let [main, on_control] = sockets.map(|one| scope.spawn(move || probe(one, start, end)));
        let connects = scope.spawn(move || probe_connecting(control, start, end));
        let rate = probed.clients.saturate(TURN)?.rate();
        let [main, control, connect] = [main, on_control, connects]
            .map(|probe| probe.join().map_err(|_| anyhow!("a probe has panicked"))?);
        Ok(Sample {
            main: main?,
            control: control?,
            connect: connect?,
            rate,
        })
    })
}

/// Open loop: sends a request after each gap, whether or not the last has been answered. A request
/// is the time at which it was sent.
fn probe(socket: TcpStream, start: Instant, end: Instant) -> Result<Vec<f64>> {
    let nanos = || start.elapsed().as_nanos() as u64;
    thread::scope(|scope| {
        let sender = scope.spawn(|| {
            thread::sleep(start - Instant::now());
            let mut sent = Vec::new();
            while Instant::now() < end {
                let now = nanos();
                (&socket).write_all(&now.to_be_bytes())?;
                sent.push(now);
                thread::sleep(PROBE_GAP);
            }
            socket.shutdown(Shutdown::Write).map(|()| sent)
        });
        let (mut reply, mut replies, mut latencies) = ([0; 8], Vec::new(), Vec::new());
        while (&socket).read_exact(&mut reply).is_ok() {
            let sent_at = u64::from_be_bytes(reply);
            latencies.push(nanos().saturating_sub(sent_at) as f64 / 1e3);
            replies.push(sent_at);
        }
        let sent = sender.join().ok().context("a probe has panicked")??;
        ensure!(replies == sent, "a probe's replies are wrong or missing");
        Ok(latencies)
    })
}

/// Closed loop, with a new connection for each request.
fn probe_connecting(address: SocketAddr, start: Instant, end: Instant) -> Result<Vec<f64>> {
    thread::sleep(start - Instant::now());
    let mut latencies = Vec::new();
    while Instant::now() < end {
        let began = Instant::now();
        connect(address)?;
        latencies.push(began.elapsed().as_secs_f64() * 1e6);
        thread::sleep(PROBE_GAP);
    }
    Ok(latencies)
}

/// Returns once the server has answered a request.
fn connect(address: SocketAddr) -> Result<TcpStream> {
    let (mut socket, mut reply) = (TcpStream::connect(address)?, [0; 4]);
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.write_all(b"ping")?;
    socket.read_exact(&mut reply)?;
    ensure!(&reply == b"ping", "the reply is wrong");
    Ok(socket)
}
