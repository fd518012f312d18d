//! A running contender, seen from outside: what it prints and what it uses.

use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::str::FromStr;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};

use crate::sys;

const TIMEOUT: Duration = Duration::from_secs(20);

/// A child process on given cores, which is killed when this is dropped or the parent dies.
pub struct Process {
    name: &'static str,
    child: Child,
    /// The process that has taken the child's place in an upgrade.
    successor: Option<u32>,
    output: Receiver<String>,
}

impl Process {
    pub(super) fn spawn(name: &'static str, mut command: Command, cores: &[usize]) -> Result<Self> {
        let (reader, writer) = io::pipe()?;
        command
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?)
            .stderr(writer);
        sys::confine(&mut command, cores);
        let child = command
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;

        // A thread keeps the pipe empty, so that printing never holds the child up.
        let (sender, output) = mpsc::channel();
        let mut lines = BufReader::new(reader).lines().map_while(Result::ok);
        thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        Ok(Self {
            name,
            child,
            successor: None,
            output,
        })
    }

    pub fn id(&self) -> u32 {
        self.successor.unwrap_or(self.child.id())
    }

    /// Waits until the process has exited with 0. From then on this stands for its `successor`,
    /// which must have been [adopted](sys::adopt_orphans).
    pub fn await_exit(&mut self, successor: Option<u32>) -> Result<()> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let status = match self.successor {
                Some(pid) => sys::try_wait(pid)?,
                None => self.child.try_wait()?,
            };
            if let Some(status) = status {
                self.successor = successor;
                ensure!(status.success(), "it ended with {status}");
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "it does not exit");
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn signal(&self, signal: libc::c_int) -> Result<()> {
        Ok(sys::signal(self.id(), signal)?)
    }

    /// Waits until the process prints a word `key=VALUE`.
    pub fn expect<T: FromStr>(&self, key: &str) -> Result<T> {
        let deadline = Instant::now() + TIMEOUT;
        let time_left = || deadline.saturating_duration_since(Instant::now());
        let mut skipped = String::new();
        while let Ok(line) = self.output.recv_timeout(time_left()) {
            if let Some(value) = line.split_whitespace().find_map(|word| value_of(key, word)) {
                return Ok(value);
            }
            skipped = skipped + "\n" + &line;
        }
        bail!("{} did not print {key}=...{skipped}", self.name)
    }

    /// Waits until this very process listens on a TCP port, for one that does not print that.
    pub fn await_listener(&self, port: u16) -> Result<()> {
        let deadline = Instant::now() + TIMEOUT;
        while !self.listens_on(port)? {
            ensure!(Instant::now() < deadline, "it does not listen on {port}");
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// Sends a line to the process's input, and waits for `key=VALUE` in return.
    pub fn ask<T: FromStr>(&self, request: &str, key: &str) -> Result<T> {
        let mut input = self.child.stdin.as_ref().context("no input")?;
        input.write_all(format!("{request}\n").as_bytes())?;
        self.expect(key)
    }

    /// Adds the process's name and latest output to an error.
    pub fn annotate<T>(&self, result: Result<T>) -> Result<T> {
        result.with_context(|| {
            let headline = format!("{} failed", self.name);
            self.output
                .try_iter()
                .fold(headline, |text, line| text + "\n" + &line)
        })
    }

    /// Stops all threads until [`resume`](Self::resume), so that work can pile up.
    pub fn suspend(&self) -> Result<()> {
        self.signal(libc::SIGSTOP)?;
        self.settle()
    }

    pub fn resume(&self) -> Result<()> {
        self.signal(libc::SIGCONT)
    }

    /// The CPU time of all threads, read once they sleep: the clock of a running thread lags by up
    /// to a scheduler tick, and work that follows the last reply has to count too.
    pub fn cpu_time(&self) -> Result<Duration> {
        self.settle()?;
        Ok(sys::cpu_time(self.id())?)
    }

    /// The CPU time of the thread with this name, read once all threads sleep.
    pub fn thread_cpu_time(&self, name: &str) -> Result<Duration> {
        self.settle()?;
        for task in fs::read_dir(format!("/proc/{}/task", self.id()))? {
            let task = task?.path();
            if fs::read_to_string(task.join("comm")).is_ok_and(|comm| comm.trim_end() == name) {
                let times = fs::read_to_string(task.join("schedstat"))?;
                return Ok(Duration::from_nanos(number(&times, "")?));
            }
        }
        bail!("{} has no thread {name}", self.name)
    }

    /// Context switches of all threads. A thread that wakes adds at least one.
    pub fn context_switches(&self) -> Result<u64> {
        let mut total = 0;
        for status in self.thread_statuses()? {
            total += number(&status, "voluntary_ctxt_switches:")?;
            total += number(&status, "nonvoluntary_ctxt_switches:")?;
        }
        Ok(total)
    }

    /// Resident anonymous memory, counted page by page; `RssAnon` in `status` is an estimate.
    pub fn anonymous_bytes(&self) -> Result<u64> {
        let rollup = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.id()))?;
        Ok(number(&rollup, "Anonymous:")? * 1024)
    }

    /// The most memory that has been resident at once, mapped files included.
    pub fn peak_resident_bytes(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        Ok(number(&status, "VmHWM:")? * 1024)
    }

    /// What each descriptor stands for, such as `socket:[INODE]`.
    pub fn open_files(&self) -> Result<Vec<PathBuf>> {
        let fds = fs::read_dir(format!("/proc/{}/fd", self.id()))?.flatten();
        Ok(fds.filter_map(|fd| fs::read_link(fd.path()).ok()).collect())
    }

    pub fn thread_names(&self) -> Result<Vec<String>> {
        let name = |status: &String| field(status, "Name:").map(String::from);
        Ok(self.thread_statuses()?.iter().filter_map(name).collect())
    }

    /// Calls of `write`, `writev` and the like by all threads. `send` is not counted.
    pub fn writes(&self) -> Result<u64> {
        number(
            &fs::read_to_string(format!("/proc/{}/io", self.id()))?,
            "syscw:",
        )
    }

    /// Waits until all threads sleep.
    pub fn settle(&self) -> Result<()> {
        let deadline = Instant::now() + TIMEOUT;
        while self.is_running()? {
            ensure!(Instant::now() < deadline, "{} never sleeps", self.name);
        }
        Ok(())
    }

    fn listens_on(&self, port: u16) -> Result<bool> {
        // Listeners come first, in state 0A, and the rest of the table may be huge.
        let table = BufReader::new(fs::File::open("/proc/net/tcp")?).lines();
        let rows = table.skip(1).map_while(Result::ok);
        let mut listeners = rows.take_while(|row| row.contains(" 0A "));
        let listener = listeners.find(|row| row.contains(&format!(":{port:04X} ")));
        let Some(inode) = listener
            .as_ref()
            .and_then(|row| row.split_whitespace().nth(9))
        else {
            return Ok(false);
        };
        let socket = PathBuf::from(format!("socket:[{inode}]"));
        Ok(self.open_files()?.contains(&socket))
    }

    fn is_running(&self) -> Result<bool> {
        let statuses = self.thread_statuses()?;
        Ok(statuses
            .iter()
            .any(|status| field(status, "State:") == Some("R")))
    }

    fn thread_statuses(&self) -> io::Result<Vec<String>> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.id()))?;
        // A thread may end between the listing and the reading.
        let status = |task: io::Result<fs::DirEntry>| {
            fs::read_to_string(task.ok()?.path().join("status")).ok()
        };
        Ok(tasks.filter_map(status).collect())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if the child is already gone.
        _ = self.successor.map(|pid| sys::signal(pid, libc::SIGKILL));
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn value_of<T: FromStr>(key: &str, word: &str) -> Option<T> {
    word.strip_prefix(key)?.strip_prefix('=')?.parse().ok()
}

fn field<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
    rest.split_whitespace().next()
}

fn number(text: &str, label: &str) -> Result<u64> {
    let value = field(text, label).with_context(|| format!("/proc has no {label}"))?;
    Ok(value.parse()?)
}
