//! The reads that tasks have begun through `AsyncRead`, on connections that time out when silent.
//!
//! Such a read has no future whose drop would say that it was cancelled. But a task that still wants
//! it polls it again whenever the task itself is polled. A timeout polls a read and then drops it, so
//! each poll of such a task is followed by a second one, which shows the reads that are left.

use super::run_queue::Slot;
use rustc_hash::FxHashMap;
use std::mem;

#[derive(Default)]
pub(crate) struct PolledReads(FxHashMap<Slot, Reads>);

#[derive(Default)]
struct Reads {
    /// The key of each connection, and whether the running poll has read it.
    keys: Vec<(u32, bool)>,
    is_second_poll: bool,
}

impl PolledReads {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes that the task in `slot` waits for the input of the connection with this key.
    pub(crate) fn note(&mut self, slot: Slot, key: u32) {
        let keys = &mut self.0.entry(slot).or_default().keys;
        keys.retain(|&(other, _)| other != key);
        keys.push((key, true));
    }

    /// Returns the keys of the reads that the poll has left out, and whether a second poll is needed.
    pub(crate) fn after_poll(&mut self, slot: Slot) -> (Vec<u32>, bool) {
        let Some(reads) = self.0.get_mut(&slot) else {
            return (Vec::new(), false);
        };
        let stale = reads
            .keys
            .extract_if(.., |(_, was_read)| !mem::take(was_read));
        let stale = stale.map(|(key, _)| key).collect();
        reads.is_second_poll = !reads.is_second_poll && !reads.keys.is_empty();
        let needs_poll = reads.is_second_poll;
        if reads.keys.is_empty() {
            self.0.remove(&slot);
        }
        (stale, needs_poll)
    }

    pub(super) fn remove(&mut self, slot: Slot) {
        if !self.is_empty() {
            self.0.remove(&slot);
        }
    }

    pub(super) fn shrink(&mut self) {
        self.0.shrink_to_fit();
    }
}
