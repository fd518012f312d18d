//! How many connections each IP address has, across all workers.

use crate::conn::ListenerIndex;
use crate::sys::Mutex;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::Ipv6Addr;
use std::sync::MutexGuard;

/// An address, and its listener if that counts its clients apart from the others.
pub(crate) type Key = (Ipv6Addr, Option<ListenerIndex>);

#[derive(Default)]
pub(crate) struct PerIpLimiter(Mutex<HashMap<Key, usize>>);

impl PerIpLimiter {
    /// Counts one more connection, unless there are `max`.
    pub(crate) fn admit(&self, key: Key, max: usize) -> bool {
        let mut counts = self.counts();
        let count = counts.entry(key).or_default();
        let has_room = *count < max;
        *count += usize::from(has_room);
        has_room
    }

    pub(crate) fn release(&self, key: Key) {
        match self.counts().entry(key) {
            Entry::Occupied(last) if *last.get() == 1 => _ = last.remove(),
            entry => _ = entry.and_modify(|count| *count -= 1),
        }
    }

    fn counts(&self) -> MutexGuard<'_, HashMap<Key, usize>> {
        self.0.lock()
    }
}
