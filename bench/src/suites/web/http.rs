//! HTTP/1.1, HTTP/2 and gRPC: the same router on coreloop and under `axum::serve`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use super::http_servers::{AXUM, CORELOOP, CORELOOP_TOKIO, HEALTH_CHECK, PIPELINE_FLUSH};
use crate::harness::{Bench, Contender, Ratio, Role, Table, interleave, median};
use crate::load::{Content, Exchange, Expected, KIB, Plan, Responses, Size};
use crate::server_case::{LoadedServer, ServerCase, Target, Turn};
use crate::servers::{Server, folder};
use crate::suites::memory::most_connections;
use crate::suites::servers::http::HELLO;

const CONTENDERS: [Contender; 4] = [AXUM, CORELOOP, CORELOOP_TOKIO, AXUM.control()];
const PIPELINED: [Contender; 5] = [
    AXUM,
    CORELOOP,
    PIPELINE_FLUSH,
    CORELOOP_TOKIO,
    AXUM.control(),
];

const IDLE_CONNECTIONS: usize = 10_000;
const IDLE_TARGET_BYTES: f64 = 512.0;
/// Long enough for coreloop to give up hyper's buffers, and for their pages to go back to the system.
const IDLE_TIME: Duration = Duration::from_secs(6);

const HTTP2_TARGET: f64 = 0.95;
/// The connections of one run of h2load, the streams on each, and the requests in all.
const H2LOAD_SHAPE: (usize, usize, usize) = (8, 16, 4096);

pub fn compare(bench: &mut Bench) -> Result<()> {
    let hello = |depth| Exchange::get("/hello", depth, Content::exactly(HELLO));
    http1(bench, ("hello-64x1", 64), &CONTENDERS, hello(1), Some(0.95))?;
    http1(bench, ("hello-64x16", 64), &PIPELINED, hello(16), Some(0.4))?;
    http1(bench, ("hello-1x1", 1), &CONTENDERS, hello(1), None)?;
    for (clients, size) in [(64, KIB), (4, 1024 * KIB)] {
        let name = format!("echo-{clients}x{}", Size(size));
        http1(bench, (&name, clients), &CONTENDERS, echo(size), None)?;
    }
    http2(bench, "http2-hello", "/hello", None, HELLO.len())?;
    // An empty message asks about the whole server, and the answer has one field.
    http2(bench, "grpc-unary", HEALTH_CHECK, Some(&[0; 5]), 7)?;
    idle(bench)
}

fn echo(size: usize) -> Exchange {
    let head = format!("POST /echo HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n");
    let body = Vec::from_iter((0..size).map(|at| (at % 251) as u8));
    Exchange {
        request: [head.as_bytes(), &body].concat().into(),
        reply: Expected::Http(Responses::new(1, Content::exactly(body)).into()),
        operations: 1,
    }
}

fn http1(
    bench: &mut Bench,
    (name, clients): (&str, usize),
    contenders: &[Contender],
    exchange: Exchange,
    target: Option<f64>,
) -> Result<()> {
    let turn = match exchange.request.len() > 64 * KIB {
        true => Turn::Bulk,
        false => Turn::Paced(2_000),
    };
    let outcomes = ServerCase::new(format!("http1-{name}"), contenders, "request", turn)
        .targeted(target.is_some())
        .run(bench, |bench, program| {
            let exchange = exchange.clone();
            LoadedServer::new(
                Server::start(bench, program)?,
                Plan::new(clients, move |_| exchange.clone()),
            )
        })?;
    if let Some((outcomes, target)) = outcomes.zip(target) {
        outcomes.judge(bench, Target::AtMost(target));
        outcomes.headline(bench);
    }
    Ok(())
}

