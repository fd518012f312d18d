use crate::time::{Time, When, nanos};
use std::time::Duration;

/// How a timer repeats. A plain [`Duration`] stands for "forever, with this period".
///
/// Ticks keep their phase, however long the callback takes. Those missed are skipped, and don't
/// count toward [`times`](Self::times).
///
/// ```
/// # use coreloop_loop::*;
/// # use std::time::Duration;
/// # struct Count(u32);
/// # impl Handler for Count { type Event = u32; }
/// # let (mut lp, mut count) = (Loop::<Count>::with_mailbox(Mailbox::new(16, Clock::manual())?)?, Count(0));
/// let second = Duration::from_secs(1);
/// lp.every(Interval::new(second).times(3).starting(Duration::ZERO), |count, _| count.0 += 1);
/// for _ in 0..10 {
///     lp.turn(&mut count, Duration::ZERO)?;
///     lp.clock().advance(second);
/// }
/// assert_eq!(count.0, 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    period: Duration,
    pub(crate) first: When,
    pub(crate) times: u64,
}

impl Interval {
    /// Forever, starting one `period` from now. A zero period ticks once in every turn.
    pub fn new(period: Duration) -> Self {
        Self {
            period,
            first: When::After(period),
            times: u64::MAX,
        }
    }

    /// Ends after this many ticks.
    #[must_use]
    pub fn times(self, times: u64) -> Self {
        Self { times, ..self }
    }

    /// Sets the first tick.
    #[must_use]
    pub fn starting(self, first: impl Into<When>) -> Self {
        Self {
            first: first.into(),
            ..self
        }
    }

    /// The first tick after `now` that is in phase with `last`.
    pub(crate) fn next_tick(&self, last: Time, now: Time) -> Time {
        match nanos(now - last).checked_rem(nanos(self.period)) {
            Some(late) => now + (self.period - Duration::from_nanos(late)),
            None => now,
        }
    }
}

impl From<Duration> for Interval {
    fn from(period: Duration) -> Self {
        Self::new(period)
    }
}
