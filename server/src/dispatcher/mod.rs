//! The dispatcher: it accepts for the workers, and takes the server from start to stop.

mod launch;

use crate::accept::{Accepted, Acceptor, Accepts, Listener, Placement, SocketFile};
use crate::error::Error;
use crate::log;
use crate::signals::{Signal, Signals};
use crate::worker::{Crew, Mail, Report, Service};
use coreloop_loop::{Handler, Interest, Loop, Ready, Time};
use std::mem;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;
use tracing::{error, info};

pub(crate) use launch::Launch;

/// Listeners take the low tokens.
const SIGNALS: u64 = 1 << 32;
/// How long workers get to end once the time to drain is over, and to drain after a failure.
const GRACE: Duration = Duration::from_secs(2);

enum Stage {
    Starting {
        /// Workers that have yet to build their service.
        missing: usize,
        /// With `reuseport`, each worker's listeners.
        listeners: Vec<Vec<Listener>>,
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
    crew: Arc<Crew<S>>,
    /// Those that have not exited.
    threads: Vec<Option<JoinHandle<()>>>,
    acceptor: Acceptor,
    placement: Placement,
    files: Vec<SocketFile>,
    signals: Option<Signals>,
    signalled: bool,
    /// The first thing that went wrong.
    failure: Option<Error>,
}

impl<S: Service> Dispatcher<S> {
    /// Returns when the server has stopped.
    fn run(mut self, mut lp: Loop<Self>) -> Result<(), Error> {
        let watching = self
            .signals
            .as_ref()
            .map_or(Ok(()), |signals| lp.watch(signals, SIGNALS, Interest::READ));
        let ran = watching.and_then(|()| lp.run(&mut self));
        self.failure
            .take()
            .map_or(ran.map_err(Error::cannot("wait for events")), Err)
    }

    fn worker_started(&mut self, lp: &mut Loop<Self>) {
        let Stage::Starting { missing, .. } = &mut self.stage else {
            return;
        };
        *missing -= 1;
        if *missing == 0
            && let Stage::Starting {
                listeners,
                announce,
                ..
            } = mem::replace(&mut self.stage, Stage::Serving)
        {
            let mut listeners = listeners.into_iter();
            for worker in 0..self.threads.len() {
                self.crew
                    .mail(worker, Mail::Serve(listeners.next().unwrap_or_default()));
            }
            self.resume_accepting(lp);
            announce();
        }
    }

    fn worker_exited(&mut self, lp: &mut Loop<Self>, worker: usize, result: Result<(), Error>) {
        if let Some(thread) = self.threads[worker].take() {
            let _ = thread.join(); // Its panics were caught, and came as `result`.
        }
        self.worker_hushed(worker);
        if let Err(failure) = result {
            error!("{failure}");
            self.failure.get_or_insert(failure);
            if !matches!(self.stage, Stage::Stopping { .. }) {
                self.drain(lp);
                self.stop_by(lp, lp.now() + GRACE);
            }
        }
        if self.threads.iter().all(Option::is_none) {
            lp.stop();
        }
    }

    fn drain(&mut self, lp: &mut Loop<Self>) {
        match self.stage {
            Stage::Starting { .. } => self.stop(lp),
            Stage::Serving => {
                info!("shutting down");
                self.stage = Stage::Draining;
                self.files.clear();
                self.stop_accepting(lp);
                (0..self.threads.len()).for_each(|worker| self.crew.mail(worker, Mail::Drain));
            }
            Stage::Draining | Stage::Stopping { .. } => return,
        }
        self.stop_by(
            lp,
            lp.now() + self.crew.config.timeouts.drain.unwrap_or(Duration::MAX),
        );
    }

    /// Sets an end to the drain, and after it to the wait for the workers.
    fn stop_by(&mut self, lp: &mut Loop<Self>, deadline: Time) {
        lp.after(deadline, |dispatcher, lp| {
            dispatcher.stop(lp);
            lp.after(GRACE, Self::leave_behind);
        });
    }

    fn stop(&mut self, lp: &mut Loop<Self>) {
        if matches!(self.stage, Stage::Stopping { .. }) {
            return;
        }
        let speaking: Vec<_> = (0..self.threads.len())
            .filter(|&worker| self.threads[worker].is_some())
            .collect();
        speaking
            .iter()
            .for_each(|&worker| self.crew.mail(worker, Mail::Hush));
        self.stage = Stage::Stopping { speaking };
        // A worker that is stuck must not keep the others from ending.
        lp.after(GRACE / 4, |dispatcher, _| dispatcher.close_mailboxes());
    }

    fn worker_hushed(&mut self, worker: usize) {
        if let Stage::Stopping { speaking } = &mut self.stage {
            speaking.retain(|&other| other != worker);
            if speaking.is_empty() {
                self.close_mailboxes();
            }
        }
    }

    fn close_mailboxes(&self) {
        self.crew
            .workers
            .iter()
            .for_each(coreloop_loop::Handle::stop);
    }

    fn leave_behind(&mut self, lp: &mut Loop<Self>) {
        for worker in (0..self.threads.len()).filter(|&worker| self.threads[worker].is_some()) {
            error!("{}", Error::Stuck { worker });
            self.failure.get_or_insert(Error::Stuck { worker });
        }
        lp.stop();
    }

    fn on_signal(&mut self, lp: &mut Loop<Self>, signal: Signal) {
        match signal {
            Signal::Reopen => log::reopen_all(),
            Signal::Stop if mem::replace(&mut self.signalled, true) => self.stop_by(lp, lp.now()),
            Signal::Stop => self.drain(lp),
        }
    }
}

impl<S: Service> Handler for Dispatcher<S> {
    type Event = Report;

    fn on_ready(&mut self, lp: &mut Loop<Self>, token: u64, _: Ready) {
        match &mut self.signals {
            Some(signals) if token == SIGNALS => signals
                .pending()
                .into_iter()
                .for_each(|signal| self.on_signal(lp, signal)),
            _ => self.accept_from(lp, token, Duration::ZERO),
        }
    }

    fn on_event(&mut self, lp: &mut Loop<Self>, report: Report) {
        match report {
            Report::Started => self.worker_started(lp),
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

impl<S: Service> Drop for Dispatcher<S> {
    /// However the dispatcher ends, no worker goes on without it.
    fn drop(&mut self) {
        self.close_mailboxes();
    }
}
