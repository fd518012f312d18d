//! A contender's log file, which the suite checks and empties after every turn.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

const VARIABLE: &str = "BENCH_LOG_FILE";
const PATIENCE: Duration = Duration::from_secs(10);
pub const POLL: Duration = Duration::from_millis(2);

/// Removed when it is dropped.
pub struct LogFile {
    file: NamedTempFile,
    next: u64,
}

/// In the contender: where to log. It must append, since the file is emptied under it.
pub fn path() -> Result<PathBuf> {
    Ok(env::var(VARIABLE)?.into())
}

impl LogFile {
    pub fn attach(command: &mut Command) -> Result<Self> {
        let file = NamedTempFile::with_prefix("coreloop-bench-")?;
        command.env(VARIABLE, file.path());
        Ok(Self { file, next: 0 })
    }

    /// Waits until it holds exactly the next `count` numbered lines, in order.
    pub fn take(&mut self, count: u64) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        let mut numbers = self.numbers_once_quiet()?;
        while (numbers.len() as u64) < count {
            ensure!(
                Instant::now() < deadline,
                "{} of {count} lines reached the file",
                numbers.len()
            );
            numbers = self.numbers_once_quiet()?;
        }
        let expected = self.next..self.next + count;
        ensure!(
            numbers.into_iter().eq(expected),
            "the file does not hold the lines that were logged"
        );
        self.next += count;
        Ok(self.file.as_file().set_len(0)?)
    }

    /// Reading while the file grows would take time from its writer, which may share this core.
    fn numbers_once_quiet(&self) -> Result<Vec<u64>> {
        let size = |file: &File| file.metadata().map(|metadata| metadata.len());
        loop {
            let before = size(self.file.as_file())?;
            thread::sleep(POLL);
            if size(self.file.as_file())? == before {
                break;
            }
        }
        let bytes = fs::read(self.file.path())?;
        let text = String::from_utf8_lossy(&bytes);
        let whole = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        Ok(whole.filter_map(number_of).collect())
    }
}

/// Finds `seq=7` and `"seq":7`. The server's own lines have neither.
fn number_of(line: &str) -> Option<u64> {
    let value = line
        .split_once("seq")?
        .1
        .trim_start_matches(['=', '"', ':']);
    value.split([' ', ',', '}']).next()?.parse().ok()
}
