//! The server's charge of its process: signals, systemd's notices, and both sides of an upgrade.

#[cfg(feature = "upgrade")]
use super::handover::{new_process, old_process::Remains};
use super::parent::{self, Parent};
use super::predecessor::Predecessor;
use super::signals::{Signal, Signals};
use super::successor::Successor;
use super::systemd::{activated_sockets, send_notice};
use super::upgrade::{Attempt, Program, Upgrade};
use crate::error::{Error, Result};
use crate::listen::{Inherited, ListenerSet};
use crate::observe::log::{self, LogLayer};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sd_notify::NotifyState;
use socket2::Socket;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};
use tracing::{info, warn};

/// How often a process that has stopped looks whether it has forwarded its last message.
const LOOK_EVERY: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 10_000_000,
};

pub(crate) struct Process {
    log: Option<LogLayer>,
    program: io::Result<Program>,
    signals: Signals,
    was_told_to_stop: bool,
    sockets: Vec<Inherited>,
    predecessor: Option<Predecessor>,
    upgrade: Option<Upgrade>,
    /// Another process has the listeners. systemd follows that one, and must hear nothing from this.
    is_replaced: bool,
    successor: Option<Successor>,
    /// The signals that have come during the upgrade, which the new process may have missed.
    missed: Vec<Signal>,
    /// The end of this process would end a container.
    must_stay: bool,
    /// Present if this process stays as the parent of all later ones.
    parent: Option<Parent>,
    /// Leads to the process that stays as the parent, which may be this one.
    to_parent: Option<Arc<Socket>>,
    #[cfg(feature = "upgrade")]
    remains: Option<Remains>,
    /// The thread that publishes what the old process forwards.
    #[cfg(feature = "upgrade")]
    publishing: Option<std::thread::JoinHandle<()>>,
}

impl Process {
    pub(crate) fn take_over(
        log: Option<LogLayer>,
        predecessor: Option<Predecessor>,
        mut sockets: Vec<Inherited>,
    ) -> Result<Self, Error> {
        sockets.extend(activated_sockets().map_err(Error::cannot("use systemd's sockets"))?);
        Ok(Self {
            log,
            program: Program::this(),
            signals: Signals::catch().map_err(Error::cannot("catch signals"))?,
            was_told_to_stop: false,
            sockets,
            must_stay: predecessor.is_none() && parent::is_needed(),
            parent: None,
            to_parent: predecessor.as_ref().and_then(Predecessor::parent),
            successor: None,
            missed: Vec::new(),
            #[cfg(feature = "upgrade")]
            remains: None,
            #[cfg(feature = "upgrade")]
            publishing: None,
            predecessor,
            upgrade: None,
            is_replaced: false,
        })
    }

    /// The log that the server has installed.
    pub(crate) fn log(&self) -> Option<LogLayer> {
        self.log.clone()
    }

    /// The listening sockets that the process was started with.
    pub(crate) fn take_sockets(&mut self) -> Vec<Inherited> {
        mem::take(&mut self.sockets)
    }

    /// Readable when a signal has come.
    pub(crate) fn signal_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    /// The signals that have come, and whether the process had been told to stop before them.
    pub(crate) fn take_signals(&mut self) -> (Vec<Signal>, bool) {
        let (signals, was_told) = (self.signals.pending(), self.was_told_to_stop);
        self.was_told_to_stop |= signals.contains(&Signal::Stop);
        signals.iter().for_each(|&signal| self.pass_on(signal));
        #[cfg(feature = "upgrade")]
        if let Some(remains) = self
            .remains
            .as_ref()
            .filter(|_| signals.contains(&Signal::Stop))
        {
            remains.stop_relays(was_told);
        }
        (signals, was_told)
    }

