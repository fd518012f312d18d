//! A contender's log file, which the suite checks and empties after every turn.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

use super::EffectCheck;

const VARIABLE: &str = "BENCH_LOG_FILE";
const TIMEOUT: Duration = Duration::from_secs(10);
pub const POLL: Duration = Duration::from_millis(2);

/// Removed when it is dropped.
pub struct LogFile {
    file: NamedTempFile,
    next: u64,
}

/// The file to which a contender logs. The contender must append, since the suite empties the file.
pub fn path() -> Result<PathBuf> {
    Ok(env::var(VARIABLE)?.into())
}

impl LogFile {
    pub fn new() -> Result<Self> {
        let file = NamedTempFile::with_prefix("coreloop-bench-")?;
        Ok(Self { file, next: 0 })
    }

    pub fn attach(command: &mut Command) -> Result<Self> {
        let log = Self::new()?;
        command.env(VARIABLE, log.path());
        Ok(log)
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Waits until the file holds exactly the next `count` numbered lines, in order.
    pub fn take(&mut self, count: u64) -> Result<()> {
        let numbers = self.drain(count, number_of)?;
        ensure!(
            numbers.into_iter().eq(self.next..self.next + count),
            "the file does not hold the lines that were logged"
        );
        self.next += count;
        Ok(())
    }

    /// For lines without numbers: each operation must leave one that contains `text`.
    pub fn counting(self, text: &'static str) -> EffectCheck {
        Box::new(move |count| {
            let pick = |line: &str| line.contains(text).then_some(());
            self.drain(count, pick).map(drop)
        })
    }

    /// Waits until `pick` finds `count` lines and no more, and empties the file.
    fn drain<T>(&self, count: u64, pick: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
        let deadline = Instant::now() + TIMEOUT;
        let mut lines = self.lines_once_quiet(&pick)?;
        while (lines.len() as u64) < count && Instant::now() < deadline {
            lines = self.lines_once_quiet(&pick)?;
        }
        let found = lines.len() as u64;
        ensure!(found == count, "the log has {found} lines, not {count}");
        self.file.as_file().set_len(0)?;
        Ok(lines)
    }

    /// Reading while the file grows would take time from its writer, which may share this core.
    fn lines_once_quiet<T>(&self, pick: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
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
        Ok(whole.filter_map(pick).collect())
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
