//! The clocks behind a connection's timeouts. Traffic only notes the time, which is cheap, and the
//! clocks are read when a deadline may have passed.

use coreloop_loop::Time;
use std::num::NonZeroU64;
use std::time::Duration;

/// What each byte of a frame adds to its time: a peer that keeps up 1,000 bytes a second is safe.
const CREDIT_PER_BYTE: Duration = Duration::from_millis(1);

/// The time that a peer has earned by sending this many bytes of a frame, or of a request's body.
#[inline]
pub(crate) fn credit_for(bytes: usize) -> Duration {
    CREDIT_PER_BYTE * u32::try_from(bytes).unwrap_or(u32::MAX)
}

/// The time since the last byte in either direction.
pub(super) struct IdleClock {
    /// `Time::NEVER` while the clock stands still.
    last: Time,
    /// What replaces `timeouts.idle`, in nanoseconds, which take half the room of a `Duration`.
    own_timeout: Option<NonZeroU64>,
}

impl IdleClock {
    pub(super) fn new(now: Time) -> Self {
        Self {
            last: now,
            own_timeout: None,
        }
    }

    /// Replaces `timeouts.idle`, or with `None` has that apply again, counting from the end of this turn.
    pub(super) fn replace_timeout(&mut self, timeout: Option<Duration>) {
        let nanos = |timeout: Duration| timeout.as_nanos().try_into().unwrap_or(u64::MAX).max(1);
        self.own_timeout = timeout.map(nanos).and_then(NonZeroU64::new);
        self.last = Time::NEVER;
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn own_timeout(&self) -> Option<Duration> {
        self.own_timeout
            .map(|nanos| Duration::from_nanos(nanos.get()))
    }

    #[inline]
    pub(super) fn touch(&mut self, now: Time) {
        self.last = now;
    }

    pub(super) fn last(&self) -> Time {
        self.last
    }

    #[inline]
    pub(super) fn run(&mut self, running: bool, now: Time) {
        self.last = if running {
            self.last.min(now)
        } else {
            Time::NEVER
        };
    }

    #[inline]
    pub(super) fn deadline(&self, default: Duration) -> Time {
        self.last + self.timeout(default)
    }

    #[inline]
    pub(super) fn timeout(&self, default: Duration) -> Duration {
        let own = |nanos: NonZeroU64| Duration::from_nanos(nanos.get());
        self.own_timeout.map_or(default, own)
    }
}

/// How long the peer has kept the service waiting for input. It stands still during a pause.
#[derive(Clone, Copy, Default)]
pub(super) struct InputClock {
    spent: Duration,
    running_since: Option<Time>,
}

impl InputClock {
    /// The credit never exceeds the time spent, so a burst cannot pay for silence after it.
    pub(super) fn credit(&mut self, bytes: usize, now: Time) {
        self.run(false, now);
        self.spent = self.spent.saturating_sub(credit_for(bytes));
    }

    #[inline]
    pub(super) fn run(&mut self, running: bool, now: Time) {
        if let Some(since) = self.running_since {
            self.spent += now - since;
        }
        self.running_since = running.then_some(now);
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn spent(mut self, now: Time) -> Duration {
        self.run(false, now);
        self.spent
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn set_spent(&mut self, spent: Duration) {
        self.spent = spent;
    }

    pub(super) fn running_since(&self) -> Option<Time> {
        self.running_since
    }

    pub(super) fn deadline(&self, timeout: Duration) -> Time {
        self.running_since.map_or(Time::NEVER, |since| {
            since + timeout.saturating_sub(self.spent)
        })
    }
}

/// How long output has waited without the peer taking any of it.
///
/// A slow reader can go long without making room for a send, so the kernel's count of
/// unacknowledged bytes is sampled as well.
#[derive(Clone, Copy)]
pub(super) struct StallClock {
    since: Time,
    sampled_at: Time,
    unacknowledged: usize,
}

impl StallClock {
    pub(super) fn new(now: Time) -> Self {
        Self {
            since: now,
            sampled_at: now,
            unacknowledged: usize::MAX,
        }
    }

    pub(super) fn since(&self) -> Time {
        self.since
    }

    pub(super) fn next_sample(&self, timeout: Duration) -> Time {
        self.sampled_at + (timeout / 4).min(Duration::from_secs(1))
    }

    /// Takes a sample, and returns the time since the peer last took anything.
    pub(super) fn sample(&mut self, unacknowledged: usize, now: Time) -> Duration {
        if unacknowledged < self.unacknowledged {
            self.since = now;
        }
        (self.sampled_at, self.unacknowledged) = (now, unacknowledged);
        now - self.since
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn at(seconds: u64) -> Time {
        Time::default() + Duration::from_secs(seconds)
    }

    #[test]
    fn a_frame_earns_time_by_its_bytes_but_cannot_save_any() {
        let mut clock = InputClock::default();
        clock.run(true, at(0));
        clock.credit(2000, at(10));
        clock.run(true, at(10));
        assert_eq!(clock.deadline(MINUTE), at(62));
        clock.credit(60_000, at(20));
        clock.run(true, at(20));
        assert_eq!(clock.deadline(MINUTE), at(80));
    }

    #[test]
    fn the_frame_clock_stands_still_in_a_pause() {
        let mut clock = InputClock::default();
        clock.run(true, at(0));
        clock.run(false, at(10));
        assert_eq!(clock.deadline(MINUTE), Time::NEVER);
        clock.run(true, at(500));
        assert_eq!(clock.deadline(MINUTE), at(550));
    }
}
