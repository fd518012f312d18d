//! From serving to stopped.

use super::{Dispatcher, Stage};
use crate::error::Error;
use crate::listen::Accepts;
use crate::worker::{Mail, Service};
use coreloop_loop::{Loop, Time};
use std::time::Duration;
use tracing::{error, info};

/// How long workers get to end once the time to drain is over, and to drain after a failure.
const GRACE: Duration = Duration::from_secs(2);

impl<S: Service> Dispatcher<S> {
    pub(super) fn worker_exited(
        &mut self,
        lp: &mut Loop<Self>,
        worker: usize,
        result: Result<(), Error>,
    ) {
        self.running.retain(|&other| other != worker);
        if let Some(thread) = self.threads.get_mut(worker).and_then(Option::take) {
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
        if self.running.is_empty() {
            lp.stop();
        }
    }

    pub(super) fn drain(&mut self, lp: &mut Loop<Self>) {
        match self.stage {
            Stage::Starting { .. } => self.stop(lp),
            Stage::Serving => {
                self.stage = Stage::Draining;
                self.announce_drain();
                info!("shutting down");
                self.stop_accepting(lp);
                self.bound.close_listeners();
                self.running
                    .iter()
                    .for_each(|&worker| self.crew.mail(worker, Mail::Drain));
            }
            Stage::Draining | Stage::Stopping { .. } => return,
        }
        self.stop_by(lp, lp.now() + self.timeouts.drain.unwrap_or(Duration::MAX));
    }

    /// Sets an end to the drain, and after it to the wait for the workers.
    pub(super) fn stop_by(&mut self, lp: &mut Loop<Self>, deadline: Time) {
        lp.after(deadline, |dispatcher, lp| {
            dispatcher.stop(lp);
            lp.after(GRACE, Self::leave_behind);
        });
    }

    pub(super) fn stop(&mut self, lp: &mut Loop<Self>) {
        if matches!(self.stage, Stage::Stopping { .. }) {
            return;
        }
        let speaking = self.running.clone();
        speaking
            .iter()
            .for_each(|&worker| self.crew.mail(worker, Mail::StopPosting));
        self.stage = Stage::Stopping { speaking };
        // A worker that is stuck must not keep the others from ending.
        lp.after(GRACE / 4, |dispatcher, _| dispatcher.close_mailboxes());
    }

    pub(super) fn worker_hushed(&mut self, worker: usize) {
        if let Stage::Stopping { speaking } = &mut self.stage {
            speaking.retain(|&other| other != worker);
            if speaking.is_empty() {
                self.close_mailboxes();
            }
        }
    }

    pub(super) fn close_mailboxes(&self) {
        self.crew
            .workers
            .iter()
            .for_each(coreloop_loop::Handle::stop);
    }

    fn leave_behind(&mut self, lp: &mut Loop<Self>) {
        for &worker in &self.running {
            error!("{}", Error::Stuck { worker });
            self.failure.get_or_insert(Error::Stuck { worker });
        }
        lp.stop();
    }
}

impl<S: Service> Drop for Dispatcher<S> {
    /// However the dispatcher ends, no worker goes on without it.
    fn drop(&mut self) {
        self.close_mailboxes();
    }
}
