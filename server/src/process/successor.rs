//! The old process's view of the one that has taken its place, which is its child.

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use std::process::Child;

/// A new process that serves. Dropping this shuts the process down, unless it is [kept](Self::keep).
pub(crate) struct Successor {
    pid: Pid,
    is_kept: bool,
    is_reaped: bool,
}

impl Successor {
    pub(super) fn new(child: &Child) -> Self {
        Self {
            pid: Pid::from_child(child),
            is_kept: false,
            is_reaped: false,
        }
    }

    /// Leaves the new process running, and returns its id.
    pub(super) fn keep(&mut self) -> Pid {
        self.is_kept = true;
        self.pid
    }

    pub(super) fn signal(&self, signal: Signal) {
        if !self.is_reaped {
            let _ = kill_process(self.pid, signal); // A process that has ended needs no signal.
        }
    }

    /// Whether the process has ended with a failure. Such a process is not reaped, so that the
    /// supervisor inherits it, and learns its status, when this process exits.
    pub(super) fn has_failed(&mut self) -> bool {
        let code = exit_code(self.pid).filter(|_| !self.is_reaped);
        if code == Some(0) {
            self.is_reaped = waitid(WaitId::Pid(self.pid), WaitIdOptions::EXITED).is_ok();
        }
        code.is_some_and(|code| code != 0)
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        if !self.is_kept {
            self.signal(Signal::TERM);
        }
    }
}

/// The status of a child that has ended, as a shell would give it. The child is not reaped.
pub(super) fn exit_code(child: Pid) -> Option<i32> {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let status = waitid(WaitId::Pid(child), options).ok()??;
    (status.exit_status()).or(status.terminating_signal().map(|signal| 128 + signal))
}
