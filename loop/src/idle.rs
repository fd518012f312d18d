//! The idle list, as plain data: which entries may run, and which must.

use crate::time::{Time, When};
use crate::timer::{Queue, TimerId};
use std::time::Duration;

/// How an idle entry runs.
///
/// ```
/// # use coreloop_loop::*;
/// # use std::time::Duration;
/// # struct Count(u32);
/// # impl Handler for Count { type Event = u32; }
/// # let (mut lp, mut count) = (Loop::<Count>::with_mailbox(Mailbox::new(16, Clock::manual())?)?, Count(0));
/// let in_steps = Idle::times(3).pause(Duration::ZERO);
/// lp.idle(in_steps, |count, _| std::ops::ControlFlow::Continue(count.0 += 1));
/// for _ in 0..10 {
///     lp.turn(&mut count, Duration::ZERO)?;
/// }
/// assert_eq!(count.0, 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Idle {
    times: u64,
    pause: Duration,
    max_delay: Duration,
    pub(crate) first: When,
}

impl Idle {
    /// Runs until it is cancelled or its callback breaks.
    pub fn forever() -> Self {
        Self::times(u64::MAX)
    }

    /// Runs at most this many times.
    pub fn times(times: u64) -> Self {
        let pause = Duration::from_millis(10);
        Self {
            times,
            pause,
            max_delay: Duration::MAX,
            first: When::After(Duration::ZERO),
        }
    }

    /// The least gap from the end of one run to the next. The default, 10 ms, keeps idle work
    /// from spinning a core. Zero suits a job done in chunks.
    #[must_use]
    pub fn pause(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    /// Runs even on a saturated loop, once it has waited this long for an idle turn.
    #[must_use]
    pub fn max_delay(self, max_delay: Duration) -> Self {
        Self { max_delay, ..self }
    }

    /// Does not run before this.
    #[must_use]
    pub fn starting(self, first: impl Into<When>) -> Self {
        Self {
            first: first.into(),
            ..self
        }
    }
}

/// Names an idle entry. A loop never gives out the same id twice.
///
/// ```
/// # use coreloop_loop::*;
/// # use std::time::Duration;
/// # struct Count(u32);
/// # impl Handler for Count { type Event = u32; }
/// let mut lp = Loop::<Count>::new()?;
/// let id = lp.idle(Idle::forever(), |_, _| std::ops::ControlFlow::Continue(()));
/// assert!(lp.cancel_idle(id));
/// assert!(!lp.cancel_idle(id));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IdleId(TimerId);

/// An entry that is out of the list to be run.
pub(crate) struct Entry<T> {
    pub(crate) work: T,
    how: Idle,
    /// The entry's id in `overdue`.
    overdue_id: TimerId,
}

pub(crate) struct IdleList<T> {
    /// Entries, by the time from which they may run.
    ready: Queue<Entry<T>>,
    /// The ids of the entries in `ready`, by the time at which they must run.
    overdue: Queue<TimerId>,
}

impl<T> IdleList<T> {
    pub(crate) fn new() -> Self {
        Self {
            ready: Queue::new(),
            overdue: Queue::new(),
        }
    }

    pub(crate) fn add(&mut self, from: Time, how: Idle, work: T) -> IdleId {
        if how.times == 0 {
            return IdleId(TimerId::GONE);
        }
        let id = self.ready.insert(
            from,
            Entry {
                work,
                how,
                overdue_id: TimerId::GONE,
            },
        );
        self.limit_delay(id, from);
        IdleId(id)
    }

    pub(crate) fn remove(&mut self, IdleId(id): IdleId) -> bool {
        let id = self.ready.resolve(id);
        if let Some(entry) = self.ready.get_mut(id) {
            self.overdue.remove(self.overdue.resolve(entry.overdue_id));
        }
        self.ready.remove(id)
    }

    /// No entry may run before this time.
    #[inline]
    pub(crate) fn earliest(&self) -> Time {
        self.ready.earliest()
    }

    /// No entry has to run on a busy loop before this time.
    pub(crate) fn earliest_overdue(&self) -> Time {
        self.overdue.earliest()
    }

