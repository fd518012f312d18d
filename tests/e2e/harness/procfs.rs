//! What `/proc` says about a child.

use super::{Process, Signal, millis, wait_until};
use std::path::{Path, PathBuf};
use std::{fs, thread};

fn field(file: &Path, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.trim().into())
}

impl Process {
    pub(crate) fn proc(&self, file: &str) -> PathBuf {
        format!("/proc/{}/{file}", self.pid.as_raw_pid()).into()
    }

    /// Each thread's name, with a field from one of its files, sorted by name.
    pub(crate) fn threads(&self, file: &str, name: &str) -> Vec<(String, String)> {
        let tasks = fs::read_dir(self.proc("task"))
            .unwrap()
            .map(|task| task.unwrap().path());
        let describe = |task: PathBuf| {
            Some((
                field(&task.join("status"), "Name")?,
                field(&task.join(file), name)?,
            ))
        };
        let mut threads: Vec<_> = tasks.filter_map(describe).collect();
        threads.sort();
        threads
    }

    pub(crate) fn open_files(&self) -> usize {
        fs::read_dir(self.proc("fd")).unwrap().count()
    }

    /// The peak resident memory of the process, in bytes.
    pub(crate) fn peak_memory(&self) -> usize {
        let size = field(&self.proc("status"), "VmHWM").unwrap();
        size.trim_end_matches(" kB").parse::<usize>().unwrap() * 1024
    }

    /// Stops the process until SIGCONT.
    pub(crate) fn freeze(&self) {
        self.signal(Signal::STOP);
        wait_until("the stop", || {
            self.threads("status", "State")
                .iter()
                .all(|(_, state)| state.starts_with('T'))
        });
    }

    /// Waits for a stretch of `length` milliseconds in which every thread stays asleep.
    #[track_caller]
    pub(crate) fn await_sleep(&self, length: u64) {
        let look = || {
            [
                "State",
                "voluntary_ctxt_switches",
                "nonvoluntary_ctxt_switches",
            ]
            .map(|name| self.threads("status", name))
        };
        wait_until("all threads to sleep", || {
            let before = look();
            before[0].iter().all(|(_, state)| state.starts_with('S')) && {
                thread::sleep(millis(length));
                look() == before
            }
        });
    }
}
