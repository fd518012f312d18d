//! A server that has been started.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use socket2::SockAddr;
use tempfile::TempDir;

use crate::harness::{Bench, Process, Program};
use crate::load::{Generator, Plan};

pub struct Server {
    pub process: Process,
    address: SockAddr,
    /// The server's working directory, which is removed after the process has ended.
    _folder: TempDir,
}

/// Removed when it is dropped.
pub fn folder() -> Result<TempDir> {
    Ok(TempDir::with_prefix("coreloop-bench-")?)
}

/// Parses what a server that runs in `folder` prints after `listen=`.
pub fn address(listen: &str, folder: &Path) -> Result<SockAddr> {
    Ok(match listen.strip_prefix("unix:") {
        Some(path) => SockAddr::unix(folder.join(path))?,
        None => (listen.trim_start_matches("udp:").parse::<SocketAddr>()?).into(),
    })
}

impl Server {
    pub fn start(bench: &Bench, program: &Program) -> Result<Self> {
        Self::start_as(bench, program, program.command())
    }

    /// For a program that needs more options, or runs under another.
    pub fn start_as(bench: &Bench, program: &Program, command: Command) -> Result<Self> {
        Self::start_in(folder()?, bench, program, command)
    }

    /// For a program that needs files in its working directory.
    pub fn start_in(
        folder: TempDir,
        bench: &Bench,
        program: &Program,
        mut command: Command,
    ) -> Result<Self> {
        command.current_dir(&folder);
        let process = bench.spawn(program.name, command)?;
        let listen: String = process.expect("listen")?;
        let address = address(&listen, folder.path())?;
        Ok(Self::new(process, address, folder))
    }

    pub fn new(process: Process, address: SockAddr, folder: TempDir) -> Self {
        Self {
            process,
            address,
            _folder: folder,
        }
    }

    pub fn tcp_address(&self) -> Result<SocketAddr> {
        self.address
            .as_socket()
            .context("the server has no TCP address")
    }

    /// Returns once every client has completed a request.
    pub fn open(&self, plan: impl Into<Plan>) -> Result<Generator> {
        (self.process).annotate(Generator::open(self.address.clone(), plan.into()))
    }
}