    /// Selects the entries to run in this turn, longest waiting first.
    pub(crate) fn collect(&mut self, now: Time, loop_is_idle: bool, steps: usize) {
        if loop_is_idle {
            self.ready.collect_due(now, steps);
        } else if self.overdue.earliest() <= now {
            self.overdue.collect_due(now, steps);
            while let Some((_, id)) = self.overdue.take_due() {
                self.ready.make_due(self.ready.resolve(id));
            }
        }
    }

    /// The next selected entry, which the caller must give back with [`finish`](Self::finish).
    pub(crate) fn take(&mut self) -> Option<(IdleId, Entry<T>)> {
        let (due, entry) = self.ready.take_due()?;
        self.overdue.remove(self.overdue.resolve(entry.overdue_id));
        Some((IdleId(due.id), entry))
    }

    /// Counts a run that ended at `now`.
    pub(crate) fn finish(&mut self, IdleId(id): IdleId, mut entry: Entry<T>, now: Time) {
        entry.how.times -= 1;
        if entry.how.times == 0 {
            self.ready.remove(id);
            return;
        }
        let from = now + entry.how.pause;
        self.ready.restore(id, from, entry);
        self.limit_delay(id, from);
    }

    /// Whether [`shrink`](Self::shrink) may have anything to do.
    #[inline]
    pub(crate) fn may_shrink(&self) -> bool {
        self.ready.may_shrink() || self.overdue.may_shrink()
    }

    /// The time by which to call [`shrink`](Self::shrink).
    pub(crate) fn shrink_due(&self, now: Time) -> Time {
        self.ready.shrink_due(now).min(self.overdue.shrink_due(now))
    }

    /// Frees some of the memory that a burst of entries has left unused, if that is due.
    pub(crate) fn shrink(&mut self, now: Time) {
        self.ready.shrink(now);
        self.overdue.shrink(now);
    }

    fn limit_delay(&mut self, id: TimerId, from: Time) {
        if let Some(entry) = self.ready.get_mut(id) {
            entry.overdue_id = self.overdue.insert(from + entry.how.max_delay, id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    struct Modelled {
        name: usize,
        from: u64,
        times: u64,
        pause: u64,
        max_delay: u64,
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn entries_run_as_from_a_plain_list(
            steps in prop::collection::vec((0..4, 0..4u64, 0..5u64, 0..20u64), 0..200),
        ) {
            let (mut list, mut model) = (IdleList::new(), Vec::<Modelled>::new());
            let (mut ids, mut now) = (Vec::new(), 0);
            for (step, times, pause, max_delay) in steps {
                if step == 0 {
                    let how = Idle::times(times).pause(Duration::from_nanos(pause));
                    let how = how.max_delay(Duration::from_nanos(max_delay));
                    model.push(Modelled { name: ids.len(), from: now, times, pause, max_delay });
                    ids.push(list.add(Time(now), how, ids.len()));
                } else if step == 1 && !ids.is_empty() {
                    let name = max_delay as usize % ids.len();
                    let live = model.extract_if(.., |entry| entry.name == name).count() == 1;
                    prop_assert_eq!(list.remove(ids[name]), live);
                } else {
                    now += pause;
                    let idle = times == 0;
                    let due = |entry: &Modelled| entry.from + if idle { 0 } else { entry.max_delay };
                    let mut expected: Vec<_> = model.extract_if(.., |entry| due(entry) <= now).collect();
                    expected.sort_by_key(due);
                    list.collect(Time(now), idle, usize::MAX);
                    for ran in expected {
                        let (id, entry) = list.take().unwrap();
                        prop_assert_eq!(entry.work, ran.name);
                        list.finish(id, entry, Time(now));
                        model.push(Modelled { from: now + ran.pause, times: ran.times - 1, ..ran });
                    }
                    prop_assert!(list.take().is_none());
                }
                model.retain(|entry| entry.times > 0);
                prop_assert!(model.iter().all(|entry| list.earliest() <= Time(entry.from)));
            }
        }
    }
}
