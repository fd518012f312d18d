//! Measures coreloop against its peers and checks its targets. `README.md` gives the method.

mod by_hand;
mod harness;
mod load;
mod servers;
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
    /// Run one contender on the servers' core until it is killed, for perf or strace
    Serve(by_hand::Serve),
    /// Load a contender that `serve` started
    Load(by_hand::Load),
}

fn main() -> Result<ExitCode> {
    match Command::parse() {
        Command::Echo(options) => Bench::run(options, suites::echo::run),
        Command::Memory(options) => Bench::run(options, suites::memory::run),
        Command::Serve(serve) => serve.run().map(|()| ExitCode::SUCCESS),
        Command::Load(load) => load.run().map(|()| ExitCode::SUCCESS),
    }
}
