//! Staying as the parent of all later processes, where the end of this one would end a container.
//!
//! Each later process inherits one end of a socket pair. When such a process is replaced, it writes
//! its successor's id there, so the parent always knows which process serves.

use super::successor::exit_code;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};
use socket2::{Domain, Socket, Type};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::{env, fs};

/// The kernel's fixed name for the PID namespace that it starts with.
const HOST_NAMESPACE: &str = "pid:[4026531836]";
/// A shell that runs a script waits for the server, and most often ends with it.
const SHELLS: [&str; 5] = ["sh", "ash", "bash", "dash", "zsh"];

/// Whether this process is a container's process 1, or was started by that, with at most shells in
/// between. systemd needs no parent, as it is told which process to follow.
pub(super) fn is_needed() -> bool {
    let is_on_host =
        || fs::read_link("/proc/self/ns/pid").is_ok_and(|name| name.as_os_str() == HOST_NAMESPACE);
    let is_under_init =
        || process::getppid() == Some(Pid::INIT) || descends_through_shells().is_some();
    process::getpid() == Pid::INIT
        || env::var_os("NOTIFY_SOCKET").is_none() && !is_on_host() && is_under_init()
}

/// `/proc` may belong to an outer namespace, so process 1 is found by the last of its ids.
fn descends_through_shells() -> Option<()> {
    let field = |pid: &str, name: &str| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let value = status.lines().find_map(|line| line.strip_prefix(name))?;
        value.split_whitespace().next_back().map(str::to_owned)
    };
    let mut ancestor = field("self", "PPid:")?;
    while field(&ancestor, "NSpid:")? != "1" {
        field(&ancestor, "Name:").filter(|name| SHELLS.contains(&name.as_str()))?;
        ancestor = field(&ancestor, "PPid:")?;
    }
    Some(())
}

/// Tells the parent which process serves from now on.
pub(super) fn announce(parent: &Socket, serving: Pid) {
    // If this fails, the parent has ended, and the container with it.
    let _ = parent.send_with_flags(&serving.as_raw_pid().to_be_bytes(), libc::MSG_NOSIGNAL);
}

pub(super) struct Parent {
    announcements: Socket,
    serving: Option<Pid>,
    /// Some later process still has the other end of `announcements`.
    has_descendants: bool,
}

impl Parent {
    /// Returns the parent, and the socket for the later processes.
    pub(super) fn new() -> io::Result<(Self, Arc<Socket>)> {
        let (announcements, theirs) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None)?;
        announcements.set_nonblocking(true)?;
        process::set_child_subreaper(Some(process::getpid()))?;
        let this = Self {
            announcements,
            serving: None,
            has_descendants: true,
        };
        Ok((this, theirs.into()))
    }

    /// Readable when another process serves, and when the last of them ends.
    pub(super) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.has_descendants.then(|| self.announcements.as_fd())
    }

    pub(super) fn signal(&mut self, signal: Signal) {
        if let Some(serving) = self.serving() {
            let _ = process::kill_process(serving, signal); // The process may just have ended.
        }
    }

    /// The status to exit with, once the serving process has failed or all processes have ended.
    pub(super) fn outcome(&mut self) -> Option<i32> {
        let serving = self.serving()?;
        let code = exit_code(serving);
        if self.serving() != Some(serving) {
            return self.outcome(); // That process had announced its successor before it ended.
        }
        match code {
            Some(0) | None if self.has_descendants => None,
            // The process's own parent has reaped it, which happens only after a success.
            None => process::test_kill_process(serving).is_err().then_some(0),
            code => code,
        }
    }

    /// Reaps the orphans that have ended, as process 1 must. Call this only when the program waits
    /// for no child of its own. The serving process is left for [`outcome`](Self::outcome).
    pub(super) fn reap_orphans(&mut self) {
        while let Some(ended) = crate::sys::ended_child().filter(|&pid| Some(pid) != self.serving())
        {
            if process::waitid(WaitId::Pid(ended), WaitIdOptions::EXITED).is_err() {
                break;
            }
        }
    }

    fn serving(&mut self) -> Option<Pid> {
        let mut pid = [0; 4];
        while self.has_descendants
            && let Ok(len) = (&self.announcements).read(&mut pid)
        {
            match len {
                0 => self.has_descendants = false,
                _ => self.serving = Pid::from_raw(i32::from_be_bytes(pid).max(0)),
            }
        }
        self.serving
    }
}
