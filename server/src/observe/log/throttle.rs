use coreloop_loop::Time;
use std::mem;
use std::num::NonZeroU64;
use std::time::Duration;

const WINDOW: Duration = Duration::from_secs(10);

/// Limits a kind of line that clients can cause.
pub(crate) struct Throttle {
    per_window: u32,
    window_ends: Time,
    left: u32,
    suppressed: u64,
}

impl Throttle {
    pub(crate) fn new(per_window: u32) -> Self {
        Self {
            per_window,
            window_ends: Time::default(),
            left: 0,
            suppressed: 0,
        }
    }

    /// `Some` if a line may be written, with the number suppressed since the last one, if any.
    pub(crate) fn admit(&mut self, now: Time) -> Option<Option<NonZeroU64>> {
        if now >= self.window_ends {
            (self.window_ends, self.left) = (now + WINDOW, self.per_window);
        }
        if self.left == 0 {
            self.suppressed += 1;
            return None;
        }
        self.left -= 1;
        Some(NonZeroU64::new(mem::take(&mut self.suppressed)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_window_reports_what_the_last_one_suppressed() {
        let (mut throttle, start) = (Throttle::new(2), Time::default());
        assert_eq!(
            [(); 5].map(|()| throttle.admit(start)),
            [Some(None), Some(None), None, None, None]
        );
        assert_eq!(throttle.admit(start + WINDOW), Some(NonZeroU64::new(3)));
    }
}
