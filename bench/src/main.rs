//! Measures coreloop against its peers and checks its targets. `README.md` gives the method.

mod chart;
mod harness;
mod load;
mod server_case;
mod servers;
mod standalone;
mod suites;
mod sys;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::harness::{Bench, Options};

/// Measures coreloop against its peers and checks its targets.
#[derive(Parser)]
enum Command {
    /// CPU per request and per connection, allocations, epoll_ctl calls and wake-ups
    Echo(Options),
    /// User-space memory per idle connection
    Memory(Options),
    /// Setting, moving and firing timers, their lateness and their memory
    Timers(Options),
    /// Events and closures from other threads
    Posts(Options),
    /// Latency with spin, and on a listener of high priority beside a saturating load
    Latency(Options),
    /// CPU per log line, and echo with a line per request
    Logs(Options),
    /// Frames, UDP, TLS, Unix sockets and files
    Transports(Options),
    /// WebSocket against the floor and tokio's libraries, and HTTP and gRPC against axum::serve
    Web(Options),
    /// The example servers against Redis, nginx and HAProxy
    Servers(Options),
    /// What more workers cost: the store against Redis, and each feature through each interface
    Scaling(Options),
    /// Tasks, and workers that host tokio
    Async(Options),
    /// Heavy connections that all begin on one of two workers
    Skew(Options),
    /// A million connections on the test server against ten thousand
    #[cfg(feature = "simulated")]
    Simulated(Options),
    /// How long clients wait in an upgrade, and a hundred upgrades in a row under checked load
    Upgrade(Options),
    /// The example servers under checked traffic, faulty clients, signals and upgrades
    Soak(suites::soak::Soak),
    /// Draw docs/performance.svg and docs/scaling.svg from the last full run of each suite
    Chart(chart::Chart),
    /// Give one contender of timers, posts or logs turn after turn, for perf or strace
    Repeat(standalone::Repeat),
    #[command(name = "play", hide = true)]
    RunCase(standalone::RunCase),
    /// Run one server of echo, transports, web or skew on the servers' core until it is killed, for perf or strace
    Serve(standalone::Serve),
    /// Load a contender that `serve` started
    Load(standalone::Load),
}

fn main() -> Result<ExitCode> {
    match Command::parse() {
        Command::Echo(options) => Bench::run("echo", options, suites::echo::run),
        Command::Memory(options) => Bench::run("memory", options, suites::memory::run),
        Command::Timers(options) => Bench::run("timers", options, suites::timers::run),
        Command::Posts(options) => Bench::run("posts", options, suites::posts::run),
        Command::Latency(options) => Bench::run("latency", options, suites::latency::run),
        Command::Logs(options) => Bench::run("logs", options, suites::logs::run),
        Command::Transports(options) => Bench::run("transports", options, suites::transports::run),
        Command::Web(options) => Bench::run("web", options, suites::web::run),
        Command::Servers(options) => Bench::run("servers", options, suites::servers::run),
        Command::Scaling(options) => Bench::run("scaling", options, suites::scaling::run),
        Command::Async(options) => Bench::run("async", options, suites::async_await::run),
        Command::Skew(options) => Bench::run("skew", options, suites::skew::run),
        #[cfg(feature = "simulated")]
        Command::Simulated(options) => Bench::run("simulated", options, suites::simulated::run),
        Command::Upgrade(options) => Bench::run("upgrade", options, suites::upgrade::run),
        Command::Soak(soak) => Bench::run("soak", soak.options(), |bench| soak.run(bench)),
        Command::Chart(chart) => chart.run().map(|()| ExitCode::SUCCESS),
        Command::Repeat(repeat) => repeat.run().map(|()| ExitCode::SUCCESS),
        Command::RunCase(run_case) => run_case.run().map(|()| ExitCode::SUCCESS),
        Command::Serve(serve) => serve.run().map(|()| ExitCode::SUCCESS),
        Command::Load(load) => load.run().map(|()| ExitCode::SUCCESS),
    }
}
