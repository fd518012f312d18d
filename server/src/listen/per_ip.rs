//! How many connections each IP address has, across all workers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::Ipv6Addr;
use std::sync::{Mutex, PoisonError};

#[derive(Default)]
pub(crate) struct PerIpLimiter(Mutex<HashMap<Ipv6Addr, usize>>);

impl PerIpLimiter {
    /// Counts one more, unless there are `max`.
    pub(crate) fn admit(&self, ip: Ipv6Addr, max: usize) -> bool {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let count = counts.entry(ip).or_default();
        let has_room = *count < max;
        *count += usize::from(has_room);
        has_room
    }

    pub(crate) fn release(&self, ip: Ipv6Addr) {
        match self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(ip)
        {
            Entry::Occupied(last) if *last.get() == 1 => _ = last.remove(),
            entry => _ = entry.and_modify(|count| *count -= 1),
        }
    }
}
