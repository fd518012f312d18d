//! One example through its upgrades, with a TCP, a TLS and a Unix listener.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use socket2::SockAddr;
use tempfile::TempDir;

use super::client::Client;
use crate::harness::{Bench, Contender, Process};
use crate::load::Transport;
use crate::load::tls::{self, CERT, KEY};
use crate::servers::{self, ANY_PORT};
use crate::suites::soak::{Group, LOG_FILE, ServerLog};
use crate::sys;

pub const TCP: usize = 0;
pub const TLS: usize = 1;
pub const TRANSPORTS: usize = 3;

pub struct Deployment {
    /// The first process, and then each later one.
    pub pids: Vec<u32>,
    pub log: ServerLog,
    listeners: Vec<(SockAddr, Transport)>,
    settings: String,
    _first: Process,
    folder: TempDir,
}

impl Deployment {
    /// `more` has whole lines of settings.
    pub fn start(bench: &mut Bench, group: &Group, name: &'static str, more: &str) -> Result<Self> {
        let folder = servers::folder()?;
        let transports = [
            Transport::Tcp,
            tls::make_certificate(folder.path())?,
            Transport::Unix,
        ];
        let settings = format!(
            "log.file = {LOG_FILE:?}\n{more}listen = [{{ address = {ANY_PORT:?} }}, \
            {{ address = {ANY_PORT:?}, name = 'tls', tls = {{ cert = {CERT:?}, key = {KEY:?} }} }}, \
            {{ address = 'unix:app.sock' }}]\n"
        );
        fs::write(
            folder.path().join("server.toml"),
            format!("threads = 2\n{settings}"),
        )?;
        let program = bench.build(&[Contender::example(name)])?.remove(0);
        let mut command = program.command();
        command
            .args(["--config", "server.toml"])
            .current_dir(&folder);
        group.add(&mut command);
        let (first, log) = (bench.spawn(name, command)?, ServerLog::new(folder.path()));
        let addresses = first.annotate(log.await_line(0, " listen="))?;
        let addresses = addresses
            .split(',')
            .map(|text| servers::address(text, folder.path()));
        Ok(Self {
            pids: vec![first.id()],
            listeners: addresses
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .zip(transports)
                .collect(),
            log,
            settings,
            _first: first,
            folder,
        })
    }

    pub fn listener(&self, index: usize) -> (SockAddr, Transport) {
        self.listeners[index].clone()
    }

    pub fn connect(&self, listener: usize) -> Result<Client> {
        Client::connect(&self.listeners[listener].0, &self.listeners[listener].1)
    }

    pub fn serving(&self) -> u32 {
        self.pids[self.pids.len() - 1]
    }

    /// Returns once the new process serves, with how many connections it has not kept.
    pub fn upgrade(&mut self, threads: usize) -> Result<usize> {
        let settings = format!("threads = {threads}\n{}", self.settings);
        fs::write(self.folder.path().join("server.toml"), settings)?;
        let from = self.log.end();
        sys::signal(self.serving(), libc::SIGUSR2)?;
        let pid = self.log.await_line(from, "the new process is serving pid=");
        self.pids.push(
            pid.with_context(|| format!("{:?}", self.log.audit().map(|audit| audit.errors)))?
                .parse()?,
        );
        self.log.await_line(from, " listen=")?;
        let counts = self.log.await_line(from, " drained=")?;
        Ok(counts.split(' ').next().unwrap_or_default().parse()?)
    }

    /// Waits until no more than `count` of the earlier processes run.
    pub fn await_earlier(&self, count: usize) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(20);
        let earlier = &self.pids[..self.pids.len() - 1];
        while earlier.iter().filter(|&&pid| memory(pid) > 0).count() > count {
            ensure!(Instant::now() < deadline, "an old process does not end");
            sleep(Duration::from_millis(2));
        }
        Ok(())
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        _ = sys::signal(self.serving(), libc::SIGKILL);
        // The first is reaped as a child, and some of the others by their parents.
        self.pids[1..]
            .iter()
            .for_each(|&pid| _ = sys::try_wait(pid));
    }
}

/// A process's anonymous resident memory in bytes, which is zero once it has ended.
pub fn memory(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"));
    line.and_then(|line| line.split_whitespace().next()?.parse().ok())
        .unwrap_or(0)
        * 1024
}

pub fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count)
}
