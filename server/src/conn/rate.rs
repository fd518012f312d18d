//! Limits on bytes per second.

use super::connection::{Connection, Pause};
use super::stream::Stream;
use coreloop_loop::Time;
use std::time::Duration;

/// An allowance grows for at most this long while it isn't used.
const BURST: Duration = Duration::from_millis(100);

pub(super) struct Rate {
    per_second: u128,
    /// The time that has been turned into bytes. It may lie ahead.
    spent_until: Time,
    /// When an allowance that is used up is worth using again.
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

    /// At least one byte: a debt is paid by waiting afterwards.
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

    pub(super) fn renewal(&self) -> Time {
        self.renewal
    }

    /// True if it was used up, and no longer is.
    fn renew(&mut self, now: Time) -> bool {
        let is_due = self.renewal <= now;
        if is_due {
            self.renewal = Time::NEVER;
        }
        is_due
    }
}

impl Connection {
    /// Changes the rate of reading and of writing, each if it is still the `old` one.
    #[inline]
    pub(super) fn replace_rates(
        &mut self,
        old: [Option<usize>; 2],
        new: [Option<usize>; 2],
        now: Time,
    ) {
        if old == new {
            return;
        }
        let extras = self.extras();
        for ((rate, old), new) in [&mut extras.read_rate, &mut extras.write_rate]
            .into_iter()
            .zip(old)
            .zip(new)
        {
            if rate.as_ref().map(|rate| rate.per_second as usize) == old {
                *rate = Rate::new(new, now);
            }
        }
        self.resume(Pause::Rate);
    }

    pub(super) fn renew_allowances(&mut self, now: Time) {
        let Some(extras) = &mut self.extras else {
            return;
        };
        extras.write_rate.as_mut().map(|rate| rate.renew(now));
        if extras
            .read_rate
            .as_mut()
            .is_some_and(|rate| rate.renew(now))
        {
            self.resume(Pause::Rate);
        }
    }
}

/// # Rates
impl Stream<'_> {
    /// Replaces `limits.read_rate` for this connection, in bytes per second: at least one. `None` lifts it.
    pub fn set_read_rate(&mut self, per_second: Option<usize>) {
        let (conn, _) = self.table.edit(self.index);
        conn.extras().read_rate = Rate::new(per_second, self.now);
        conn.resume(Pause::Rate);
    }

    /// Replaces `limits.write_rate` for this connection, in bytes per second: at least one. `None` lifts it.
    pub fn set_write_rate(&mut self, per_second: Option<usize>) {
        self.table.edit(self.index).0.extras().write_rate = Rate::new(per_second, self.now);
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
