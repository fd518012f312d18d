//! Choosing connections to move from an overloaded worker to one that has time.
//!
//! Each worker decides for itself, as its turns end, from the busy time that all of them publish.
//! So this needs no timer, and connections are timed only while the load is uneven.

use crate::conn::ConnId;
use crate::observe::metrics::WorkerStats;
use coreloop_loop::{Clock, Time};
use rustc_hash::FxHashMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Loads are measured over this time.
const WINDOW: Duration = Duration::from_millis(100);
/// A worker gives connections away when it is busy for this share of the time, and another is
/// busy for `UNEVEN` less.
const OVERLOADED: f64 = 0.7;
const UNEVEN: f64 = 0.3;
/// A connection that has arrived stays for this long.
const MIN_STAY: Duration = Duration::from_secs(10);
const MOVES_PER_WINDOW: usize = 1024;

pub(super) struct Balancer {
    worker: usize,
    window_began: Time,
    /// Each worker's busy time when the window began.
    readings: Vec<u64>,
    /// Present while connections are being timed.
    stopwatch: Option<Stopwatch>,
    arrivals: FxHashMap<ConnId, Time>,
}

#[derive(Default)]
struct Stopwatch {
    running: Option<(ConnId, Time)>,
    costs: FxHashMap<ConnId, Duration>,
}

impl Balancer {
    pub(super) fn new(worker: usize) -> Self {
        Self {
            worker,
            window_began: Time::default(),
            readings: Vec::new(),
            stopwatch: None,
            arrivals: FxHashMap::default(),
        }
    }

    /// Counts the time from now on toward this connection, if connections are being timed.
    #[inline(always)]
    pub(super) fn charge(&mut self, conn: Option<ConnId>, clock: &Clock) {
        if self.stopwatch.is_some() {
            self.switch_stopwatch(conn, clock);
        }
    }

    #[cold]
    #[inline(never)]
    fn switch_stopwatch(&mut self, conn: Option<ConnId>, clock: &Clock) {
        if let Some(stopwatch) = &mut self.stopwatch {
            stopwatch.switch(conn, clock.now());
        }
    }

    pub(super) fn note_arrival(&mut self, id: ConnId, now: Time) {
        self.arrivals.insert(id, now);
    }

    #[inline]
    pub(super) fn is_window_over(&self, now: Time) -> bool {
        now - self.window_began >= WINDOW
    }

    /// Begins the next window. Returns the worker to move connections to, and those connections.
    #[cold]
    pub(super) fn end_window(
        &mut self,
        workers: &[Arc<WorkerStats>],
        now: Time,
        mut may_move: impl FnMut(ConnId) -> bool,
    ) -> Option<(usize, Vec<ConnId>)> {
        let length = now - mem::replace(&mut self.window_began, now);
        let (loads, timed) = (self.loads(workers, length), self.stopwatch.take());
        self.arrivals.retain(|_, &mut at| now - at < MIN_STAY);

        // A worker that has just been given connections doesn't show them in its load yet.
        let window = ((now - Time::default()).as_nanos() / WINDOW.as_nanos()) as u64;
        let is_settled = |last_given: u64| last_given + 2 < window;
        let to = (0..loads.len())
            .filter(|&worker| is_settled(workers[worker].last_given.load(Relaxed)))
            .min_by(|&a, &b| loads[a].total_cmp(&loads[b]))?;
        let gap = loads[self.worker] - loads[to];
        if loads[self.worker] < OVERLOADED || gap < UNEVEN {
            return None;
        }

        self.stopwatch = Some(Stopwatch::default());
        let candidates = (timed?.costs.into_iter())
            .filter(|&(id, _)| !self.arrivals.contains_key(&id) && may_move(id))
            .map(|(id, cost)| (id, cost.div_duration_f64(length)));
        let chosen = choose(candidates.collect(), gap);
        let is_first = || is_settled(workers[to].last_given.swap(window, Relaxed));
        (!chosen.is_empty() && is_first()).then_some((to, chosen))
    }

    /// The share of the last window for which each worker was busy.
    fn loads(&mut self, workers: &[Arc<WorkerStats>], length: Duration) -> Vec<f64> {
        self.readings.resize(workers.len(), 0);
        let load = |(stats, busy): (&Arc<WorkerStats>, &mut u64)| {
            let before = mem::replace(busy, stats.busy.get());
            // Busy time is published when a turn ends, which a long turn may not have done.
            match *busy == before && stats.activity(stats.heartbeat()).is_some() {
                true => 1.0,
                false => ((*busy - before) as f64 / length.as_nanos() as f64).min(1.0),
            }
        };
        workers.iter().zip(&mut self.readings).map(load).collect()
    }
}

impl Stopwatch {
    #[cold]
    fn switch(&mut self, conn: Option<ConnId>, now: Time) {
        if let Some((last, since)) = mem::replace(&mut self.running, conn.map(|id| (id, now))) {
            *self.costs.entry(last).or_default() += now - since;
        }
    }
}

/// Chooses among connections with these loads, for two workers whose loads differ by `gap`. Each
/// move must narrow the gap clearly. So a connection that is a worker's whole load stays, and none
/// is moved back.
fn choose(mut candidates: Vec<(ConnId, f64)>, mut gap: f64) -> Vec<ConnId> {
    candidates.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    let narrows = |&(_, load): &(ConnId, f64)| {
        let narrows = load < 0.7 * gap && gap > UNEVEN / 3.0;
        gap -= if narrows { 2.0 * load } else { 0.0 };
        narrows
    };
    let chosen: Vec<_> = candidates
        .into_iter()
        .filter(narrows)
        .take(MOVES_PER_WINDOW)
        .collect();
    // Light connections beside a heavy one that cannot move are not worth the trouble.
    let is_worth_it = chosen.iter().map(|&(_, load)| load).sum::<f64>() > 0.02;
    chosen
        .into_iter()
        .filter(|_| is_worth_it)
        .map(|(id, _)| id)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moved(loads: &[f64], gap: f64) -> usize {
        let id = |n: u64| ConnId::from_bits((1 << 40) + n).unwrap();
        choose((0..).map(id).zip(loads.iter().copied()).collect(), gap).len()
    }

    #[test]
    fn half_of_the_gap_moves_unless_that_would_only_move_the_trouble() {
        assert_eq!(moved(&[0.125; 8], 1.0), 4);
        assert_eq!(moved(&[0.5; 2], 1.0), 1);
        assert_eq!(moved(&[0.33; 3], 1.0), 1);
        assert_eq!(moved(&[0.5; 2], 0.5), 0);
        assert_eq!(moved(&[0.99, 0.001, 0.001], 1.0), 0);
    }
}
