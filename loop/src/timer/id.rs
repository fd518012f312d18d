use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering};

/// Names a timer. A loop never gives out the same id twice, so a stale one is harmless.
///
/// ```
/// # use coreloop_loop::*;
/// # use std::time::Duration;
/// # struct Count(u32);
/// # impl Handler for Count { type Event = u32; }
/// let mut lp = Loop::<Count>::new()?;
/// let timer = lp.after(Duration::from_secs(5), |_, _| ());
/// assert!(lp.reset(timer, Duration::from_secs(10)));
/// assert!(lp.cancel(timer));
/// assert!(!lp.cancel(timer));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimerId(NonZeroU64);

impl TimerId {
    /// Slots stay below this, which leaves the top bit to remote ids and the next to `NO_DROP`.
    pub(super) const SLOTS: usize = 1 << 30;
    const REMOTE: usize = 1 << 31;
    /// The timer's value needs no drop, so cancelling need not load it from memory.
    const NO_DROP: u64 = 1 << 62;

    /// An id that no timer has.
    pub(crate) const GONE: Self = Self(NonZeroU64::MAX);

    /// A live slot's `generation` is odd.
    #[inline]
    pub(super) fn new(slot: usize, generation: u32) -> Self {
        Self(NonZeroU64::MIN | ((slot as u64) << 32 | u64::from(generation)))
    }

    /// An id made on another thread, before the timer has a slot.
    pub(crate) fn remote() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(Self::new(Self::REMOTE, 1).0 | NEXT.fetch_add(2, Ordering::Relaxed))
    }

    #[inline]
    pub(crate) fn is_remote(self) -> bool {
        self.slot() >= Self::REMOTE
    }

    /// The same id, with a note of whether the timer's value needs to be dropped.
    #[inline(always)]
    pub(crate) fn marked(self, needs_drop: bool) -> Self {
        Self(self.0 | if needs_drop { 0 } else { Self::NO_DROP })
    }

    #[inline]
    pub(super) fn needs_drop(self) -> bool {
        self.0.get() & Self::NO_DROP == 0
    }

    /// The id as the queue has made it.
    #[inline]
    pub(super) fn unmarked(self) -> Self {
        Self::new(self.slot(), self.generation())
    }

    #[inline]
    pub(super) fn slot(self) -> usize {
        ((self.0.get() & !Self::NO_DROP) >> 32) as usize
    }

    #[inline]
    pub(super) fn generation(self) -> u32 {
        self.0.get() as u32
    }
}
