//! A server of two workers with its clients, and how the load is spread.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::harness::{Bench, Program, Role};
use crate::load::{Generator, Plan, Workload};
use crate::servers::Server;

const BUSY_CLIENTS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Spread {
    Skewed,
    Even,
}

pub struct Loaded {
    pub program: Program,
    clients: Generator,
    server: Server,
}

/// Microseconds per request.
pub struct Sample {
    pub wall: f64,
    pub cpu: f64,
}

impl Loaded {
    /// Connections go to the workers in turn, so every other one is on the same worker.
    pub fn start(bench: &Bench, program: &Program, spread: Spread) -> Result<Self> {
        let mut command = program.command();
        command.arg("--both-cores");
        let server = Server::start_as(bench, program, command)?;
        let (stride, due) = match spread {
            Spread::Skewed => (2, 0.0),
            Spread::Even => (1, 0.5),
        };
        let clients = server.open(Plan {
            stride,
            sleeps: true,
            ..Workload::echo(BUSY_CLIENTS * stride, 64).into()
        })?;
        let program = program.clone();
        let mut loaded = Self {
            program,
            clients,
            server,
        };
        if loaded.has_metrics() {
            loaded.server.process.settle()?;
            let share = loaded.lesser_share(|loaded| {
                loaded.clients.request_from_each()?;
                loaded.server.process.settle()
            })?;
            ensure!(
                share == due,
                "a worker begins with {share} of the load, not {due}"
            );
        }
        Ok(loaded)
    }

    /// Returns the requests per second.
    pub fn saturate(&mut self, duration: Duration) -> Result<f64> {
        Ok(self
            .server
            .process
            .annotate(self.clients.saturate(duration))?
            .rate())
    }

    pub fn take_turn(&mut self, duration: Duration) -> Result<Sample> {
        let process = &self.server.process;
        process.annotate(self.clients.request_from_each())?;
        let before = process.cpu_time()?;
        let work = process.annotate(self.clients.saturate(duration))?;
        let cpu = process.cpu_time()? - before;
        Ok(Sample {
            wall: 1e6 / work.rate(),
            cpu: cpu.as_secs_f64() * 1e6 / work.operations as f64,
        })
    }

    /// The part of `load` that went to the worker that got less of it.
    pub fn lesser_share(&mut self, load: impl FnOnce(&mut Self) -> Result<()>) -> Result<f64> {
        const RECEIVED: &str = "coreloop_received_bytes_total";
        let before = self.metric(RECEIVED)?;
        load(self)?;
        let after = self.metric(RECEIVED)?;
        let [first, second] = [0, 1].map(|worker| after[worker] - before[worker]);
        Ok(first.min(second) / (first + second))
    }

    pub fn has_metrics(&self) -> bool {
        self.program.role != Role::Peer
    }

    pub fn moves(&self) -> Result<f64> {
        Ok(self.metric("coreloop_moves_total")?.iter().sum())
    }

    fn metric(&self, name: &str) -> Result<[f64; 2]> {
        let of = |worker| {
            self.server
                .process
                .ask(&format!("{name} {worker}"), "value")
        };
        Ok([of(0)?, of(1)?])
    }
}
