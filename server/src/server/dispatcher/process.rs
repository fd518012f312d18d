//! What only a server with a process to itself does: signals, systemd, and handing over.

use super::{Dispatcher, Stage};
use crate::error::Error;
use crate::listen::Inherited;
use crate::observe::log::{self, LogLayer};
use crate::process::signals::{Signal, Signals};
use crate::process::systemd::{activated_sockets, send_notice};
use crate::process::upgrade::{Predecessor, Program, Upgrade};
use crate::worker::Service;
use coreloop_loop::{Interest, Loop};
use sd_notify::NotifyState;
use std::{io, mem};
use tracing::{error, warn};

/// Listeners take the low tokens.
pub(super) const SIGNALS: u64 = 1 << 32;

pub(crate) struct Process {
    pub(super) log: Option<LogLayer>,
    pub(super) program: io::Result<Program>,
    pub(super) upgrade: Option<Upgrade>,
    /// systemd follows another process now, and must hear nothing more from this one.
    pub(super) has_successor: bool,
    signals: Signals,
    was_told_to_stop: bool,
    sockets: Vec<Inherited>,
    predecessor: Option<Predecessor>,
}

impl Process {
    pub(crate) fn take_over(
        log: Option<LogLayer>,
        predecessor: Option<Predecessor>,
        mut sockets: Vec<Inherited>,
    ) -> Result<Self, Error> {
        sockets.extend(activated_sockets().map_err(Error::cannot("use systemd's sockets"))?);
        let signals = Signals::catch().map_err(Error::cannot("catch signals"))?;
        Ok(Self {
            log,
            program: Program::this(),
            upgrade: None,
            has_successor: false,
            signals,
            was_told_to_stop: false,
            sockets,
            predecessor,
        })
    }

    pub(super) fn take_sockets(&mut self) -> Vec<Inherited> {
        mem::take(&mut self.sockets)
    }
}

impl<S: Service> Dispatcher<S> {
    pub(super) fn watch_signals(&self, lp: &mut Loop<Self>) -> Result<(), Error> {
        let watching = self
            .process
            .as_ref()
            .map(|process| lp.watch(&process.signals, SIGNALS, Interest::READ));
        watching
            .unwrap_or(Ok(()))
            .map_err(Error::cannot("wait for signals"))
    }

    pub(super) fn on_signals(&mut self, lp: &mut Loop<Self>) {
        let Some(process) = &mut self.process else {
            return;
        };
        let signals = process.signals.pending();
        let is_repeat = process.was_told_to_stop;
        process.was_told_to_stop |= signals.contains(&Signal::Stop);
        for signal in signals {
            match signal {
                Signal::Stop if is_repeat => self.stop_by(lp, lp.now()),
                Signal::Stop => self.drain(lp),
                Signal::Upgrade => self.upgrade(lp),
                Signal::Reopen => log::reopen_all(),
                Signal::Reload => {
                    log::reopen_all(); // Rotation must work even while the settings are broken.
                    self.reload();
                }
            }
        }
    }

    pub(super) fn announce_start(&mut self, lp: &mut Loop<Self>) {
        let Some(process) = &mut self.process else {
            return;
        };
        match process.predecessor.take().map(Predecessor::notify_ready) {
            None => self.notify(&[NotifyState::Ready]),
            Some(Ok(())) => {} // It tells systemd, which doesn't listen to this process yet.
            Some(Err(error)) => {
                error!(%error, "the process that started this upgrade has called it off");
                process.has_successor = true;
                self.bound.leave_files();
                return self.drain(lp);
            }
        }
        if let Some(period) = sd_notify::watchdog_enabled() {
            lp.every(period / 3, |this, _| {
                if this.crew.metrics.stuck().next().is_none() {
                    this.notify(&[NotifyState::Watchdog]);
                }
            });
        }
    }

    pub(super) fn announce_reload(&self) {
        if let (Stage::Serving, Ok(now)) = (&self.stage, NotifyState::monotonic_usec_now()) {
            self.notify(&[NotifyState::Reloading, now]);
        }
    }

    pub(super) fn announce_reloaded(&self) {
        if let Stage::Serving = self.stage {
            self.notify(&[NotifyState::Ready]);
        }
    }

    pub(super) fn announce_drain(&mut self) {
        if self.process.is_some() {
            log::begin_exit(self.timeouts.drain);
        }
        self.notify(&[NotifyState::Stopping]);
        let has_successor = self.process.as_ref().is_some_and(|process| {
            process.upgrade.iter().for_each(Upgrade::call_off);
            process.has_successor
        });
        match &self.admin {
            Some(admin) if has_successor => admin.retire(),
            Some(admin) => admin.set_unready(),
            None => {}
        }
        if !has_successor {
            self.bound.refuse_newcomers();
        }
    }

    /// Does nothing unless systemd has asked for notices.
    pub(super) fn notify(&self, states: &[NotifyState]) {
        if self
            .process
            .as_ref()
            .is_some_and(|process| !process.has_successor)
            && let Err(error) = send_notice(states)
        {
            warn!(%error, "cannot notify systemd");
        }
    }
}
