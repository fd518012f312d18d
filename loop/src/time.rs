//! Points in time, and the clock that they are read from.

use crate::sys::monotonic_nanos;
use std::ops::{Add, Sub};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

/// A point on a monotonic [`Clock`], to the nanosecond.
///
/// Unlike an [`Instant`], a `Time` takes 8 bytes, follows a manual clock in tests, and saturates:
/// `time + Duration::MAX` is [`Time::NEVER`].
///
/// ```
/// # use coreloop_loop::*;
/// # use std::time::Duration;
/// let now = Clock::system().now();
/// assert_eq!((now + Duration::from_secs(5)) - now, Duration::from_secs(5));
/// assert_eq!(now + Duration::MAX, Time::NEVER);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub(crate) u64);

impl Time {
    /// Later than any clock will read.
    pub const NEVER: Self = Self(u64::MAX - 1); // `u64::MAX` marks a timer that is not queued.
}

#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration
        .as_secs()
        .saturating_mul(1_000_000_000)
        .saturating_add(duration.subsec_nanos().into())
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        // If both are below about a century, the sum cannot overflow.
        if duration.as_secs() >> 32 | self.0 >> 62 == 0 {
            return Self(self.0 + duration.as_nanos() as u64);
        }
        Self(self.0.saturating_add(nanos(duration))).min(Self::NEVER)
    }
}

impl Sub for Time {
    type Output = Duration;

    /// The time since `earlier`, or zero if that is later.
    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Time {
    /// The same moment on the system's clock.
    fn of(instant: Instant) -> Self {
        // Read in this order, the result may be some nanoseconds late, but never early.
        static ANCHOR: LazyLock<(Instant, Time)> =
            LazyLock::new(|| (Instant::now(), Time(monotonic_nanos())));
        let (anchor, time) = *ANCHOR;
        match instant.checked_duration_since(anchor) {
            Some(later) => time + later,
            None => Self(time.0.saturating_sub(nanos(anchor - instant))),
        }
    }
}

/// When something is due. Functions take a [`Duration`], a [`Time`] or an [`Instant`] for it.
///
/// ```
/// # use coreloop_loop::*;
/// # use std::time::Duration;
/// let (clock, delay) = (Clock::manual(), Duration::from_secs(5));
/// let time = clock.now() + delay;
/// assert_eq!(clock.deadline(When::from(delay)), clock.deadline(When::from(time)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum When {
    /// This long after the call, which reads the clock.
    After(Duration),
    /// At this time. `now() + delay` counts from the start of the turn and saves the reading.
    At(Time),
    /// At this instant. On a manual clock, as far ahead as that now lies on the system's.
    AtInstant(Instant),
}

impl From<Duration> for When {
    #[inline]
    fn from(delay: Duration) -> Self {
        Self::After(delay)
    }
}

impl From<Time> for When {
    #[inline]
    fn from(time: Time) -> Self {
        Self::At(time)
    }
}

impl From<Instant> for When {
    fn from(instant: Instant) -> Self {
        Self::AtInstant(instant)
    }
}

/// Where a loop's time comes from. Clones tell the same time.
///
/// ```
/// # use coreloop_loop::*;
/// # use std::time::Duration;
/// # struct Count(u32);
/// # impl Handler for Count { type Event = u32; }
/// let clock = Clock::manual();
/// let (mut lp, mut count) = (Loop::<Count>::with_mailbox(Mailbox::new(16, clock.clone())?)?, Count(0));
/// lp.after(Duration::from_secs(3600), |count, _| count.0 += 1);
/// clock.advance(Duration::from_secs(3600));
/// lp.turn(&mut count, Duration::ZERO)?;
/// assert_eq!(count.0, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Clock {
    manual: Option<Arc<AtomicU64>>,
}

impl Clock {
    /// The system's monotonic clock, which changes to the wall clock don't affect.
    pub fn system() -> Self {
        Self { manual: None }
    }

    /// A clock for tests, which moves only by [`advance`](Self::advance).
    ///
    /// Advancing the clock wakes no loop: step the loop with [`turn`](crate::Loop::turn).
    pub fn manual() -> Self {
        Self {
            manual: Some(Arc::default()),
        }
    }

    /// Reads the clock.
    #[inline]
    pub fn now(&self) -> Time {
        Time(
            self.manual
                .as_ref()
                .map_or_else(monotonic_nanos, |now| now.load(Ordering::Relaxed)),
        )
    }

    /// Moves a manual clock forward, at most to just before [`Time::NEVER`].
    ///
    /// # Panics
    ///
    /// If this is the system's clock.
    pub fn advance(&self, by: Duration) {
        let now = self
            .manual
            .as_ref()
            .expect("only a manual clock can be advanced");
        let later = |now| Some((Time(now) + by).0.min(Time::NEVER.0 - 1));
        let _ = now.fetch_update(Ordering::Relaxed, Ordering::Relaxed, later);
    }

    pub(crate) fn is_manual(&self) -> bool {
        self.manual.is_some()
    }

    /// The time that `when` stands for, if a delay counts from now.
    #[inline]
    pub fn deadline(&self, when: When) -> Time {
        match when {
            When::After(delay) => self.now() + delay,
            When::At(time) => time,
            When::AtInstant(instant) if self.is_manual() => {
                self.now() + instant.saturating_duration_since(Instant::now())
            }
            When::AtInstant(instant) => Time::of(instant),
        }
    }
}
