//! When to look at connections' deadlines.
//!
//! A timer for each connection would double what an idle one costs. So a group of neighbouring
//! slots shares one timer, which is set to no later than the earliest deadline among them.

use coreloop_loop::{Handler, Loop, Time, TimerId};
use std::ops::Range;

const GROUP: usize = 64;

/// Each group's timer, with its time.
#[derive(Default)]
pub(super) struct DeadlineTimers(Vec<Option<(Time, TimerId)>>);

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
        let group = index / GROUP;
        let present = self.0.get(group).copied().flatten();
        if at < present.map_or(Time::NEVER, |(time, _)| time) {
            self.0.resize(self.0.len().max(group + 1), None);
            let timer = lp.after(at, move |handler, lp| check(handler, lp, index));
            if let Some((_, later)) = self.0[group].replace((at, timer)) {
                lp.cancel(later);
            }
        }
    }

    /// Notes that the timer of the group around `index` has fired, and returns that group's slots.
    pub(super) fn fired(&mut self, index: usize) -> Range<usize> {
        let group = index / GROUP;
        self.0[group] = None;
        group * GROUP..(group + 1) * GROUP
    }
}
