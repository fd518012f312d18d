//! Starting a whole server from a settings file, in a folder of its own.

use std::fs;
use std::net::{SocketAddr, TcpListener};

use anyhow::Result;
use tempfile::TempDir;

use crate::harness::{Bench, Program};
use crate::servers::{self, ANY_PORT, IDLE_TIMEOUT, Server};

/// In the server's working directory.
pub const SETTINGS: &str = "settings";

pub struct Launch<'a> {
    bench: &'a Bench,
    program: &'a Program,
    pub folder: TempDir,
    /// A port that was free a moment ago. These peers cannot be given port 0.
    pub address: SocketAddr,
}

impl<'a> Launch<'a> {
    pub fn new(bench: &'a Bench, program: &'a Program) -> Result<Self> {
        Ok(Self {
            bench,
            program,
            folder: servers::folder()?,
            address: TcpListener::bind(ANY_PORT)?.local_addr()?,
        })
    }

    /// `args` must name [`SETTINGS`].
    pub fn start(self, settings: &str, args: &[&str]) -> Result<Server> {
        fs::write(self.folder.path().join(SETTINGS), settings)?;
        let mut command = self.program.command();
        command.args(args).current_dir(&self.folder);
        let process = self.bench.spawn(self.program.name, command)?;
        process.annotate(process.await_listener(self.address.port()))?;
        Ok(Server::new(process, self.address.into(), self.folder))
    }

    pub fn start_example(self, settings: &str, threads: usize) -> Result<Server> {
        let (threads, listen) = (threads.to_string(), self.address.to_string());
        let args = [
            "--config",
            SETTINGS,
            "--threads",
            &threads,
            "--listen",
            &listen,
        ];
        self.start(settings, &args)
    }
}

/// The setting for an example whose peer has an idle timeout.
pub fn idle_timeout() -> String {
    format!("timeouts.idle = \"{}s\"", IDLE_TIMEOUT.as_secs())
}
