//! The dispatcher: it accepts for the workers, and takes the server from start to stop.

mod launch;
mod process;
mod reload;
mod shutdown;
mod stalls;
mod upgrade;

use crate::error::Error;
use crate::listen::{Accepted, Acceptor, Accepts, ListenerSet, Placement};
use crate::server::admin::Admin;
use crate::sys::SchedBatchGuard;
use crate::worker::{Mail, Report, ServerShared, Service};
use coreloop_config::{Dispatch, Timeouts};
use coreloop_loop::{Handler, Loop, Ready};
use std::mem;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

pub(crate) use launch::Launch;
pub(crate) use process::Process;
pub(crate) use reload::Reloader;

enum Stage {
    Starting {
        /// Workers that have yet to build their service.
        missing: usize,
        announce: Box<dyn FnOnce() + Send>,
    },
    Serving,
    Draining,
    Stopping {
        /// Workers that may still post to others.
        speaking: Vec<usize>,
    },
}

pub(crate) struct Dispatcher<S: Service> {
    stage: Stage,
    crew: Arc<ServerShared<S>>,
    /// As last reloaded.
    timeouts: Timeouts,
    /// The workers that have not exited.
    running: Vec<usize>,
    threads: Vec<Option<JoinHandle<()>>>,
    bound: ListenerSet,
    acceptor: Acceptor,
    placement: Placement,
    admin: Option<Admin>,
    reloader: Arc<Reloader<S>>,
    stalls: stalls::Stalls,
    /// Present if the server has the process to itself.
    process: Option<Process>,
    courtesy: Option<SchedBatchGuard>,
    /// The first thing that went wrong.
    failure: Option<Error>,
}

impl<S: Service> Dispatcher<S> {
    fn worker_started(&mut self, lp: &mut Loop<Self>) {
        let Stage::Starting { missing, .. } = &mut self.stage else {
            return;
        };
        *missing -= 1;
        if *missing == 0
            && let Stage::Starting { announce, .. } = mem::replace(&mut self.stage, Stage::Serving)
        {
            self.serve(lp);
            announce();
            self.announce_start(lp);
        }
    }

    fn serve(&mut self, lp: &mut Loop<Self>) {
        let (count, reuseport) = (
            self.crew.workers.len(),
            self.crew.config.dispatch == Dispatch::Reuseport,
        );
        self.bound
            .complete(if reuseport { count } else { 1 }, count);
        for worker in 0..count {
            let listeners = if reuseport {
                self.bound.listeners(worker, count)
            } else {
                Vec::new()
            };
            self.crew.mail(
                worker,
                Mail::Serve(listeners, self.bound.datagrams(worker, count)),
            );
        }
        if !reuseport {
            self.acceptor = Acceptor::new(self.bound.listeners(0, 1), self.crew.seats.clone());
            self.resume_accepting(lp);
        }
        if let Some(admin) = &self.admin {
            admin.serve(self.bound.admin_listeners());
        }
    }

    /// Starts a thread for work that may block, as the dispatcher must not.
    fn delegate(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let thread = std::thread::Builder::new().name(name.into());
        let started = SchedBatchGuard::suspend(&mut self.courtesy, || thread.spawn(work));
        started.map(drop).map_err(Error::cannot("start a thread"))
    }
}

#[cfg(feature = "testing")]
impl<S: Service> Dispatcher<S> {
    pub(crate) fn is_serving(&self) -> bool {
        matches!(self.stage, Stage::Serving)
    }

    /// Once its loop has stopped.
    pub(crate) fn take_failure(&mut self) -> Option<Error> {
        self.failure.take()
    }
}

impl<S: Service> Handler for Dispatcher<S> {
    type Event = Report;

    fn on_ready(&mut self, lp: &mut Loop<Self>, token: u64, _: Ready) {
        match token {
            process::SIGNALS => self.on_signals(lp),
            _ => self.accept_from(lp, token, Duration::ZERO),
        }
    }

    fn on_event(&mut self, lp: &mut Loop<Self>, report: Report) {
        match report {
            Report::Started => self.worker_started(lp),
            Report::Active(worker) => self.watch_worker(lp, worker),
            Report::Reload => self.reload(),
            Report::Room => self.resume_accepting(lp),
            Report::Shutdown => self.drain(lp),
            Report::Drained => self.stop(lp),
            Report::Hushed(worker) => self.worker_hushed(worker),
            Report::Exited(worker, result) => self.worker_exited(lp, worker, result),
        }
    }
}

impl<S: Service> Accepts for Dispatcher<S> {
    fn acceptor(&mut self) -> &mut Acceptor {
        &mut self.acceptor
    }

    fn on_accept(&mut self, _: &mut Loop<Self>, accepted: Accepted) {
        let seats = &self.crew.seats;
        let worker = self
            .placement
            .choose(accepted.peer.ip(), |worker| seats.load(worker));
        seats.assign(worker);
        self.crew.mail(worker, Mail::Adopt(accepted));
    }
}
