//! Handing hot connections from an overloaded worker to one that rests.
//!
//! Each worker decides for itself, as its turns end, from the busy time that all of them publish.
//! So this needs no timer, and connections are timed only while the load is uneven.

use super::moving::{Carrier, Departure, carry};
use super::{Host, Service};
use crate::conn::{ConnId, Pause};
use crate::observe::metrics::WorkerStats;
use coreloop_loop::{Loop, Time};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fmt, mem};

const WINDOW: Duration = Duration::from_millis(100);
/// A worker sheds load when it is busy for this share of the time, and another by this much less.
const OVERLOADED: f64 = 0.7;
const UNEVEN: f64 = 0.3;
/// A connection that has arrived stays for this long.
const SETTLING: Duration = Duration::from_secs(10);
const MOVES_PER_WINDOW: usize = 1024;

/// Whether a [`Service`]'s connections are moved to even out the load.
///
/// ```
/// # use coreloop::{Conn, Input, Rebalance, Result, Service};
/// # struct Echo;
/// impl Service for Echo {
///     const REBALANCE: Rebalance<Self> = Rebalance::ON;
///     // …
/// #   type Session = ();
/// #   type Event = ();
/// #   fn on_open(&mut self, _: &mut Conn<Self>) -> Result { Ok(()) }
/// #   fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> Result { Ok(()) }
/// }
/// ```
///
/// A connection gets a new id when it moves, so a service that keeps ids must follow them in
/// [`on_leave`](Service::on_leave) and [`on_arrive`](Service::on_arrive). None is moved while it is
/// paused or linked, or has a timer or a deferred reply; nor is an outbound one, nor any in a shutdown.
pub struct Rebalance<S: Service>(Option<Carrier<S>>);

impl<S: Service> Rebalance<S> {
    /// Connections stay where they are. This costs nothing.
    pub const OFF: Self = Self(None);

    #[inline(always)]
    pub(super) const fn is_on(&self) -> bool {
        self.0.is_some()
    }
}

impl<S: Service<Session: Send>> Rebalance<S> {
    /// A worker that is over 70% busy hands connections to one that is 30 points less so.
    pub const ON: Self = Self(Some(carry));
}

impl<S: Service> fmt::Debug for Rebalance<S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.is_on() { "ON" } else { "OFF" })
    }
}

#[derive(Default)]
pub(super) struct Balance {
    window_began: Time,
    /// Each worker's busy time at that moment.
    readings: Vec<u64>,
    /// Present while connections are being timed.
    pub(super) stopwatch: Option<Stopwatch>,
    arrivals: FxHashMap<ConnId, Time>,
}

#[derive(Default)]
pub(super) struct Stopwatch {
    running: Option<(ConnId, Time)>,
    costs: FxHashMap<ConnId, Duration>,
}

impl Stopwatch {
    /// The time from now on is that of `subject`.
    pub(super) fn switch(&mut self, subject: Option<ConnId>, now: Time) {
        if let Some((last, since)) = mem::replace(&mut self.running, subject.map(|id| (id, now))) {
            *self.costs.entry(last).or_default() += now - since;
        }
    }
}

impl Balance {
    pub(super) fn note_arrival(&mut self, id: ConnId, now: Time) {
        self.arrivals.insert(id, now);
    }

    /// Begins the next window, and returns the share of the last one for which each worker was busy.
    fn loads(&mut self, workers: &[Arc<WorkerStats>], now: Time) -> Vec<f64> {
        let length = (now - mem::replace(&mut self.window_began, now)).as_nanos() as f64;
        self.readings.resize(workers.len(), 0);
        self.arrivals
            .retain(|_, &mut arrived| now - arrived < SETTLING);
        let load = |(vitals, busy): (&Arc<WorkerStats>, &mut u64)| {
            let before = mem::replace(busy, vitals.busy.get());
            // Busy time is published when a turn ends, which a long one may not have done.
            let is_in_long_turn = *busy == before && vitals.activity(vitals.beat()).is_some();
            if is_in_long_turn {
                1.0
            } else {
                ((*busy - before) as f64 / length).min(1.0)
            }
        };
        workers.iter().zip(&mut self.readings).map(load).collect()
    }
}

/// The connections to move, of those with these loads. Each move must leave the two workers clearly
/// closer than it found them, so one that is a worker's whole load stays, and none comes back.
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

impl<S: Service> Host<S> {
    /// Ends a turn.
    #[inline]
    pub(super) fn rebalance(&mut self, lp: &mut Loop<Self>) {
        let Some(carrier) = S::REBALANCE.0 else {
            return;
        };
        if let Some(stopwatch) = &mut self.core.balance.stopwatch {
            stopwatch.switch(None, lp.now() + self.last_turn);
        }
        if lp.now() - self.core.balance.window_began >= WINDOW {
            self.end_window(lp, carrier);
        }
    }

    #[cold]
    fn end_window(&mut self, lp: &mut Loop<Self>, carrier: Carrier<S>) {
        let (now, metrics) = (lp.now(), self.core.crew.metrics.clone());
        let length = now - self.core.balance.window_began;
        let loads = self.core.balance.loads(&metrics.vitals, now);
        let timed = self.core.balance.stopwatch.take();
        let own = loads[self.core.index];
        // One that has just been given connections doesn't show them in its load yet.
        let window = ((now - Time::default()).as_nanos() / WINDOW.as_nanos()) as u64;
        let takes_more =
            |&worker: &usize| metrics.vitals[worker].given_in.load(Relaxed) + 2 < window;
        let lightest = (0..loads.len())
            .filter(takes_more)
            .min_by(|&a, &b| loads[a].total_cmp(&loads[b]));
        let Some(to) = lightest.filter(|&to| {
            own >= OVERLOADED && own - loads[to] >= UNEVEN && !self.table.common.draining
        }) else {
            return;
        };
        self.core.balance.stopwatch = Some(Stopwatch::default());
        let Some(Stopwatch { costs, .. }) = timed else {
            return;
        };
        let movable = costs.into_iter().filter(|&(id, _)| self.may_move(lp, id));
        let chosen = choose(
            movable
                .map(|(id, cost)| (id, cost.div_duration_f64(length)))
                .collect(),
            own - loads[to],
        );
        if !chosen.is_empty() && metrics.vitals[to].given_in.swap(window, Relaxed) + 2 < window {
            for id in chosen {
                self.core.departures.insert(id, Departure { to, carrier });
                self.table.edit(id.index()).0.pause(Pause::Moving);
            }
        }
    }

    pub(super) fn may_move(&self, lp: &mut Loop<Self>, id: ConnId) -> bool {
        self.table.locate(id).is_ok_and(|index| {
            let conn = &self.table[index];
            let is_tied =
                conn.placed || conn.is_outbound() || conn.is_linked() || conn.pending() > 0;
            let is_held = conn.is_paused(Pause::Service) || conn.is_opening() || !conn.is_open();
            !(is_tied
                || is_held
                || self.table.common.draining
                || self.core.conn_timers.any(lp, index)
                || self.core.balance.arrivals.contains_key(&id))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moved(loads: &[f64], gap: f64) -> usize {
        let id = |n: u64| ConnId::from_token((1 << 40) + n).unwrap();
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
