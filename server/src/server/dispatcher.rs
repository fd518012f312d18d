//! The dispatcher: it accepts for the workers, and takes the server from start to stop.

use super::admin::Admin;
use super::reload::Reloader;
use super::stalls::StallWatch;
use super::worker_set::WorkerSet;
use crate::error::{Error, Result};
use crate::listen::{Accepted, Acceptor, Accepts, ListenerSet, Placement};
use crate::observe::log;
use crate::process::control::Process;
#[cfg(feature = "upgrade")]
use crate::process::handover::old_process::OldServer;
use crate::process::signals::Signal;
use crate::process::successor::Successor;
use crate::shared::messages::{Command, DrainReason, Report};
use crate::sys::SchedBatchGuard;
use coreloop_config::{Dispatch, Priority, Timeouts};
use coreloop_loop::{Handler, Interest, Loop, Ready, Time};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use tracing::{error, info};

/// How long workers get to end once the time to drain is over, and to drain after a failure.
const GRACE: Duration = Duration::from_secs(2);

enum Stage {
    Starting {
        /// The workers that have yet to build their services.
        missing: usize,
        announce: Box<dyn FnOnce() + Send>,
    },
    Serving,
    Draining,
    Stopping,
}

/// What an event from epoll is about.
enum Token {
    Signals,
    Listener(usize),
}

impl From<Token> for u64 {
    fn from(token: Token) -> Self {
        match token {
            Token::Signals => 0,
            Token::Listener(index) => index as u64 + 1,
        }
    }
}

impl From<u64> for Token {
    fn from(bits: u64) -> Self {
        (bits as usize)
            .checked_sub(1)
            .map_or(Self::Signals, Self::Listener)
    }
}

pub(crate) struct Dispatcher {
    stage: Stage,
    workers: WorkerSet,
    listeners: ListenerSet,
    acceptor: Acceptor,
    placement: Placement,
    admin: Option<Admin>,
    reloader: Arc<Reloader>,
    stalls: StallWatch,
    /// Present if the server has the process to itself.
    process: Option<Process>,
    sched_batch: Option<SchedBatchGuard>,
}

impl Handler for Dispatcher {
    type Event = Report;

    fn on_ready(&mut self, lp: &mut Loop<Self>, token: u64, _: Ready) {
        match token.into() {
            Token::Signals => self.on_signals(lp),
            // The listener is level-triggered, so the next turn takes its next client.
            Token::Listener(index) => {
                if let Some(client) = self.acceptor.accept(lp, index) {
                    self.dispatch(client);
                }
            }
        }
    }

    fn on_event(&mut self, lp: &mut Loop<Self>, report: Report) {
        match report {
            Report::Started => self.on_worker_started(lp),
            Report::Active(worker) => self.stalls.watch(lp, worker),
            Report::FreedMemory => crate::sys::release_free_pages(),
            Report::Reload => {
                (self.process.iter_mut()).for_each(|process| process.pass_on(Signal::Reload));
                self.reload();
            }
            Report::SettingsChanged(priorities) => {
                self.stalls.set_timeout(lp, self.timeouts().stall);
                self.set_priorities(lp, priorities);
            }
            Report::ReloadEnded => self.if_serving(Process::announce_ready),
            Report::ResumeAccepting => self.acceptor.resume(lp),
            Report::Shutdown => self.drain(lp, DrainReason::Stop),
            Report::Drained => self.stop(lp),
            Report::StoppedPosting(worker) => self.workers.note_stopped_posting(worker),
            Report::Exited(worker, result) => self.on_worker_exited(lp, worker, result),
        }
    }
}

/// # Starting and serving
impl Dispatcher {
    /// `announce` runs once the server accepts clients.
    pub(super) fn new(
        workers: WorkerSet,
        listeners: ListenerSet,
        reloader: Arc<Reloader>,
        admin: Option<Admin>,
        process: Option<Process>,
        announce: Box<dyn FnOnce() + Send>,
    ) -> Self {
        let shared = workers.shared();
        Self {
            stage: Stage::Starting {
                missing: shared.workers(),
                announce,
            },
            acceptor: Acceptor::new(shared.limiter.clone()),
            placement: Placement::new(shared.config.dispatch, shared.workers()),
            stalls: StallWatch::new(shared.clone()),
            sched_batch: None,
            workers,
            listeners,
            admin,
            reloader,
            process,
        }
    }

