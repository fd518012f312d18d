//! A limit on bytes per second, as a token bucket.

use coreloop_loop::Time;
use std::time::Duration;

/// An allowance grows for at most this long while it isn't used.
const BURST: Duration = Duration::from_millis(100);

pub(super) struct Rate {
    per_second: u128,
    /// The time up to which the allowance is spent. After an overdraft this lies in the future.
    spent_until: Time,
    /// When enough has built up again after the allowance was used up. Otherwise `Time::NEVER`.
    renewal: Time,
}

impl Rate {
    pub(super) fn new(per_second: Option<usize>, now: Time) -> Option<Self> {
        per_second.map(|per_second| Self {
            per_second: per_second.max(1) as u128,
            spent_until: now,
            renewal: Time::NEVER,
        })
    }

    /// How many bytes may pass now. That is at least one, and an overdraft lengthens the next wait.
    pub(super) fn allowance(&self, now: Time) -> usize {
        let saved = (now - self.spent_until).min(BURST);
        usize::try_from(saved.as_nanos() * self.per_second / 1_000_000_000)
            .map_or(usize::MAX, |bytes| bytes.max(1))
    }

    pub(super) fn spend(&mut self, bytes: usize, now: Time) {
        let cost = (bytes as u128 * 1_000_000_000).div_ceil(self.per_second);
        let is_all = bytes >= self.allowance(now);
        let forfeited = (now - self.spent_until).saturating_sub(BURST);
        self.spent_until = self.spent_until + forfeited + Duration::from_nanos(cost as u64);
        if is_all {
            self.renewal = self.spent_until + BURST / 4;
        }
    }

    #[inline]
    pub(super) fn is_used_up(&self) -> bool {
        self.renewal != Time::NEVER
    }

    pub(super) fn per_second(&self) -> usize {
        self.per_second as usize
    }

    pub(super) fn renewal(&self) -> Time {
        self.renewal
    }

    /// True if the allowance was used up, and no longer is.
    pub(super) fn renew(&mut self, now: Time) -> bool {
        let is_due = self.renewal <= now;
        if is_due {
            self.renewal = Time::NEVER;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_user_gets_the_rate_and_saves_up_no_more_than_a_burst() {
        for per_second in [1, 7, 1000, 1 << 30] {
            let mut rate = Rate::new(Some(per_second), Time::default()).unwrap();
            let start = Time::default() + Duration::from_secs(3600);
            let (mut now, mut bytes) = (start, 0);
            while now - start < Duration::from_secs(100) {
                bytes += rate.allowance(now);
                rate.spend(rate.allowance(now), now);
                now = now.max(rate.renewal());
                assert!(rate.renew(now));
            }
            assert!(
                (99 * per_second..=101 * per_second).contains(&bytes),
                "{bytes} at {per_second}"
            );
        }
    }
}
