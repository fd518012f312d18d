//! How one process passes its listening sockets to the next.
//!
//! The old process starts the program with the sockets open, and describes them in a variable:
//! `PID,CHANNEL,FD=BOUND_BY=NAME,…`. The new process writes to the channel that it is ready, or why
//! it has failed. Every release must keep this format, since the two processes may be of different
//! releases. The same channel carries the records of an upgrade that keeps connections.

use super::successor::Successor;
use crate::error::Result;
use crate::listen::BoundBy;
use crate::sys::{self, PARENT_VARIABLE, UPGRADE_VARIABLE};
use rustix::process::{Pid, Signal, kill_process};
use socket2::Socket;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Child, Command};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

pub(super) const READY: &str = "\0";
pub(super) const FROM_SYSTEMD: &str = "systemd";
const TOO_LATE: &str = "was not ready within timeouts.upgrade, and was killed";
/// The most bytes that are read from the channel: more than any error message has.
const LONGEST_MESSAGE: u64 = 64 << 10;
/// How long a process that has failed gets to exit by itself.
const TIME_TO_EXIT: Duration = Duration::from_secs(3);

/// How this process was started.
#[derive(Clone)]
pub(crate) struct Program {
    path: PathBuf,
    directory: PathBuf,
}

impl Program {
    /// Finds the program by the path that it was started with, as that may be a link which a
    /// deployment moves.
    pub(crate) fn this() -> io::Result<Self> {
        let given = sys::exec_path().unwrap_or_default();
        let directory = env::current_dir()?;
        let is_descriptor = given.starts_with("/dev/fd") || given.starts_with("/proc");
        let path = Some(directory.join(given)).filter(|path| !is_descriptor && path.is_file());
        Ok(Self {
            path: path.map_or_else(env::current_exe, Ok)?,
            directory,
        })
    }
}

/// An upgrade under way. Dropping this cancels the upgrade, and waits until the new process has
/// ended. Otherwise that process would hold the sockets, or serve unknown to the supervisor.
pub(crate) struct Upgrade {
    /// Absent once the upgrade has succeeded.
    channel: Option<UnixStream>,
    /// Disconnects when the attempt is over.
    attempt: mpsc::Receiver<()>,
}

/// The part of an upgrade that blocks.
pub(crate) struct Attempt {
    program: Program,
    sockets: Vec<(Arc<Socket>, String, BoundBy)>,
    ours: UnixStream,
    theirs: Arc<Socket>,
    /// Leads to the process that stays as the parent of all later ones.
    parent: Option<Arc<Socket>>,
    under_way: mpsc::Sender<()>,
}

impl Upgrade {
    pub(crate) fn prepare(
        program: Program,
        sockets: Vec<(Arc<Socket>, String, BoundBy)>,
        parent: Option<Arc<Socket>>,
        timeout: Option<Duration>,
    ) -> io::Result<(Self, Attempt)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(timeout)?;
        ours.set_write_timeout(timeout)?;
        let (under_way, attempt) = mpsc::channel();
        Ok((
            Self {
                channel: Some(ours.try_clone()?),
                attempt,
            },
            Attempt {
                program,
                sockets,
                ours,
                theirs: Arc::new(theirs.into()),
                parent,
                under_way,
            },
        ))
    }

    /// Cancels the upgrade, without waiting for the new process to end.
    pub(crate) fn call_off(&self) {
        let _ = (self.channel.as_ref()).map(|channel| channel.shutdown(Shutdown::Both));
    }

    /// Leaves the channel open, for what the old process still sends.
    pub(crate) fn succeed(mut self) {
        self.channel = None;
    }
}

impl Drop for Upgrade {
    fn drop(&mut self) {
        self.call_off();
        let _ = self.attempt.recv_timeout(2 * TIME_TO_EXIT);
    }
}