/// With a `message`, the requests are gRPC calls.
fn http2(
    bench: &mut Bench,
    case: &str,
    path: &str,
    message: Option<&[u8]>,
    reply_len: usize,
) -> Result<()> {
    if !bench.wants(case) {
        return Ok(());
    }
    let Some(h2load) = bench.build(&[Contender::installed("h2load")])?.pop() else {
        return Ok(());
    };
    let folder = folder()?;
    let message_file = folder.path().join("message");
    fs::write(&message_file, message.unwrap_or_default())?;
    let programs = bench.build(&CONTENDERS)?;
    let turn = |server: &mut Server| {
        let url = format!("http://{}{path}", server.tcp_address()?);
        let before = server.process.cpu_time()?;
        let message = message.map(|_| &*message_file);
        (server.process).annotate(run_h2load(h2load.command(), &url, message, reply_len))?;
        Ok((server.process.cpu_time()? - before).as_secs_f64() * 1e6 / H2LOAD_SHAPE.2 as f64)
    };
    let samples = bench.until_control_agrees(case, |bench| {
        let servers = programs.iter().map(|program| Server::start(bench, program));
        let mut servers = servers.collect::<Result<Vec<_>>>()?;
        let samples = interleave(&mut servers, bench.rounds(), turn)?;
        let control = Ratio::paired(&samples[samples.len() - 1], &samples[0]);
        Ok((samples, control))
    })?;

    let ratio_header = format!("CPU / {} (95%)", AXUM.name);
    let mut table = Table::new(
        format!("{case}, per request"),
        &["contender", &ratio_header, "CPU µs"],
    );
    for (program, costs) in programs.iter().zip(&samples) {
        let (ratio, cost) = (
            Ratio::paired(costs, &samples[0]),
            median(costs.iter().copied()),
        );
        table.row([program.name.into(), ratio.to_string(), format!("{cost:.3}")]);
        if program.role == Role::Subject {
            let target = format!("{}: at most {HTTP2_TARGET}x {}", program.name, AXUM.name);
            (bench.verdicts).judge(case, target, ratio, ratio.median <= HTTP2_TARGET);
        }
    }
    println!("{table}");
    Ok(())
}

/// h2load shows no body, so the status and the length of each are what is checked.
fn run_h2load(
    mut h2load: Command,
    url: &str,
    message: Option<&Path>,
    reply_len: usize,
) -> Result<()> {
    let (clients, streams, requests) = H2LOAD_SHAPE;
    h2load.args([
        format!("-c{clients}"),
        format!("-m{streams}"),
        format!("-n{requests}"),
    ]);
    if let Some(message) = message {
        h2load
            .args([
                "-H",
                "content-type: application/grpc",
                "-H",
                "te: trailers",
                "-d",
            ])
            .arg(message);
    }
    let report = String::from_utf8(
        h2load
            .arg(url)
            .output()
            .context("cannot run h2load")?
            .stdout,
    )?;
    let expected = [
        format!("{requests} succeeded"),
        format!("({}) data", requests * reply_len),
    ];
    ensure!(
        expected.iter().all(|part| report.contains(part)),
        "expected {expected:?} in:\n{report}"
    );
    Ok(())
}

fn idle(bench: &mut Bench) -> Result<()> {
    let case = format!("http1-idle-{IDLE_CONNECTIONS}");
    if !bench.wants(&case) {
        return Ok(());
    }
    ensure!(
        most_connections(bench) >= IDLE_CONNECTIONS,
        "the open-file limit is too low for {case}"
    );
    let mut table = Table::new(&case, &["contender", "bytes per connection"]);
    for program in bench.build(&[AXUM, CORELOOP, CORELOOP_TOKIO])? {
        let server = Server::start(bench, &program)?;
        let hello = |_| Exchange::get("/hello", 1, Content::exactly(HELLO));
        // What the first request brings into memory is no cost of each connection.
        let _first = server.open(Plan::new(1, hello))?;
        let before = server.process.anonymous_bytes()?;
        let mut clients = server.open(Plan::new(IDLE_CONNECTIONS, hello))?;
        thread::sleep(IDLE_TIME);
        let growth = server.process.anonymous_bytes()?.saturating_sub(before);
        // A server that had dropped connections would seem to need little memory.
        server.process.annotate(clients.request_from_each())?;

        let bytes = growth as f64 / IDLE_CONNECTIONS as f64;
        if program.role == Role::Subject {
            let target = format!("{}: at most {IDLE_TARGET_BYTES} bytes", program.name);
            (bench.verdicts).judge(
                &case,
                target,
                format!("{bytes:.1}"),
                bytes <= IDLE_TARGET_BYTES,
            );
        }
        table.row([program.name.into(), format!("{bytes:.1}")]);
    }
    println!("{table}");
    Ok(())
}
