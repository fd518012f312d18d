//! The third phase: timers.

use super::{Handler, Loop};
use crate::sys::Task;
use crate::time::{Time, When};
use crate::timer::{Due, Interval, Queue, TimerId};
use rustc_hash::FxHashMap;

const TIMERS_PER_TURN: usize = 1024;

/// A timer's callback, which must remove its timer or restore it.
pub(super) type Callback<H> = Task<H, Loop<H>, Due>;

pub(super) struct Timers<H: Handler> {
    queue: Queue<Callback<H>>,
    /// For each timer set through a handle, its id in the queue.
    remote: FxHashMap<TimerId, TimerId>,
}

impl<H: Handler> Timers<H> {
    pub(super) fn new() -> Self {
        Self {
            queue: Queue::new(),
            remote: FxHashMap::default(),
        }
    }

    pub(super) fn earliest(&self) -> Time {
        self.queue.earliest()
    }

    /// Adds a timer that a handle has set, as yet without a deadline.
    pub(super) fn register(&mut self, remote: TimerId, callback: Callback<H>) {
        self.remote
            .insert(remote, self.queue.insert_unscheduled(callback));
    }

    /// Gives a registered timer its deadline, unless the timer has been reset or cancelled.
    pub(super) fn start(&mut self, remote: TimerId, deadline: Time) {
        self.queue.schedule(self.local(remote), deadline);
    }

    /// Resets a timer. One from a handle is found only once it is registered.
    pub(super) fn reset(&mut self, id: TimerId, deadline: Time) -> bool {
        self.queue.reset(self.local(id), deadline)
    }

    /// Cancels a timer. One from a handle is found only once it is registered.
    pub(super) fn cancel(&mut self, id: TimerId) -> bool {
        let local = self.remote.remove(&id).unwrap_or(id);
        self.queue.remove(local) || self.cancel_moved(local)
    }

    /// Whether [`shrink`](Self::shrink) may have anything to do.
    #[inline]
    pub(super) fn may_shrink(&self) -> bool {
        self.queue.may_shrink()
    }

    /// The time by which to call [`shrink`](Self::shrink).
    pub(super) fn shrink_due(&self, now: Time) -> Time {
        self.queue.shrink_due(now)
    }

    /// Frees some of the memory that a burst of timers has left unused, if that is due. True if
    /// that was the last step.
    pub(super) fn shrink(&mut self, now: Time) -> bool {
        let is_last = self.queue.shrink(now);
        if is_last {
            self.remote.shrink_to_fit();
        }
        is_last
    }

    /// Whether an id that names no slot may still have a timer: one that a handle has set, or that
    /// shrinking has moved.
    #[inline]
    fn may_be_indirect(&self, id: TimerId) -> bool {
        id.is_remote() || self.queue.has_moved_timers()
    }

    fn reset_moved(&mut self, id: TimerId, deadline: Time) -> bool {
        (self.queue.moved_to(id)).is_some_and(|id| self.queue.reset(id, deadline))
    }

    fn cancel_moved(&mut self, id: TimerId) -> bool {
        (self.queue.moved_to(id)).is_some_and(|id| self.queue.remove(id))
    }

    fn local(&self, id: TimerId) -> TimerId {
        (self.queue).resolve(self.remote.get(&id).copied().unwrap_or(id))
    }
}

impl<H: Handler> Loop<H> {
    /// Runs `f` once, never before `when`. Equal deadlines fire in the order set or reset.
    #[inline]
    pub fn after(
        &mut self,
        when: impl Into<When>,
        f: impl FnOnce(&mut H, &mut Self) + 'static,
    ) -> TimerId {
        let callback = |handler: &mut H, lp: &mut Self, due: Due| {
            lp.timers.queue.remove(due.id);
            f(handler, lp);
        };
        let needs_drop = Task::needs_drop(&callback);
        let deadline = self.clock.deadline(when.into());
        let id = self.timers.queue.insert(deadline, Task::new(callback));
        id.marked(needs_drop)
    }

    /// Runs `f` repeatedly: forever for a [`Duration`](std::time::Duration), or as an
    /// [`Interval`] says.
    pub fn every(
        &mut self,
        interval: impl Into<Interval>,
        f: impl FnMut(&mut H, &mut Self) + 'static,
    ) -> TimerId {
        let interval = interval.into();
        if interval.times == 0 {
            return TimerId::GONE;
        }
        let callback = repeat(Box::new(Repeat {
            interval,
            remote: None,
            f,
        }));
        self.timers
            .queue
            .insert(self.clock.deadline(interval.first), callback)
    }