impl Attempt {
    /// Starts the new process.
    pub(crate) fn spawn(self) -> Result<NewProcess> {
        let (child, path) = (self.command().spawn(), self.program.path);
        Ok(NewProcess {
            child: child.map_err(|error| format!("cannot start {path:?}: {error}"))?,
            path,
            channel: self.ours,
        })
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn channel(&self) -> &UnixStream {
        &self.ours
    }

    /// The upgrade counts as under way until the result is dropped.
    pub(crate) fn guard(&self) -> impl Send + use<> {
        self.under_way.clone()
    }

    fn command(&self) -> Command {
        let mut description = format!("{},{}", process::id(), self.theirs.as_raw_fd());
        for (socket, name, bound_by) in &self.sockets {
            let bound_by = if *bound_by == BoundBy::Systemd {
                FROM_SYSTEMD
            } else {
                ""
            };
            description += &format!(",{}={bound_by}={name}", socket.as_raw_fd());
        }
        let (mut command, mut args) = (Command::new(&self.program.path), env::args_os());
        command
            .arg0(args.next().unwrap_or_default())
            .args(args)
            .current_dir(&self.program.directory);
        command.env(UPGRADE_VARIABLE, description);
        for of_this_process in ["LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES", "WATCHDOG_PID"] {
            command.env_remove(of_this_process);
        }
        command.env_remove(PARENT_VARIABLE);
        if let Some(parent) = &self.parent {
            command.env(PARENT_VARIABLE, parent.as_raw_fd().to_string());
            // A signal to the parent's whole group would otherwise come twice.
            command.process_group(0);
        }
        let sockets = self.sockets.iter().map(|(socket, ..)| socket);
        sys::pass_on(
            &mut command,
            sockets
                .chain([&self.theirs])
                .chain(&self.parent)
                .cloned()
                .collect(),
        );
        command
    }
}

/// A new process that has yet to serve.
pub(crate) struct NewProcess {
    child: Child,
    path: PathBuf,
    channel: UnixStream,
}

impl NewProcess {
    /// Waits until the process serves or has failed. If it ends without a message, `diagnose` is
    /// asked for the cause.
    pub(crate) fn await_ready(
        mut self,
        diagnose: impl FnOnce() -> Option<String>,
    ) -> Result<Successor> {
        let mut message = String::new();
        let received = (&self.channel)
            .take(LONGEST_MESSAGE)
            .read_to_string(&mut message);
        if message.starts_with(READY) {
            return Ok(Successor::new(&self.child));
        }
        let is_late = received.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        // A process that has timed out is killed without SIGTERM, since a graceful shutdown would
        // make the shared listeners refuse clients.
        if message.is_empty() && !is_late {
            // Either the child is exiting, or the upgrade was cancelled.
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
        let deadline = Instant::now() + TIME_TO_EXIT;
        while !is_late && Instant::now() < deadline && self.child.try_wait()?.is_none() {
            thread::sleep(Duration::from_millis(5));
        }
        self.child.kill()?;
        let (status, path) = (self.child.wait()?, self.path);
        let why = Some(message).filter(|message| !message.is_empty());
        Err(match why.or_else(diagnose) {
            _ if is_late => format!("{path:?} {TOO_LATE}"),
            Some(why) => format!("{path:?} failed: {why}"),
            None => format!("{path:?} ended before it was ready ({status})"),
        }
        .into())
    }
}

/// # Handing connections over
#[cfg(feature = "upgrade")]
impl NewProcess {
    pub(super) fn channel(&self) -> &UnixStream {
        &self.channel
    }

    pub(super) fn into_successor(self) -> Successor {
        Successor::new(&self.child)
    }

    /// Kills and reaps the process, and says why the upgrade has failed. The process's own message
    /// says more than `cause`, which may be no more than a broken pipe.
    pub(super) fn kill(mut self, is_late: bool, cause: &str) -> String {
        let _ = self.child.kill(); // The process may have ended.
        let status = self
            .child
            .wait()
            .map_or_else(|error| error.to_string(), |status| status.to_string());
        let (mut message, path) = (String::new(), self.path);
        // What has been read stays in `message`, whichever error ends the reading.
        let _ = (self.channel.set_nonblocking(true)).and_then(|()| {
            (&self.channel)
                .take(LONGEST_MESSAGE)
                .read_to_string(&mut message)
        });
        match message.starts_with(|first: char| !first.is_control()) {
            _ if is_late => format!("{path:?} {TOO_LATE}"),
            true => format!("{path:?} failed: {message}"),
            false => format!("cannot hand over to {path:?} ({status}): {cause}"),
        }
    }
}