    /// Starts each of `threads`, and returns when the server has stopped.
    pub(super) fn run(
        &mut self,
        lp: &mut Loop<Self>,
        threads: impl Iterator<Item = Result<JoinHandle<()>, Error>>,
    ) -> Result<(), Error> {
        if let Some(process) = &self.process {
            lp.watch(process.signal_fd(), Token::Signals.into(), Interest::READ)
                .map_err(Error::cannot("wait for signals"))?;
        }
        for thread in threads {
            self.workers.add_thread(thread?);
        }
        // This comes after the threads, which would inherit the scheduling policy.
        let listeners = self.workers.shared().config.listen.iter();
        self.set_priorities(lp, listeners.map(|listener| listener.priority).collect());
        let ran = lp.run(self).map_err(Error::cannot("wait for events"));
        self.take_failure().map_or(ran, Err)
    }

    /// Where the dispatcher shares a core with a worker, `SCHED_BATCH` keeps it from interrupting
    /// that worker for each client. A client of high priority is worth the interruption.
    fn set_priorities(&mut self, lp: &mut Loop<Self>, priorities: Vec<Priority>) {
        self.acceptor.set_priorities(lp, priorities);
        if self.acceptor.has_high() {
            self.sched_batch = None;
        } else if self.sched_batch.is_none() && self.workers.shared().env.is_real() {
            self.sched_batch = SchedBatchGuard::begin();
        }
    }

    pub(crate) fn take_failure(&mut self) -> Option<Error> {
        self.workers.take_failure()
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn shared(&self) -> &crate::shared::state::ServerShared {
        self.workers.shared()
    }

    pub(super) fn into_process(self) -> Option<Process> {
        self.process
    }

    pub(crate) fn is_serving(&self) -> bool {
        matches!(self.stage, Stage::Serving)
    }

    fn on_worker_started(&mut self, lp: &mut Loop<Self>) {
        let Stage::Starting { missing, .. } = &mut self.stage else {
            return;
        };
        *missing -= 1;
        if *missing == 0
            && let Stage::Starting { announce, .. } = mem::replace(&mut self.stage, Stage::Serving)
        {
            self.share_out_sockets(lp);
            announce();
            self.announce_start(lp);
        }
    }

    fn share_out_sockets(&mut self, lp: &mut Loop<Self>) {
        let shared = self.workers.shared();
        let (count, reuseport) = (
            shared.workers(),
            shared.config.dispatch == Dispatch::Reuseport,
        );
        (self.listeners).complete(if reuseport { count } else { 1 }, count);
        self.workers.command_all(|worker| {
            let own = reuseport.then(|| self.listeners.listeners(worker, count));
            let udp = self.listeners.datagrams(worker, count);
            Command::Serve(Box::new((own.unwrap_or_default(), udp)))
        });
        if !reuseport {
            self.acceptor.start(lp, self.listeners.listeners(0, 1));
        }
        if let Some(admin) = &self.admin {
            admin.serve(&self.listeners);
        }
    }

    fn announce_start(&mut self, lp: &mut Loop<Self>) {
        let Some(process) = &mut self.process else {
            return;
        };
        // Counted here too, since from now on this process is the one that is asked for metrics.
        if process.is_upgrading_another() {
            self.workers
                .shared()
                .status
                .metrics()
                .upgrades()
                .count(true);
        }
        if let Err(error) = process.announce_start() {
            error!(%error, "the process that started this upgrade has called it off");
            return self.drain(lp, DrainReason::Stop);
        }
        if let Some(period) = process.watchdog_period() {
            lp.every(period, |this, _| {
                let is_healthy = this
                    .workers
                    .shared()
                    .status
                    .metrics()
                    .stuck()
                    .next()
                    .is_none();
                if let Some(process) = this.process.as_ref().filter(|_| is_healthy) {
                    process.answer_watchdog();
                }
            });
        }
    }

    /// Gives a client to a worker.
    pub(crate) fn dispatch(&mut self, client: Accepted) {
        let shared = self.workers.shared();
        let load = |worker| shared.limiter.load(worker);
        let worker = self.placement.choose(client.peer.ip(), load);
        shared.limiter.assign(worker);
        match self.acceptor.is_high(client.listener) {
            true => self.workers.command_ahead(worker, Command::Adopt(client)),
            false => shared.command(worker, Command::Adopt(client)),
        }
    }

    fn timeouts(&self) -> Timeouts {
        self.workers.shared().status.config().timeouts
    }
}

/// # Signals, reloads and upgrades
impl Dispatcher {
    fn on_signals(&mut self, lp: &mut Loop<Self>) {
        let Some((signals, is_stopping)) = self.process.as_mut().map(Process::take_signals) else {
            return;
        };
        for signal in signals {
            match signal {
                Signal::Stop if is_stopping => self.stop_by(lp, lp.now()),
                Signal::Stop => self.drain(lp, DrainReason::Stop),
                Signal::Child => self.check_successor(lp),
                Signal::Upgrade if self.process.as_ref().is_some_and(Process::is_parent) => {}
                Signal::Upgrade => self.begin_upgrade(lp).unwrap_or_else(|error| {
                    self.workers
                        .shared()
                        .status
                        .metrics()
                        .upgrades()
                        .count(false);
                    error!(%error, "cannot upgrade");
                }),
                Signal::Reopen if self.workers.shared().usr1_claims.load(SeqCst) > 0 => {}
                Signal::Reopen => log::reopen_all(),
                Signal::Reload => {
                    log::reopen_all(); // Rotation must work even while the settings are broken.
                    self.reload();
                }
            }
        }
    }

