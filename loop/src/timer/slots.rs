//! What is known of each timer apart from its value, in groups that are quick to search.

use crate::time::Time;
use std::hint::select_unpredictable;

/// Slots per group. A larger one makes the heap smaller, and the search after each firing longer.
pub(super) const GROUP: usize = 16;

/// The deadline of a slot that is free, or whose timer is not waiting.
pub(super) const UNQUEUED: Time = Time(u64::MAX);

/// A slot's deadline, order and index, packed so that keys sort in the order in which timers fire.
pub(super) type Key = u128;

#[inline]
pub(super) fn deadline_of(key: Key) -> Time {
    Time((key >> 64) as u64)
}

#[inline]
pub(super) fn index_of(key: Key) -> usize {
    key as u32 as usize
}

#[inline]
pub(super) fn group_of(key: Key) -> usize {
    index_of(key) / GROUP
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub(super) deadline: Time,
    /// Breaks ties between equal deadlines. In a free slot, the next free one.
    pub(super) order: u32,
    /// Odd while in use.
    pub(super) generation: u32,
}

impl Slot {
    pub(super) fn is_live(&self) -> bool {
        self.generation % 2 == 1
    }

    #[inline]
    pub(super) fn is_queued(&self) -> bool {
        self.deadline != UNQUEUED
    }

    #[inline]
    pub(super) fn key(&self, index: usize) -> Key {
        Key::from(self.deadline.0) << 64 | Key::from(u64::from(self.order) << 32 | index as u64)
    }
}

/// The least key in a group. The comparisons form a tree, so they need no branch and run in
/// parallel.
#[inline]
pub(super) fn least(slots: &[Slot], group: usize) -> Key {
    let slots = &slots.as_chunks::<GROUP>().0[group];
    let key = |n: usize| slots[n].key(group * GROUP + n);
    let min = |a: Key, b: Key| select_unpredictable(b < a, b, a);
    let of_four = |n| min(min(key(n), key(n + 1)), min(key(n + 2), key(n + 3)));
    min(min(of_four(0), of_four(4)), min(of_four(8), of_four(12)))
}
