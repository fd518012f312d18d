//! What a server reports during a load, which shows whether the load has had its effect.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};

use super::{LIMIT, OPEN_FILES};
use crate::load::MIB;
use crate::suites::soak::TIMEOUT;
use crate::suites::soak::deployment::Deployment;

pub const ADMIN_SOCKET: &str = "admin.sock";

/// What a load must bring about, so that it cannot pass by being too light.
#[derive(Clone, Copy)]
pub enum Evidence {
    /// Half of `max_buffered` is in use, from where the server slows clients, or a client is closed for it.
    Memory,
    /// Half of the open-file limit is in use.
    Descriptors,
    /// The metrics whose name or labels contain this text add up to this much.
    Counter(&'static str, usize),
}

#[derive(Default)]
pub struct Gauges {
    most_buffered: usize,
    most_files: usize,
    /// The latest reply of the admin endpoint.
    metrics: String,
}

impl Gauges {
    pub fn sample(&mut self, deployment: &Deployment) -> Result<()> {
        self.metrics = scrape(deployment).context("the admin endpoint does not answer")?;
        self.most_buffered = self.most_buffered.max(self.buffered());
        self.most_files = self.most_files.max(deployment.process.open_files()?.len());
        Ok(())
    }

    pub fn buffered(&self) -> usize {
        self.sum("buffered_bytes")
    }

    pub fn show(&self, evidence: Evidence) -> bool {
        match evidence {
            Evidence::Memory => self.most_buffered >= LIMIT / 2 || self.sum("memory_limit") > 0,
            Evidence::Descriptors => self.most_files >= OPEN_FILES / 2,
            Evidence::Counter(text, least) => self.sum(text) >= least,
        }
    }

    pub fn describe(&self, evidence: Evidence) -> String {
        let buffered = format!("{} MiB buffered", self.most_buffered / MIB);
        match evidence {
            Evidence::Memory => format!("{buffered}, memory_limit {}", self.sum("memory_limit")),
            Evidence::Descriptors => format!("{buffered}, {} descriptors", self.most_files),
            Evidence::Counter(text, _) => format!("{buffered}, {text} {}", self.sum(text)),
        }
    }

    fn sum(&self, text: &str) -> usize {
        let lines = self
            .metrics
            .lines()
            .filter(|line| line.starts_with("coreloop_") && line.contains(text));
        lines
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .sum::<f64>() as usize
    }
}

fn scrape(deployment: &Deployment) -> Result<String> {
    let (mut stream, mut reply) = (
        UnixStream::connect(deployment.folder().join(ADMIN_SOCKET))?,
        String::new(),
    );
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
    stream.read_to_string(&mut reply)?;
    ensure!(reply.starts_with("HTTP/1.1 200"), "the reply is {reply:?}");
    Ok(reply)
}
