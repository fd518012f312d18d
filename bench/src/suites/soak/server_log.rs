//! A server's log, through all its rotations.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::TIMEOUT;
use crate::harness::log_file::POLL;

pub const FILE: &str = "server.log";
/// Comes before the number that a healthy client puts in each HTTP request.
pub const REQUEST_ID: &str = "request_id=";

pub struct ServerLog {
    path: PathBuf,
    rotated: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Audit {
    /// How many lines each request id has.
    pub request_ids: HashMap<u64, usize>,
    pub errors: Vec<String>,
}

impl ServerLog {
    pub fn new(folder: &Path) -> Self {
        Self {
            path: folder.join(FILE),
            rotated: Vec::new(),
        }
    }

    pub fn rotate(&mut self) -> Result<()> {
        let old = self.path.with_extension(self.rotated.len().to_string());
        fs::rename(&self.path, &old)?;
        self.rotated.push(old);
        Ok(())
    }

    /// Where the next line will be.
    pub fn end(&self) -> u64 {
        fs::metadata(&self.path).map_or(0, |metadata| metadata.len())
    }

    /// Waits for a line with this text at or after `from`, and returns what follows the text.
    pub fn await_line(&self, mut from: u64, text: &str) -> Result<String> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            if self.end() > from {
                let (mut file, mut line) = (BufReader::new(File::open(&self.path)?), String::new());
                file.seek(SeekFrom::Start(from))?;
                while file.read_line(&mut line)? > 0 && line.ends_with('\n') {
                    if let Some((_, rest)) = line.split_once(text) {
                        return Ok(rest.trim().into());
                    }
                    from += line.len() as u64;
                    line.clear();
                }
            }
            ensure!(Instant::now() < deadline, "it does not log {text:?}");
            sleep(POLL);
        }
    }

    pub fn audit(&self) -> Result<Audit> {
        let mut audit = Audit::default();
        for path in self
            .rotated
            .iter()
            .chain([&self.path])
            .filter(|path| path.exists())
        {
            for line in BufReader::new(File::open(path)?).lines() {
                let line = line?;
                if let Some(request_id) = request_id_of(&line) {
                    *audit.request_ids.entry(request_id).or_default() += 1;
                } else if line.contains(" ERROR ") {
                    audit.errors.push(line);
                }
            }
        }
        Ok(audit)
    }
}

fn request_id_of(line: &str) -> Option<u64> {
    line.split_once(REQUEST_ID)?
        .1
        .split(['"', ' '])
        .next()?
        .parse()
        .ok()
}