    /// Lets a signal reach whichever process serves. A reload concerns that process in any case,
    /// and a stop or an upgrade if the supervisor knows no process but this one.
    pub(crate) fn pass_on(&mut self, signal: Signal) {
        let is_for_any = matches!(signal, Signal::Reload | Signal::Reopen);
        match (&self.successor, &mut self.parent) {
            _ if signal == Signal::Child => {}
            (Some(_), Some(parent)) => parent.signal(signal.number()),
            (Some(successor), None) if is_for_any => successor.signal(signal.number()),
            (None, _) if is_for_any && self.upgrade.is_some() && !self.missed.contains(&signal) => {
                self.missed.push(signal)
            }
            _ => {}
        }
    }

    /// Whether this process has been replaced, and passes all signals on.
    pub(crate) fn is_parent(&self) -> bool {
        self.successor.is_some() && self.parent.is_some()
    }

    /// Whether the process that has taken this one's place has failed. The supervisor hears of that
    /// only when this one exits.
    pub(crate) fn has_successor_failed(&mut self) -> bool {
        match (&mut self.successor, &mut self.parent) {
            (Some(_), Some(parent)) => parent.outcome().is_some_and(|code| code != 0),
            (Some(successor), None) => successor.has_failed(),
            (None, _) => false,
        }
    }

    pub(crate) fn is_replaced(&self) -> bool {
        self.is_replaced
    }

    /// Whether this is the new process of an upgrade, and has yet to say that it is ready.
    pub(crate) fn is_upgrading_another(&self) -> bool {
        self.predecessor.is_some()
    }

    /// Says that the server is ready. In an upgrade, the old process hears that and tells systemd,
    /// which doesn't listen to this one yet. An error means that the upgrade has been called off.
    pub(crate) fn announce_start(&mut self) -> io::Result<()> {
        match self.predecessor.take() {
            Some(old) => old.notify_ready().inspect_err(|_| self.is_replaced = true),
            None => {
                self.announce_ready();
                Ok(())
            }
        }
    }

    pub(crate) fn announce_ready(&self) {
        self.notify(&[NotifyState::Ready]);
    }

    pub(crate) fn announce_reload(&self) {
        if let Ok(now) = NotifyState::monotonic_usec_now() {
            self.notify(&[NotifyState::Reloading, now]);
        }
    }

    /// Also calls off an upgrade that is under way.
    pub(crate) fn announce_stop(&self) {
        self.notify(&[NotifyState::Stopping]);
        self.upgrade.iter().for_each(Upgrade::call_off);
    }

    /// How often to answer systemd's watchdog, if it has one.
    pub(crate) fn watchdog_period(&self) -> Option<Duration> {
        sd_notify::watchdog_enabled().map(|timeout| timeout / 3)
    }

    pub(crate) fn answer_watchdog(&self) {
        self.notify(&[NotifyState::Watchdog]);
    }

    /// Begins an upgrade, and returns the part of it that blocks.
    pub(crate) fn begin_upgrade(
        &mut self,
        listeners: &ListenerSet,
        timeout: Option<Duration>,
    ) -> Result<Attempt> {
        let program = match &self.program {
            _ if self.upgrade.is_some() => Err("an upgrade is under way".into()),
            Err(error) => Err(format!("the program cannot be found: {error}")),
            Ok(program) => Ok(program.clone()),
        };
        let program = program?;
        if self.must_stay {
            let (parent, to_parent) = Parent::new()?;
            (self.parent, self.to_parent) = (Some(parent), Some(to_parent));
        }
        let (sockets, parent) = (listeners.exported_fds(), self.to_parent.clone());
        let (upgrade, attempt) = Upgrade::prepare(program, sockets, parent, timeout)?;
        self.missed.clear();
        self.upgrade = Some(upgrade);
        Ok(attempt)
    }

    /// For when the attempt has failed, or has been called off.
    pub(crate) fn end_upgrade(&mut self) {
        self.upgrade = None;
    }

