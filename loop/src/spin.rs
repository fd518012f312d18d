//! When a loop polls instead of sleeping, as plain data.
//!
//! Between two polls the loop yields its core, so that threads which share the core need not wait
//! for the spin to end. A thread that then keeps the core delays the loop by a whole time slice,
//! whereas a sleeping loop would have preempted it. So after a slow yield, the loop backs off: for
//! a while it sleeps as if it had no spin.

use crate::time::Time;
use std::time::Duration;

/// A yield that takes this long shows that another thread has long work on the core.
const SLOW_YIELD: Duration = Duration::from_micros(500);
const FIRST_BACKOFF: Duration = Duration::from_millis(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
/// A slow yield this soon after a backoff makes the next backoff four times as long.
const REPEAT_WINDOW: Duration = Duration::from_millis(20);

pub(crate) struct Spin {
    length: Duration,
    /// The end of the present spin, or of the last one.
    until: Time,
    backoff: Duration,
    backoff_until: Time,
}

impl Spin {
    pub(crate) fn new(length: Duration) -> Self {
        Self {
            length,
            until: Time::default(),
            backoff: FIRST_BACKOFF,
            backoff_until: Time::default(),
        }
    }

    /// Begins a spin after work that has ended at `now`, except during a backoff.
    pub(crate) fn restart(&mut self, now: Time) {
        if now >= self.backoff_until {
            self.until = now + self.length;
        }
    }

    pub(crate) fn is_on(&self, now: Time) -> bool {
        now < self.until
    }

    /// Ends the spin and begins a backoff, if the yield from `start` to `end` was slow.
    pub(crate) fn note_yield(&mut self, start: Time, end: Time) {
        if end - start < SLOW_YIELD {
            return;
        }
        self.backoff = match start - self.backoff_until < REPEAT_WINDOW {
            true => (self.backoff * 4).min(LONGEST_BACKOFF),
            false => FIRST_BACKOFF,
        };
        (self.until, self.backoff_until) = (end, end + self.backoff);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Time = Time(1 << 40);
    const LENGTH: Duration = Duration::from_millis(50);

    fn spins_after_work(spin: &mut Spin, now: Time) -> bool {
        spin.restart(now);
        spin.is_on(now)
    }

    #[test]
    fn a_spin_lasts_from_the_latest_work_and_quick_yields_leave_it_on() {
        let mut spin = Spin::new(LENGTH);
        assert!(!spin.is_on(START));
        spin.restart(START);
        spin.restart(START + LENGTH / 2);
        spin.note_yield(START + LENGTH / 2, START + LENGTH / 2 + SLOW_YIELD / 2);
        assert!(spin.is_on(START + LENGTH));
        assert!(!spin.is_on(START + LENGTH / 2 + LENGTH));
    }

    #[test]
    fn backoffs_grow_while_the_core_is_contended_and_begin_anew_afterwards() {
        let (mut spin, mut now) = (Spin::new(LENGTH), START);
        for (calm, backoff) in [0, 0, 0, 0, 0, 0, 0, 30]
            .into_iter()
            .zip([1, 4, 16, 64, 256, 1000, 1000, 1])
        {
            now = now + Duration::from_millis(calm);
            assert!(spins_after_work(&mut spin, now));
            spin.note_yield(now, now + SLOW_YIELD);
            now = now + SLOW_YIELD + Duration::from_millis(backoff);
            assert!(!spins_after_work(&mut spin, Time(now.0 - 1)));
        }
    }
}
