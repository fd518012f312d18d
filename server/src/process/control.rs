//! The server's charge of its process: signals, systemd's notices, and both sides of an upgrade.

use super::signals::{Signal, Signals};
use super::systemd::{activated_sockets, send_notice};
use super::upgrade::{Attempt, Predecessor, Program, Successor, Upgrade};
use crate::error::{Error, Result};
use crate::listen::{Inherited, ListenerSet};
use crate::observe::log::LogLayer;
use sd_notify::NotifyState;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;
use std::{io, mem};
use tracing::{info, warn};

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
        (signals, was_told)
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
            _ if std::process::id() == 1 => {
                Err("the end of process 1 would end the new one too".into())
            }
            Err(error) => Err(format!("the program cannot be found: {error}")),
            Ok(program) => Ok(program.clone()),
        };
        let (upgrade, attempt) = Upgrade::prepare(program?, listeners.exported_fds(), timeout)?;
        self.upgrade = Some(upgrade);
        Ok(attempt)
    }

    /// For when the attempt is over, whatever its outcome.
    pub(crate) fn end_upgrade(&mut self) {
        self.upgrade = None;
    }

    /// Lets the new process go on, and has systemd follow it.
    pub(crate) fn hand_over(&mut self, successor: Successor) {
        let pid = successor.keep();
        info!(pid, "the new process is serving");
        self.notify(&[NotifyState::MainPid(pid), NotifyState::Ready]);
        self.is_replaced = true;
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
