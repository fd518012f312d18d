//! A runner's side of the protocol with its suite. A runner is a contender that does a turn's work
//! on request, and times that itself. `peers/runner.h` is the same in C.
//!
//! A runner prints `ready=true`, answers each `turn` with `report=OPERATIONS,NANOSECONDS`, and
//! `finish` with `passed=true`. If a check fails, the runner says why and exits.

use std::str::FromStr;
use std::time::Duration;
use std::{env, io, process};

use anyhow::{Context, Result};
use coreloop::Config;
use coreloop::config::{Pin, Threads};

use crate::servers::ANY_PORT;
use crate::sys;

/// The variable that names the core on which a runner starts.
pub const OWN_CORE: &str = "BENCH_OWN_CORE";
/// The variable that names the suite's core, which is free during a turn.
pub const OTHER_CORE: &str = "BENCH_OTHER_CORE";

pub struct Report {
    pub operations: u64,
    pub nanos: f64,
}

impl Report {
    pub fn new(operations: u64, time: Duration) -> Self {
        let nanos = time.as_nanos() as f64;
        Self { operations, nanos }
    }

    pub fn send(self) {
        println!("report={},{}", self.operations, self.nanos);
    }
}

impl FromStr for Report {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (operations, nanos) = text.split_once(',').context("no comma")?;
        Ok(Self {
            operations: operations.parse()?,
            nanos: nanos.parse()?,
        })
    }
}

/// Runs the whole protocol, for a runner that has no last checks to make.
pub fn take_turns(mut turn: impl FnMut() -> Result<Report>) -> ! {
    ready();
    while await_turn() {
        or_exit(turn()).send();
    }
    pass()
}

pub fn ready() {
    println!("ready=true");
}

/// Waits for the suite's next request. False if that is to finish.
pub fn await_turn() -> bool {
    let request = io::stdin().lines().next();
    request.is_some_and(|line| line.is_ok_and(|line| line == "turn"))
}

pub fn pass() -> ! {
    println!("passed=true");
    process::exit(0)
}

/// For threads and callbacks, where an error or a panic would leave the process running.
pub fn or_exit<T, E: Into<anyhow::Error>>(result: Result<T, E>) -> T {
    result.unwrap_or_else(|error| {
        eprintln!("{:#}", error.into());
        process::exit(1)
    })
}

/// Pins the calling thread, and those that it starts, to [`OWN_CORE`] or [`OTHER_CORE`].
pub fn move_to(core: &str) -> Result<()> {
    Ok(sys::pin_to(&[env::var(core)?.parse()?])?)
}

/// Settings for a server whose workers stay where they are started, or place themselves.
pub fn config(workers: usize) -> Config {
    let mut config = Config::default();
    config.listen[0].address = ANY_PORT.into();
    config.threads = Threads::Count(workers);
    config.pin = Pin::Off;
    config
}
