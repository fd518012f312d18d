//! Noticing a callback that doesn't return.
//!
//! A worker asks to be watched when it begins a callback. The dispatcher then looks at its
//! heartbeat four times per `timeouts.stall`, until it finds the worker between turns. So a silent
//! server wakes no thread.

use crate::conn::ConnId;
use crate::observe::log::Throttle;
use crate::observe::metrics::WorkerStats;
use crate::shared::messages::Command;
use crate::shared::state::ServerShared;
use coreloop_loop::{Handler, Loop};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tracing::{field, info, warn};

/// Looks are counted instead of time, so that a process which was stopped reports nothing.
const LOOKS: u32 = 4;
/// Far longer than a store takes to reach another core.
const SECOND_LOOK: Duration = Duration::from_millis(1);

pub(crate) struct StallWatch {
    shared: Arc<ServerShared>,
    /// By worker. One that has exited is absent.
    workers: Vec<Option<Arc<WorkerStats>>>,
    timeout: Option<Duration>,
    /// The workers that asked to be watched while the timeout was off.
    unwatched: Vec<usize>,
    reports: Throttle,
}

/// What the last look at a worker found.
#[derive(Clone, Copy)]
struct Sample {
    worker: usize,
    heartbeat: u64,
    /// How many looks since have found the same heartbeat.
    repeats: u32,
    is_reported: bool,
}

impl StallWatch {
    pub(super) fn new(shared: Arc<ServerShared>) -> Self {
        let workers = shared.status.metrics().workers();
        Self {
            workers: workers.iter().cloned().map(Some).collect(),
            timeout: shared.config.timeouts.stall,
            unwatched: Vec::new(),
            reports: Throttle::new(10),
            shared,
        }
    }

    pub(super) fn set_timeout<H: Handler + AsMut<Self>>(
        &mut self,
        lp: &mut Loop<H>,
        timeout: Option<Duration>,
    ) {
        self.timeout = timeout;
        for worker in mem::take(&mut self.unwatched) {
            self.watch(lp, worker);
        }
    }

    /// For a worker that has exited. Its last callbacks ran outside of any turn, so its heartbeat
    /// would look stuck.
    pub(super) fn forget(&mut self, worker: usize) {
        if let Some(stats) = self.workers[worker].take() {
            stats.stuck.store(false, Relaxed);
        }
    }

    pub(super) fn watch<H: Handler + AsMut<Self>>(&mut self, lp: &mut Loop<H>, worker: usize) {
        if let Some(stats) = &self.workers[worker] {
            let sample = Sample {
                worker,
                heartbeat: stats.heartbeat(),
                repeats: 0,
                is_reported: false,
            };
            self.look_later(lp, sample);
        }
    }

    fn look_later<H: Handler + AsMut<Self>>(&mut self, lp: &mut Loop<H>, last: Sample) {
        if let Some(timeout) = self.timeout {
            let wait = (timeout / LOOKS).max(SECOND_LOOK);
            lp.after(wait, move |owner, lp| owner.as_mut().look(lp, last));
        } else if let Some(stats) = &self.workers[last.worker] {
            stats.stuck.store(false, Relaxed);
            self.unwatched.push(last.worker);
        }
    }

    fn look<H: Handler + AsMut<Self>>(&mut self, lp: &mut Loop<H>, mut last: Sample) {
        let Some(stats) = self.workers[last.worker].clone() else {
            return;
        };
        let (worker, heartbeat) = (last.worker, stats.heartbeat());
        let activity = stats.activity(heartbeat);
        if let Some((callback, conn)) = activity.filter(|_| heartbeat == last.heartbeat) {
            last.repeats = last.repeats.saturating_add(1);
            // Tokio's tasks have no heartbeat. Unless one of them blocks, this brings a turn, which has one.
            if last.repeats == 1 && stats.is_in_tokio(heartbeat) {
                self.shared.command(worker, Command::Turn);
            }
            if last.repeats == LOOKS {
                stats.stuck.store(true, Relaxed);
                stats.stalls.add(1);
                if let Some(suppressed) = self.reports.admit(lp.now()) {
                    let conn = ConnId::from_bits(conn).map(field::display);
                    warn!(
                        worker,
                        callback,
                        task = stats.task_name(heartbeat),
                        conn,
                        suppressed,
                        "a callback has run for longer than timeouts.stall"
                    );
                    last.is_reported = true;
                }
            }
            return self.look_later(lp, last);
        }
        stats.stuck.store(false, Relaxed);
        if last.is_reported {
            let about = self.timeout.unwrap_or_default() / LOOKS * last.repeats;
            info!(worker, ?about, "the callback has returned");
        }
        if activity.is_some() {
            return self.watch(lp, worker);
        }
        // The worker uses no fence, so it may begin a callback and still see the flag set.
        stats.watched.store(false, Relaxed);
        lp.after(SECOND_LOOK, move |owner, lp| {
            if stats.heartbeat() != heartbeat && !stats.watched.swap(true, Relaxed) {
                owner.as_mut().watch(lp, worker);
            }
        });
    }
}
