//! Where the timers are that a shrinking queue has moved to other slots.

use super::id::TimerId;
use rustc_hash::FxHashMap;

/// Maps the id that a timer had before a move to the id of its new slot. A timer that has moved
/// several times has a chain of entries.
#[derive(Default)]
pub(super) struct Forwarding(FxHashMap<TimerId, TimerId>);

impl Forwarding {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, old: TimerId, new: TimerId) {
        self.0.insert(old, new);
    }

    /// The id after the timer's last move. `None` if the timer has never moved, or has ended.
    #[inline]
    pub(super) fn find(
        &self,
        mut id: TimerId,
        is_live: impl Fn(TimerId) -> bool,
    ) -> Option<TimerId> {
        loop {
            id = *self.0.get(&id)?;
            if is_live(id) {
                return Some(id);
            }
        }
    }

    /// A copy without chains, and without the timers that have ended. Ending a timer leaves the map
    /// alone, to stay fast.
    pub(super) fn pruned(&self, is_live: impl Fn(TimerId) -> bool) -> Self {
        let entry = |&old| Some((old, self.find(old, &is_live)?));
        Self(self.0.keys().filter_map(entry).collect())
    }
}