    /// Moves a timer's next run to `when`; a repeating timer goes on from there. False if the timer
    /// is gone. A timer counts as gone from the start of its last run.
    #[inline]
    pub fn reset(&mut self, id: TimerId, when: impl Into<When>) -> bool {
        let deadline = self.clock.deadline(when.into());
        self.timers.queue.reset(id, deadline) || self.reset_if_indirect(id, deadline)
    }

    /// Cancels a timer, even one that is due in this turn, and drops its callback. False if the
    /// timer is gone already.
    #[inline]
    pub fn cancel(&mut self, id: TimerId) -> bool {
        self.timers.queue.remove(id) || self.timers.may_be_indirect(id) && self.cancel_indirect(id)
    }

    /// How many timers are set.
    #[inline]
    pub fn timers(&self) -> usize {
        self.timers.queue.len()
    }

    /// Whether a timer has yet to run, or to run again.
    pub fn is_set(&mut self, id: TimerId) -> bool {
        self.timers.queue.contains(self.timers.queue.resolve(id))
            || id.is_remote() && self.with_pending_timers().remote.contains_key(&id)
    }

    /// The test is a call of its own: inlined into `reset`, it slows the common case.
    #[inline(never)]
    fn reset_if_indirect(&mut self, id: TimerId, deadline: Time) -> bool {
        self.timers.may_be_indirect(id) && self.reset_indirect(id, deadline)
    }

    #[inline(never)]
    fn reset_indirect(&mut self, id: TimerId, deadline: Time) -> bool {
        if !id.is_remote() {
            return self.timers.reset_moved(id, deadline);
        }
        self.timers.reset(id, deadline) || self.with_pending_timers().reset(id, deadline)
    }

    #[inline(never)]
    fn cancel_indirect(&mut self, id: TimerId) -> bool {
        if !id.is_remote() {
            return self.timers.cancel_moved(id);
        }
        self.timers.cancel(id) || self.with_pending_timers().cancel(id)
    }

    /// The timers, with those that are still in the mailbox: an id can arrive ahead of its timer.
    #[cold]
    fn with_pending_timers(&mut self) -> &mut Timers<H> {
        self.register_pending_timers();
        &mut self.timers
    }

    pub(super) fn fire_timers(&mut self, handler: &mut H) -> bool {
        if self.timers.earliest() > self.now {
            return false;
        }
        self.timers.queue.collect_due(self.now, TIMERS_PER_TURN);
        let mut any = false;
        while let Some((due, callback)) = self.timers.queue.take_due() {
            callback.run(handler, self, due);
            any = true;
        }
        any
    }
}

/// The state of a repeating timer, kept in its callback so that other timers don't pay for it.
pub(super) struct Repeat<F> {
    pub(super) interval: Interval,
    pub(super) remote: Option<TimerId>,
    pub(super) f: F,
}

pub(super) fn repeat<H: Handler, F>(mut state: Box<Repeat<F>>) -> Callback<H>
where
    F: FnMut(&mut H, &mut Loop<H>) + 'static,
{
    Task::new(move |handler, lp: &mut Loop<H>, due: Due| {
        state.interval.times -= 1;
        if state.interval.times == 0 {
            lp.timers.cancel(state.remote.unwrap_or(due.id));
        }
        let mut tick = RearmOnDrop {
            lp,
            due,
            state: None,
        };
        (tick.state.insert(state).f)(handler, tick.lp);
    })
}

/// Sets a repeating timer's next tick when the callback ends, whether it returns or panics.
struct RearmOnDrop<'a, H: Handler, F: FnMut(&mut H, &mut Loop<H>) + 'static> {
    lp: &'a mut Loop<H>,
    due: Due,
    state: Option<Box<Repeat<F>>>,
}

impl<H: Handler, F: FnMut(&mut H, &mut Loop<H>) + 'static> Drop for RearmOnDrop<'_, H, F> {
    #[inline]
    fn drop(&mut self) {
        if let Some(state) = self.state.take() {
            let next = state.interval.next_tick(self.due.deadline, self.lp.now);
            self.lp
                .timers
                .queue
                .restore(self.due.id, next, repeat(state));
        }
    }
}
