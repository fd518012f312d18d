//! A server that has been started.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;

use crate::harness::{Bench, Process, Program};
use crate::load::{Generator, Workload};

pub struct Server {
    pub process: Process,
    port: u16,
}

impl Server {
    pub fn start(bench: &Bench, program: &Program) -> Result<Self> {
        Self::start_as(bench, program, program.command())
    }

    /// For a program that needs more options, or runs under another.
    pub fn start_as(bench: &Bench, program: &Program, command: Command) -> Result<Self> {
        let process = bench.spawn(program.name, command)?;
        let port = process.expect::<SocketAddr>("listen")?.port();
        Ok(Self { process, port })
    }

    /// Returns once every client has completed a request.
    pub fn open(&self, workload: Workload) -> Result<Generator> {
        self.process.blame(Generator::open(self.port, workload))
    }
}
