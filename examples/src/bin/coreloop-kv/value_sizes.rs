//! How large a key's value may be. A connection's worker needs that before it asks the key's owner.

use crate::entry::SHARED;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// By a few bits of the key's hash, the base-2 logarithm of the largest value stored so far, rounded up.
static LARGEST: [AtomicU8; 4096] = [const { AtomicU8::new(0) }; 4096];

pub(crate) fn note(hash: u64, len: usize) {
    slot(hash).fetch_max(len.next_power_of_two().ilog2() as u8, Relaxed);
}

#[inline]
pub(crate) fn at_most(hash: u64) -> usize {
    SHARED.max(1 << slot(hash).load(Relaxed))
}

#[inline]
fn slot(hash: u64) -> &'static AtomicU8 {
    &LARGEST[hash as usize % LARGEST.len()]
}
