//! When to look at connections' deadlines.
//!
//! A timer for each connection would double what an idle one costs. So a group of neighbouring
//! slots shares one timer, which is set to no later than the earliest deadline among them.

use coreloop_loop::{Handler, Loop, Time, TimerId};
use std::ops::Range;

const GROUP: usize = 64;

/// Each group's timer, with its time.
#[derive(Default)]
pub(crate) struct DeadlineTimers(Vec<Option<(Time, TimerId)>>);

impl DeadlineTimers {
    /// Makes sure that `check` runs for the slots around `index` no later than `at`.
    #[inline]
    pub(super) fn ensure<H: Handler>(
        &mut self,
        lp: &mut Loop<H>,
        index: usize,
        at: Time,
        check: fn(&mut H, &mut Loop<H>, usize),
    ) {
        let set = || lp.after(at, move |handler, lp| check(handler, lp, index));
        if let Some(later) = self.bring_forward(index, at, set) {
            lp.cancel(later);
        }
    }

    /// Has `set` make a timer for `at`, unless the slots around `index` have one that is due by
    /// then. Returns the timer that this replaces, to be cancelled.
    #[inline]
    pub(crate) fn bring_forward(
        &mut self,
        index: usize,
        at: Time,
        set: impl FnOnce() -> TimerId,
    ) -> Option<TimerId> {
        let group = index / GROUP;
        let present = self.0.get(group).copied().flatten();
        if at >= present.map_or(Time::NEVER, |(time, _)| time) {
            return None;
        }
        self.0.resize(self.0.len().max(group + 1), None);
        self.0[group].replace((at, set())).map(|(_, later)| later)
    }

    /// Notes that the timer of the group around `index` has fired, and returns that group's slots.
    pub(crate) fn fired(&mut self, index: usize) -> Range<usize> {
        let group = index / GROUP;
        self.0[group] = None;
        group * GROUP..(group + 1) * GROUP
    }
}
