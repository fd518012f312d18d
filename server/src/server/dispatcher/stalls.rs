//! Noticing a callback that doesn't return.
//!
//! A worker asks to be watched when it begins one. The dispatcher then looks at its beat four times
//! per `timeouts.stall`, until it finds it at rest. So a silent server wakes nobody.

use super::Dispatcher;
use crate::observe::log::Throttle;
use crate::worker::Service;
use coreloop_loop::Loop;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tracing::{field, info, warn};

/// Looks are counted instead of time, so that a process which was stopped reports nothing.
const LOOKS: u32 = 4;
/// Far longer than a store takes to reach another core.
const SECOND_LOOK: Duration = Duration::from_millis(1);

pub(super) struct Stalls {
    /// Workers that asked to be watched while `timeouts.stall` was off.
    unwatched: Vec<usize>,
    reports: Throttle,
}

impl Default for Stalls {
    fn default() -> Self {
        Self {
            unwatched: Vec::new(),
            reports: Throttle::new(10),
        }
    }
}

#[derive(Clone, Copy)]
struct Sighting {
    worker: usize,
    beat: u64,
    /// How many looks since have found the same.
    repeats: u32,
    is_reported: bool,
}

impl<S: Service> Dispatcher<S> {
    pub(super) fn watch_worker(&mut self, lp: &mut Loop<Self>, worker: usize) {
        let beat = self.crew.metrics.vitals[worker].beat();
        self.look_again(
            lp,
            Sighting {
                worker,
                beat,
                repeats: 0,
                is_reported: false,
            },
        );
    }

    /// After a reload.
    pub(super) fn watch_unwatched(&mut self, lp: &mut Loop<Self>) {
        mem::take(&mut self.stalls.unwatched)
            .into_iter()
            .for_each(|worker| self.watch_worker(lp, worker));
    }

    fn look_again(&mut self, lp: &mut Loop<Self>, last: Sighting) {
        match self.timeouts.stall {
            Some(limit) => {
                _ = lp.after((limit / LOOKS).max(SECOND_LOOK), move |this, lp| {
                    this.look(lp, last)
                })
            }
            None => {
                self.crew.metrics.vitals[last.worker]
                    .stuck
                    .store(false, Relaxed);
                self.stalls.unwatched.push(last.worker);
            }
        }
    }

    fn look(&mut self, lp: &mut Loop<Self>, mut last: Sighting) {
        let (worker, vitals) = (last.worker, &self.crew.metrics.vitals[last.worker]);
        if !self.running.contains(&worker) {
            // Its last callbacks ran outside of any turn, so its beat never came to rest.
            return vitals.stuck.store(false, Relaxed);
        }
        let beat = vitals.beat();
        if let Some((callback, conn)) = vitals.activity(beat).filter(|_| beat == last.beat) {
            last.repeats = last.repeats.saturating_add(1);
            if last.repeats == LOOKS {
                vitals.stuck.store(true, Relaxed);
                vitals.stalls.add(1);
                if let Some(suppressed) = self.stalls.reports.admit(lp.now()) {
                    warn!(
                        worker,
                        callback,
                        conn = conn.map(field::display),
                        suppressed,
                        "a callback has run for longer than timeouts.stall"
                    );
                    last.is_reported = true;
                }
            }
            return self.look_again(lp, last);
        }
        vitals.stuck.store(false, Relaxed);
        if last.is_reported {
            info!(worker, about = ?self.timeouts.stall.unwrap_or_default() / LOOKS * last.repeats, "the callback has returned");
        }
        if vitals.activity(beat).is_some() {
            return self.watch_worker(lp, worker);
        }
        // The worker uses no fence, so it may begin a callback and still see the flag set.
        vitals.watched.store(false, Relaxed);
        lp.after(SECOND_LOOK, move |this, lp| {
            let vitals = &this.crew.metrics.vitals[worker];
            if vitals.beat() != beat && !vitals.watched.swap(true, Relaxed) {
                this.watch_worker(lp, worker);
            }
        });
    }
}
