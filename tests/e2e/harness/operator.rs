//! What an operator does to a server: look at it, reload it and upgrade it.

use super::web::Response;
use super::{Client, Process, Signal, wait_for, wait_until};
use rustix::process::{Pid, WaitOptions, getpid, kill_process, set_child_subreaper, waitpid};
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::symlink;

/// Settings for an admin endpoint on a free port.
pub(crate) const ADMIN: &str = "[admin]\naddress = '127.0.0.1:0'\n";

const UPGRADED: &str = "the new process is serving";

/// One request, on a connection of its own.
#[track_caller]
pub(crate) fn fetch(address: SocketAddr, target: &str) -> Response {
    Client::connect(address).get(target, "")
}

/// The sum of the lines of `/metrics` that begin with `start`.
#[track_caller]
pub(crate) fn metric(admin: SocketAddr, start: &str) -> f64 {
    let page = fetch(admin, "/metrics");
    assert_eq!(page.status, 200);
    let lines = page.text().lines().filter(|line| line.starts_with(start));
    let values = lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap());
    values.reduce(|a, b| a + b).expect("no such metric")
}

impl Process {
    /// The whole lines of the log that have `part`.
    pub(crate) fn lines(&self, part: &str) -> Vec<String> {
        let log = self.log();
        let lines = log.split_inclusive('\n');
        let matching = lines.filter(|line| line.contains(part) && line.ends_with('\n'));
        matching.map(|line| line.trim_end().into()).collect()
    }

    /// A field of the latest start-up line.
    #[track_caller]
    pub(crate) fn announced(&self, name: &str) -> String {
        let line = self.lines(": serving ").pop().unwrap();
        let value = line.split_once(&format!(" {name}=")).unwrap().1;
        value.split(' ').next().unwrap().into()
    }

    pub(crate) fn admin(&self) -> SocketAddr {
        self.announced("admin").parse().unwrap()
    }

    pub(crate) fn write(&self, file: &str, text: &str) {
        fs::write(self.path(file), text).unwrap();
    }

    pub(crate) fn remove(&self, file: &str) {
        fs::remove_file(self.path(file)).unwrap();
    }

    /// Points the link of [`Program::linked`](super::Program::linked) elsewhere.
    pub(crate) fn deploy(&self, program: &str) {
        symlink(program, self.path("next")).unwrap();
        fs::rename(self.path("next"), self.path("current")).unwrap();
    }

    /// Sends `signal`, and returns the next line of the log that has `part`.
    #[track_caller]
    pub(crate) fn signal_and_await(&self, signal: Signal, part: &str) -> String {
        // A successor then becomes this process's child, and keeps its id until it is waited for.
        set_child_subreaper(Some(getpid())).unwrap();
        let known = self.lines(part).len();
        self.signal(signal);
        wait_for(&format!("{part:?} in the log"), || {
            self.lines(part).into_iter().nth(known)
        })
    }

    #[track_caller]
    pub(crate) fn reload(&self, toml: &str) {
        self.write("server.toml", toml);
        self.signal_and_await(Signal::HUP, ": reloaded");
    }

    /// Reloads with settings that must be refused, and returns the logged error.
    #[track_caller]
    pub(crate) fn fail_to_reload(&self, toml: &str) -> String {
        self.write("server.toml", toml);
        self.signal_and_await(Signal::HUP, "cannot reload; nothing has changed")
    }

    /// Upgrades, so that `self` refers to the new process from now on. Returns the old process's
    /// id; that process may still be draining.
    #[track_caller]
    pub(crate) fn hand_over(&mut self) -> Pid {
        let earlier = self.lines(UPGRADED).len();
        self.signal_and_await(Signal::USR2, UPGRADED);
        self.follow_upgrade(earlier)
    }

    /// Like [`hand_over`](Self::hand_over), for an upgrade that has begun after this many `earlier` ones.
    #[track_caller]
    pub(crate) fn follow_upgrade(&mut self, earlier: usize) -> Pid {
        let line = wait_for("the upgrade", || {
            self.lines(UPGRADED).into_iter().nth(earlier)
        });
        let new = line.split_once("pid=").unwrap().1.parse().unwrap();
        self.await_log(&format!(": serving pid={new} "));
        std::mem::replace(&mut self.pid, Pid::from_raw(new).unwrap())
    }

    /// Upgrades, and expects the old process to exit with 0.
    #[track_caller]
    pub(crate) fn upgrade(&mut self) {
        let old = self.hand_over();
        assert_eq!(self.exit_code_of(old), Some(0));
    }

    /// Starts an upgrade that must fail, and returns the logged error.
    #[track_caller]
    pub(crate) fn fail_to_upgrade(&self) -> String {
        self.signal_and_await(Signal::USR2, "cannot upgrade")
    }

    /// Waits for the exit of the child, or of a successor whose parent has ended.
    #[track_caller]
    pub(crate) fn exit_code_of(&mut self, pid: Pid) -> Option<i32> {
        if pid == Pid::from_child(&self.child) {
            return wait_for("the exit", || self.child.try_wait().unwrap()).code();
        }
        let ended = || waitpid(Some(pid), WaitOptions::NOHANG).unwrap();
        wait_for("the exit", ended).1.exit_status()
    }

    /// The child and its descendants, as far as they are alive. They are found by their working
    /// directory, which no other process has.
    pub(crate) fn process_tree(&self) -> Vec<Pid> {
        let folder = self.path("").canonicalize().unwrap();
        let member = |entry: fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            (fs::read_link(entry.path().join("cwd")).ok()? == folder).then_some(pid)
        };
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(member)
            .collect()
    }

    #[track_caller]
    pub(crate) fn await_process_tree(&self, size: usize) {
        wait_until("processes to start or end", || {
            self.process_tree().len() == size
        });
    }

    pub(super) fn end_successors(&self) {
        let processes = self.process_tree();
        processes
            .iter()
            .for_each(|&pid| _ = kill_process(pid, Signal::KILL));
        processes
            .iter()
            .for_each(|&pid| _ = waitpid(Some(pid), WaitOptions::empty()));
    }
}
