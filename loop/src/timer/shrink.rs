//! When a queue frees the slots that a burst has left empty, and how many.

use super::slots::GROUP;
use crate::time::Time;
use std::time::Duration;

/// A queue keeps this many slots, however few are in use.
const KEPT_SLOTS: usize = 1024;
/// How long a queue must stay sparse before it shrinks. A load that comes and goes more often keeps
/// its slots.
const DELAY: Duration = Duration::from_secs(4);
/// The most slots that one step frees, so that shrinking does not hold up a turn.
const SLOTS_PER_STEP: usize = 16_384;

/// A queue is sparse while less than an eighth of its slots are in use. After [`DELAY`] a sparse
/// queue shrinks in steps, until half of its slots are in use.
#[derive(Default)]
pub(super) struct ShrinkSchedule {
    /// The queue is sparse with fewer timers than this.
    sparse_below: usize,
    phase: Phase,
    /// Equals `sparse_below` in `Phase::Dense`, and is `usize::MAX` otherwise. So one comparison in
    /// each turn shows that there is nothing to do.
    active_below: usize,
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Dense,
    WaitingUntil(Time),
    Shrinking,
}

/// The next step of shrinking.
pub(super) struct Step {
    /// The number of slots to keep, in whole groups.
    pub(super) slots: usize,
    pub(super) is_first: bool,
    pub(super) is_last: bool,
}

impl ShrinkSchedule {
    /// Whether a queue with `live` timers must call [`next_step`](Self::next_step).
    #[inline]
    pub(super) fn is_active(&self, live: usize) -> bool {
        live < self.active_below
    }

    /// The time by which to call [`next_step`](Self::next_step).
    pub(super) fn due(&self, live: usize, now: Time) -> Time {
        match self.phase {
            Phase::WaitingUntil(start) => start,
            _ if self.is_active(live) => now,
            _ => Time::NEVER,
        }
    }

    /// Notes that the queue has grown to this many slots.
    #[inline]
    pub(super) fn note_growth(&mut self, slots: usize) {
        if slots > 4 * KEPT_SLOTS {
            self.sparse_below = slots / 8;
            self.active_below = self.active_below.max(self.sparse_below);
        }
    }

    /// The step that a queue with `live` timers in `slots` slots is to take now, if any.
    pub(super) fn next_step(&mut self, live: usize, slots: usize, now: Time) -> Option<Step> {
        let is_first = !matches!(self.phase, Phase::Shrinking);
        self.enter(match self.phase {
            Phase::Shrinking => Phase::Shrinking,
            _ if live >= self.sparse_below => Phase::Dense,
            Phase::Dense => Phase::WaitingUntil(now + DELAY),
            Phase::WaitingUntil(start) if now < start => self.phase,
            Phase::WaitingUntil(_) => Phase::Shrinking,
        });
        let goal = (2 * live).max(KEPT_SLOTS).next_multiple_of(GROUP);
        let kept = goal.clamp(slots.saturating_sub(SLOTS_PER_STEP), slots);
        matches!(self.phase, Phase::Shrinking).then_some(Step {
            slots: kept,
            is_first,
            is_last: kept <= goal,
        })
    }

    /// Ends the shrinking. The next one needs three quarters of the `live` timers to end, or the
    /// queue to grow. So a queue that cannot shrink further does not wake its loop again.
    pub(super) fn finish(&mut self, live: usize) {
        self.sparse_below = if live > 2 * KEPT_SLOTS { live / 4 } else { 0 };
        self.enter(Phase::Dense);
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.active_below = match phase {
            Phase::Dense => self.sparse_below,
            _ => usize::MAX,
        };
    }
}
