//! How much a connection's deferred replies are likely to bring, so that reading can pause before they do.

use coreloop_loop::Time;
use std::time::Duration;

/// Until a worker has seen a reply, this many fit in a connection's window.
const FIRST_REPLIES: usize = 64;
/// That number doubles each time that this passes, since the replies may be waiting for more requests.
const DOUBLING: Duration = Duration::from_millis(100);

/// The size of recent replies. A large one counts at once, and is forgotten slowly.
#[derive(Clone, Copy, Default)]
pub(super) struct RecentSize(Option<usize>);

impl RecentSize {
    #[inline]
    pub(super) fn note(&mut self, len: usize) {
        self.0 = Some(self.0.map_or(len, |size| len.max(size - size.div_ceil(16))));
    }
}

#[derive(Default)]
pub(super) struct ReplyWindow {
    /// How many of the pending replies have a stated size, and the sum of those sizes.
    stated: (usize, usize),
    recent: RecentSize,
    /// While no size is known: how often the window has doubled, and when it does so next.
    slow_start: Option<(u32, Time)>,
    /// The likely size of the pending replies beyond the first.
    beyond_first: usize,
}

impl ReplyWindow {
    #[inline]
    pub(super) fn reserve(&mut self, size: usize) {
        self.stated = (self.stated.0 + 1, self.stated.1 + size);
    }

    /// For a reply that has come, with the size that was stated for it.
    #[inline]
    pub(super) fn fill(&mut self, stated: Option<usize>, len: usize) {
        match stated {
            Some(size) => {
                let (count, sum) = self.stated;
                self.stated = (count.saturating_sub(1), sum.saturating_sub(size));
            }
            None => self.recent.note(len),
        }
    }

    /// The likely size of `pending` replies. A connection that has had none goes by its worker's.
    #[inline]
    pub(super) fn estimate(
        &mut self,
        pending: usize,
        of_worker: RecentSize,
        window: usize,
        now: Time,
    ) -> usize {
        let unstated = pending.saturating_sub(self.stated.0);
        let each = match self.recent.0.or(of_worker.0) {
            None if unstated > 0 => self.guess(window, now),
            known => {
                self.slow_start = None;
                known.unwrap_or(0)
            }
        };
        let expected = self.stated.1 + unstated * each;
        self.beyond_first = expected - expected / pending.max(1);
        expected
    }

    fn guess(&mut self, window: usize, now: Time) -> usize {
        let (doublings, next) = self.slow_start.get_or_insert((0, now + DOUBLING));
        if *next <= now {
            (*doublings, *next) = (*doublings + 1, now + DOUBLING);
        }
        let first = window.min(u32::MAX as usize).div_ceil(FIRST_REPLIES);
        let guess = first.checked_shr(*doublings).unwrap_or(0);
        if guess == 0 {
            *next = Time::NEVER;
        }
        guess
    }

    #[inline]
    pub(super) fn beyond_first(&self) -> usize {
        self.beyond_first
    }

    /// When the window next grows by itself.
    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.slow_start.map_or(Time::NEVER, |(_, next)| next)
    }
}
