//! How far a connection's peer is behind its output, and whether that is the peer's fault.

use coreloop_loop::Time;
use std::time::Duration;

#[derive(Default)]
pub(super) struct Lag {
    /// The bytes in memory that the last turn left.
    left_over: usize,
    /// The most that one turn has added to those.
    largest_step: usize,
    /// The peer has made room since the kernel first refused output.
    has_made_room: bool,
    /// Since when the peer has been beyond its limit.
    overdue_since: Option<Time>,
}

impl Lag {
    #[inline]
    pub(super) fn left_over(&self) -> usize {
        self.left_over
    }

    pub(super) fn end_turn(&mut self, queued: usize) {
        self.largest_step = self.largest_step.max(queued.saturating_sub(self.left_over));
        self.left_over = queued;
    }

    pub(super) fn note_room(&mut self) {
        self.has_made_room = true;
    }

    /// Whether earlier turns have left `limit` or more of the `queued` bytes. The peer has `grace` to
    /// catch up if it is reading, or if one late turn has given it too much at once.
    pub(super) fn is_beyond(
        &mut self,
        limit: usize,
        queued: usize,
        grace: Duration,
        now: Time,
    ) -> bool {
        let left_over = self.left_over.min(queued);
        self.overdue_since = (left_over >= limit).then(|| self.overdue_since.unwrap_or(now));
        let is_excused = self.has_made_room || left_over.saturating_sub(self.largest_step) < limit;
        self.overdue_since
            .is_some_and(|since| !is_excused || now - since >= grace)
    }
}
