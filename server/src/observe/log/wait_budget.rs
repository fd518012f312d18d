//! The share of a thread's time that it may spend waiting for a slow log.

use std::time::{Duration, Instant};

/// A thread earns one unit of waiting for this many units of other time.
const RATIO: u32 = 10;
/// The most that a thread can save up, and so its longest wait.
const BURST: Duration = Duration::from_millis(100);
/// A shorter wait would mostly be the cost of sleeping and waking.
const LEAST: Duration = Duration::from_millis(1);

/// A token bucket of waiting time.
#[derive(Clone, Copy)]
pub(super) struct WaitBudget {
    /// When the thread will have earned back all that it has waited.
    full_at: Option<Instant>,
}

impl WaitBudget {
    pub(super) const FULL: Self = Self { full_at: None };

    /// How long the thread may wait now, if at all.
    pub(super) fn available(self, now: Instant) -> Option<Duration> {
        BURST
            .checked_sub(self.refill_time(now) / RATIO)
            .filter(|&left| left >= LEAST)
    }

    /// Records a wait. One that overran its allowance is earned back in full too.
    pub(super) fn after_wait(self, start: Instant, end: Instant) -> Self {
        let full_at = Some(end + self.refill_time(start) + (end - start) * RATIO);
        Self { full_at }
    }

    fn refill_time(self, now: Instant) -> Duration {
        self.full_at
            .map_or(Duration::ZERO, |at| at.saturating_duration_since(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_always_wants_to_wait_gets_nearly_a_tenth_of_its_time() {
        for overrun in [Duration::ZERO, Duration::from_millis(30)] {
            let start = Instant::now();
            let (mut budget, mut now, mut waited) = (WaitBudget::FULL, start, Duration::ZERO);
            while now - start < Duration::from_secs(20) {
                if let Some(allowed) = budget.available(now) {
                    let wait = allowed + overrun;
                    budget = budget.after_wait(now, now + wait);
                    (now, waited) = (now + wait, waited + wait);
                }
                now += Duration::from_micros(300);
            }
            let share = waited.div_duration_f64(now - start);
            assert!((0.08..=0.1).contains(&share), "{share}");
        }
    }
}