    fn reload(&mut self) {
        // A test server has no file to read, and its test calls the reloader itself.
        let can_reload = matches!(self.stage, Stage::Serving | Stage::Starting { .. })
            && self.workers.shared().env.is_real();
        let Some(work) = can_reload.then(|| self.reloader.queue()).flatten() else {
            return;
        };
        self.if_serving(Process::announce_reload);
        if let Err(error) = self.spawn("reload", work) {
            self.reloader.cancel(error);
            self.if_serving(Process::announce_ready);
        }
    }

    fn begin_upgrade(&mut self, lp: &Loop<Self>) -> Result {
        let (timeout, is_serving) = (self.timeouts().upgrade, self.is_serving());
        let process = self.process.as_mut().filter(|_| is_serving);
        let process = process.ok_or("the server is starting or stopping")?;
        let attempt = process.begin_upgrade(&self.listeners, timeout)?;
        let (home, status) = (
            lp.handle().unlimited(),
            self.workers.shared().status.clone(),
        );
        #[cfg(feature = "upgrade")]
        let (server, routing) = (self.as_old_server(lp), self.workers.routing().clone());
        let started = self.spawn("upgrade", move || {
            // A program fails on its settings before it can say so, but they can be read here too.
            let bad_settings = || Some(status.config().reload().err()?.to_string());
            let _under_way = attempt.guard();
            #[cfg(feature = "upgrade")]
            let outcome =
                server
                    .upgrade(&routing, attempt, bad_settings)
                    .map(|(successor, remains)| {
                        let _ = home.post(|this, _| {
                            this.process
                                .as_mut()
                                .map_or((), |process| process.keep_remains(remains))
                        });
                        successor
                    });
            #[cfg(not(feature = "upgrade"))]
            let outcome = (attempt.spawn()).and_then(|new| new.await_ready(bad_settings));
            let _ = home.post_with(outcome, Self::end_upgrade);
        });
        started.inspect_err(|_| self.process.iter_mut().for_each(Process::end_upgrade))?;
        info!("upgrading");
        self.if_serving(Process::announce_reload);
        Ok(())
    }

    #[cfg(feature = "upgrade")]
    fn as_old_server(&self, lp: &Loop<Self>) -> OldServer {
        let home = lp.handle().unlimited();
        let suspend = move || {
            let (done, is_done) = std::sync::mpsc::channel();
            let _ = home.post(move |this, lp| {
                this.acceptor.suspend(lp);
                let _ = done.send(());
            });
            // A dispatcher that has stopped accepts nobody either.
            let _ = is_done.recv();
        };
        OldServer {
            shared: self.workers.shared().clone(),
            workers: self.workers.mailboxes().clone(),
            suspend_accepting: Box::new(suspend),
        }
    }