    /// Lets the new process go on, and has systemd follow it.
    pub(crate) fn hand_over(&mut self, mut successor: Successor) {
        self.upgrade.take().into_iter().for_each(Upgrade::succeed);
        let pid = successor.keep();
        if let Some(parent) = &self.to_parent {
            parent::announce(parent, pid);
        }
        // The parent waits until every other process has closed this socket.
        self.to_parent.take_if(|_| self.must_stay);
        let pid = pid.as_raw_pid() as u32;
        info!(pid, "the new process is serving");
        self.notify(&[NotifyState::MainPid(pid), NotifyState::Ready]);
        (self.is_replaced, self.successor) = (true, Some(successor));
        if let Err(error) = self.signals.watch_children() {
            warn!(%error, "cannot watch the new process");
        }
        for signal in mem::take(&mut self.missed) {
            self.pass_on(signal);
        }
    }

    /// For when the server has stopped. A process that has been replaced stays here for as long as
    /// later ones need it: for TLS, for forwarding messages, or as their parent. A parent exits if the
    /// serving process fails.
    pub(crate) fn linger(mut self) {
        let mut has_begun = false;
        while self.successor.is_some() {
            let has_failed = self.has_successor_failed();
            let outcome = self.parent.as_mut().map_or(Some(0), |parent| {
                parent.reap_orphans();
                parent.outcome()
            });
            if let Some(code @ 1..) = outcome {
                std::process::exit(code);
            }
            let (mut fds, is_forwarding) = self.duties();
            let is_forwarding = is_forwarding && !has_failed;
            let is_needed = !fds.is_empty() || outcome.is_none();
            if !(is_needed || is_forwarding) {
                return;
            } else if is_needed && !mem::replace(&mut has_begun, true) {
                log::cancel_exit();
                crate::sys::release_free_pages();
                let (keeps_tls, is_parent) = (!fds.is_empty(), outcome.is_none());
                info!(
                    pid = std::process::id(),
                    keeps_tls, is_parent, "the services have stopped, but this process stays"
                );
            }
            fds.push(self.signals.as_fd());
            fds.extend(self.parent.as_ref().and_then(Parent::fd));
            let mut fds = Vec::from_iter(
                fds.into_iter()
                    .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)),
            );
            let _ = poll(&mut fds, is_forwarding.then_some(&LOOK_EVERY)); // A signal may interrupt this.
            let (signals, _) = self.take_signals();
            if signals.contains(&Signal::Reload) || signals.contains(&Signal::Reopen) {
                log::reopen_all();
            }
        }
    }

    /// The descriptors that announce the end of each TLS relay, and whether messages are still being forwarded.
    fn duties(&self) -> (Vec<BorrowedFd<'_>>, bool) {
        #[cfg(feature = "upgrade")]
        if let Some(remains) = &self.remains {
            let may_publish = self
                .publishing
                .as_ref()
                .is_some_and(|thread| !thread.is_finished());
            let is_forwarding = may_publish || !remains.end_forwarding();
            return (remains.running_relays().collect(), is_forwarding);
        }
        (Vec::new(), false)
    }

    /// Has the workers take over the connections and the state that the old process offers.
    #[cfg(feature = "upgrade")]
    pub(crate) fn take_over_connections(
        &mut self,
        routing: &crate::worker::thread::Routing,
        workers: &mut crate::worker::thread::PreparedWorkers,
    ) -> Result<(), Error> {
        if let Some(predecessor) = &self.predecessor {
            self.publishing = new_process::take_over(predecessor, routing, workers)?;
        }
        Ok(())
    }

    #[cfg(feature = "upgrade")]
    pub(crate) fn keep_remains(&mut self, remains: Option<Remains>) {
        self.remains = remains;
    }

    /// Does nothing unless systemd has asked for notices.
    fn notify(&self, states: &[NotifyState]) {
        if !self.is_replaced
            && let Err(error) = send_notice(states)
        {
            warn!(%error, "cannot notify systemd");
        }
    }
}
