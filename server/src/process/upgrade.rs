//! How one process passes its listening sockets to the next.
//!
//! The old process starts the program with the sockets open, and describes them in a variable:
//! `PID,CHANNEL,FD=BOUND_BY=NAME,…`. The new process writes to the channel that it is ready, or why
//! it has failed. Every release must keep this format, since the two processes may be of different
//! releases.

use crate::error::Result;
use crate::listen::{BoundBy, Inherited};
use crate::sys::{self, UPGRADE_VARIABLE};
use rustix::process::{Pid, Signal, kill_process};
use socket2::Socket;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::PathBuf;
use std::process::{self, Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

const READY: &str = "\0";
const FROM_SYSTEMD: &str = "systemd";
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
    channel: UnixStream,
    /// Disconnects when the attempt is over.
    attempt: mpsc::Receiver<()>,
}

/// A new process that serves. Dropping this shuts the process down.
pub(crate) struct Successor(Option<Child>);

/// The part of an upgrade that blocks.
pub(crate) struct Attempt {
    program: Program,
    sockets: Vec<(Arc<Socket>, String, BoundBy)>,
    timeout: Option<Duration>,
    ours: UnixStream,
    theirs: Arc<Socket>,
    under_way: mpsc::Sender<()>,
}

impl Upgrade {
    pub(crate) fn prepare(
        program: Program,
        sockets: Vec<(Arc<Socket>, String, BoundBy)>,
        timeout: Option<Duration>,
    ) -> io::Result<(Self, Attempt)> {
        let (ours, theirs) = UnixStream::pair()?;
        let (under_way, attempt) = mpsc::channel();
        Ok((
            Self {
                channel: ours.try_clone()?,
                attempt,
            },
            Attempt {
                program,
                sockets,
                timeout,
                ours,
                theirs: Arc::new(theirs.into()),
                under_way,
            },
        ))
    }

    /// Cancels the upgrade, without waiting for the new process to end.
    pub(crate) fn call_off(&self) {
        let _ = self.channel.shutdown(Shutdown::Both);
    }
}

impl Drop for Upgrade {
    fn drop(&mut self) {
        self.call_off();
        let _ = self.attempt.recv_timeout(2 * TIME_TO_EXIT);
    }
}

impl Successor {
    /// Leaves the new process running, and returns its id.
    pub(crate) fn keep(mut self) -> u32 {
        self.0.take().expect("only this takes it").id()
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        self.0.iter().for_each(terminate);
    }
}

fn terminate(child: &Child) {
    let _ = kill_process(Pid::from_child(child), Signal::TERM);
}

impl Attempt {
    /// Starts the new process, and calls `report` once that serves or has failed. If the process
    /// ends without a message, `diagnose` is asked for the cause.
    pub(crate) fn run(
        self,
        diagnose: impl FnOnce() -> Option<String>,
        report: impl FnOnce(Result<Successor>),
    ) {
        let _until_reported = self.under_way.clone();
        report(self.start(diagnose));
    }

    fn start(self, diagnose: impl FnOnce() -> Option<String>) -> Result<Successor> {
        let path = &self.program.path;
        let mut child = self
            .command()
            .spawn()
            .map_err(|error| format!("cannot start {path:?}: {error}"))?;
        drop((self.theirs, self.sockets));
        let mut message = String::new();
        let received = self.ours.set_read_timeout(self.timeout).and_then(|()| {
            (&self.ours)
                .take(LONGEST_MESSAGE)
                .read_to_string(&mut message)
        });
        if message.starts_with(READY) {
            return Ok(Successor(Some(child)));
        }
        let is_late = received.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        // A process that has timed out is killed without SIGTERM, since a graceful shutdown would
        // make the shared listeners refuse clients.
        if message.is_empty() && !is_late {
            terminate(&child); // Either the child is exiting, or the upgrade was cancelled.
        }
        let deadline = Instant::now() + TIME_TO_EXIT;
        while !is_late && Instant::now() < deadline && child.try_wait()?.is_none() {
            thread::sleep(Duration::from_millis(5));
        }
        child.kill()?;
        let status = child.wait()?;
        Err(match Some(message)
            .filter(|message| !message.is_empty())
            .or_else(diagnose)
        {
            _ if is_late => {
                format!("{path:?} was not ready within timeouts.upgrade, and was killed")
            }
            Some(why) => format!("{path:?} failed: {why}"),
            None => format!("{path:?} ended before it was ready ({status})"),
        }
        .into())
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
        let sockets = self.sockets.iter().map(|(socket, ..)| socket);
        sys::pass_on(
            &mut command,
            sockets.chain([&self.theirs]).cloned().collect(),
        );
        command
    }
}

/// The process that this one upgrades.
#[derive(Clone)]
pub(crate) struct Predecessor(Arc<Mutex<Option<Socket>>>);

impl Predecessor {
    /// Finds the old process and takes its sockets. Only that process's own child finds it, and
    /// only once.
    pub(crate) fn find() -> Result<(Option<Self>, Vec<Inherited>)> {
        static FOUND: AtomicBool = AtomicBool::new(false);
        let description = env::var(UPGRADE_VARIABLE).unwrap_or_default();
        let mut parts = description.split(',');
        if parts.next() != Some(&parent_id().to_string()) || FOUND.swap(true, Ordering::Relaxed) {
            return Ok((None, Vec::new()));
        }
        let take = |fd: &str| -> Result<Socket> { Ok(sys::inherit(fd.parse()?)?.into()) };
        let channel = take(parts.next().unwrap_or_default())?;
        let sockets = parts.map(|part| match part.splitn(3, '=').collect::<Vec<_>>()[..] {
            [fd, FROM_SYSTEMD, name] => Ok(Inherited::new(take(fd)?, name, BoundBy::Systemd)?),
            [fd, _, name] => Ok(Inherited::new(take(fd)?, name, BoundBy::Predecessor)?),
            _ => Err(format!("{UPGRADE_VARIABLE} is malformed").into()),
        });
        Ok((
            Some(Self(Arc::new(Some(channel).into()))),
            sockets.collect::<Result<_>>()?,
        ))
    }

    /// Tells the old process that this one serves. Fails if the upgrade has been cancelled.
    pub(crate) fn notify_ready(self) -> io::Result<()> {
        self.tell(READY)
    }

    /// Sends a message to the old process and closes the channel, so only the first message counts.
    pub(crate) fn tell(&self, message: &str) -> io::Result<()> {
        let channel = self.0.lock().ok().and_then(|mut channel| channel.take());
        let channel = channel.ok_or(ErrorKind::NotConnected)?;
        channel.send_with_flags(message.as_bytes(), libc::MSG_NOSIGNAL)?;
        channel.shutdown(Shutdown::Write)
    }
}