    fn end_upgrade(&mut self, lp: &mut Loop<Self>, outcome: Result<Successor>) {
        let is_serving = self.is_serving();
        let Some(process) = &mut self.process else {
            return;
        };
        if outcome.is_err() || !is_serving {
            process.end_upgrade();
        }
        self.workers
            .shared()
            .status
            .metrics()
            .upgrades()
            .count(outcome.is_ok() && is_serving);
        match outcome {
            _ if !is_serving => {}
            Ok(successor) => {
                process.hand_over(successor);
                self.drain(lp, DrainReason::Upgrade);
                self.check_successor(lp);
            }
            Err(error) => {
                error!(%error, "cannot upgrade; this process goes on serving");
                process.announce_ready();
                self.acceptor.end_suspension(lp);
            }
        }
    }

    fn check_successor(&mut self, lp: &mut Loop<Self>) {
        if matches!(self.stage, Stage::Draining)
            && self
                .process
                .as_mut()
                .is_some_and(Process::has_successor_failed)
        {
            error!(
                "the new process has failed; stopping at once, so that the supervisor hears of it"
            );
            self.stop_by(lp, lp.now());
        }
    }

    fn if_serving(&self, announce: fn(&Process)) {
        self.process
            .iter()
            .filter(|_| self.is_serving())
            .for_each(announce);
    }

    /// Starts a thread for work that may block, as the dispatcher must not.
    fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let thread = thread::Builder::new().name(name.into());
        let started = SchedBatchGuard::suspend(&mut self.sched_batch, || thread.spawn(work));
        started.map(drop).map_err(Error::cannot("start a thread"))
    }
}

/// # Shutting down
impl Dispatcher {
    pub(crate) fn drain(&mut self, lp: &mut Loop<Self>, why: DrainReason) {
        self.workers.shared().status.set_draining();
        match self.stage {
            Stage::Starting { .. } => self.stop(lp),
            Stage::Serving => {
                self.stage = Stage::Draining;
                self.close_listeners(lp);
                self.workers.command_all(|_| Command::Drain(why));
            }
            Stage::Draining | Stage::Stopping => return,
        }
        self.stop_by(
            lp,
            lp.now() + self.timeouts().drain.unwrap_or(Duration::MAX),
        );
    }

    fn close_listeners(&mut self, lp: &mut Loop<Self>) {
        if let Some(process) = &self.process {
            log::begin_exit(self.timeouts().drain);
            process.announce_stop();
        }
        if self.process.as_ref().is_some_and(Process::is_replaced) {
            self.admin.iter().for_each(Admin::close);
            self.listeners.leave_files();
            info!(pid = std::process::id(), "shutting down the old process");
        } else {
            self.admin.iter().for_each(Admin::set_unready);
            self.listeners.refuse_new_clients();
            info!("shutting down");
        }
        for client in self.acceptor.stop(lp) {
            self.dispatch(client);
        }
        self.listeners.close_listeners();
    }

    /// Sets an end to the drain, and after that to the wait for the workers.
    fn stop_by(&mut self, lp: &mut Loop<Self>, deadline: Time) {
        lp.after(deadline, |this, lp| {
            this.stop(lp);
            lp.after(GRACE, |this, lp| {
                this.workers.leave_behind();
                lp.stop();
            });
        });
    }

    fn stop(&mut self, lp: &mut Loop<Self>) {
        if !matches!(
            mem::replace(&mut self.stage, Stage::Stopping),
            Stage::Stopping
        ) {
            self.workers.stop();
            // A worker that is stuck must not keep the others from ending.
            lp.after(GRACE / 4, |this, _| this.workers.close_mailboxes());
        }
    }

    fn on_worker_exited(&mut self, lp: &mut Loop<Self>, worker: usize, result: Result<(), Error>) {
        let has_failed = result.is_err();
        self.stalls.forget(worker);
        self.workers.note_exit(worker, result);
        if has_failed && !matches!(self.stage, Stage::Stopping) {
            self.drain(lp, DrainReason::Stop);
            self.stop_by(lp, lp.now() + GRACE);
        }
        if self.workers.have_exited() {
            lp.stop();
        }
    }
}

impl Accepts for Dispatcher {
    fn listener_token(index: usize) -> u64 {
        Token::Listener(index).into()
    }

    fn acceptor(&mut self) -> &mut Acceptor {
        &mut self.acceptor
    }
}

impl AsMut<StallWatch> for Dispatcher {
    fn as_mut(&mut self) -> &mut StallWatch {
        &mut self.stalls
    }
}
