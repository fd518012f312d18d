//! What a server holds while it has no client.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::TIMEOUT;
use super::deployment::WORKERS;
use crate::harness::Process;
use crate::load::MIB;

pub const MEMORY_TOLERANCE: u64 = 4 * MIB as u64;

/// Time to notice that the clients have gone.
const SETTLING: Duration = Duration::from_millis(300);

#[derive(Clone, Copy)]
pub struct Usage {
    pub files: usize,
    pub threads: usize,
    pub memory: u64,
}

impl Usage {
    /// Reads the usage until the descriptors and threads stop falling.
    pub fn at_rest(process: &Process) -> Result<Self> {
        sleep(SETTLING);
        let mut last = Self::read(process)?;
        loop {
            sleep(SETTLING);
            let next = Self::read(process)?;
            if last.holds_no_more_than(next) {
                return Ok(last);
            }
            last = next;
        }
    }

    /// Reads the usage until it is back at `self` or the timeout ends, and returns the last
    /// reading.
    pub fn await_return(self, process: &Process) -> Result<Self> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            sleep(SETTLING);
            let now = Self::read(process)?;
            if now.holds_no_more_than(self) || Instant::now() > deadline {
                return Ok(now);
            }
        }
    }

    fn holds_no_more_than(self, other: Self) -> bool {
        self.files <= other.files && self.threads <= other.threads
    }

    fn read(process: &Process) -> Result<Self> {
        // The pool may start its one thread at any time, and keeps it.
        let names = process.thread_names()?;
        let has_pool = names.iter().any(|name| name == "blocking-0");
        Ok(Self {
            files: count_files(&process.open_files()?),
            threads: names.len() - usize::from(has_pool),
            memory: process.anonymous_bytes()?,
        })
    }
}

/// Leaves out the expected pipes, each of which is open twice: that of standard output and error,
/// and one that each worker makes for its first large relay and keeps.
fn count_files(files: &[PathBuf]) -> usize {
    let is_paired_pipe = |file: &&PathBuf| {
        file.to_string_lossy().starts_with("pipe:")
            && files.iter().filter(|other| other == file).count() == 2
    };
    files.len()
        - files
            .iter()
            .filter(is_paired_pipe)
            .count()
            .min(2 * (1 + WORKERS))
}
