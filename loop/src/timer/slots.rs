//! What is known of each timer apart from its value, in groups that are quick to search.

use crate::time::Time;
use std::hint::select_unpredictable;
use std::ops::{Index, IndexMut};

/// Slots per group. A larger one makes the heap smaller, and the search after each firing longer.
pub(super) const GROUP: usize = 16;

/// The deadline of a slot that is free, or whose timer is not waiting.
pub(super) const UNQUEUED: Time = Time(u64::MAX);

/// A slot's deadline, order and index, which compare as timers fire.
pub(super) type Key = u128;

#[inline]
pub(super) fn deadline_of(key: Key) -> Time {
    Time((key >> 64) as u64)
}

#[inline]
pub(super) fn index_of(key: Key) -> u32 {
    key as u32
}

#[inline]
pub(super) fn group_of(key: Key) -> usize {
    index_of(key) as usize / GROUP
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
    #[inline]
    pub(super) fn is_queued(&self) -> bool {
        self.deadline != UNQUEUED
    }

    #[inline]
    pub(super) fn key(&self, index: u32) -> Key {
        Key::from(self.deadline.0) << 64 | Key::from(u64::from(self.order) << 32 | u64::from(index))
    }
}

#[repr(align(64))]
struct Group([Slot; GROUP]);

#[derive(Default)]
pub(super) struct Slots(Vec<Group>);

impl Slots {
    pub(super) fn groups(&self) -> usize {
        self.0.len()
    }

    pub(super) fn add_group(&mut self, slots: [Slot; GROUP]) {
        self.0.push(Group(slots));
    }

    #[inline]
    pub(super) fn get(&self, index: u32) -> Option<&Slot> {
        Some(&self.0.get(index as usize / GROUP)?.0[index as usize % GROUP])
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.0.iter_mut().flat_map(|group| &mut group.0)
    }

    /// The least key in a group: as a tournament, whose comparisons neither branch nor queue.
    #[inline]
    pub(super) fn least(&self, group: usize) -> Key {
        let key = |n: usize| self.0[group].0[n].key((group * GROUP + n) as u32);
        let min = |a: Key, b: Key| select_unpredictable(b < a, b, a);
        let of_four = |n| min(min(key(n), key(n + 1)), min(key(n + 2), key(n + 3)));
        min(min(of_four(0), of_four(4)), min(of_four(8), of_four(12)))
    }
}

impl Index<u32> for Slots {
    type Output = Slot;

    #[inline]
    fn index(&self, index: u32) -> &Slot {
        &self.0[index as usize / GROUP].0[index as usize % GROUP]
    }
}

impl IndexMut<u32> for Slots {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut Slot {
        &mut self.0[index as usize / GROUP].0[index as usize % GROUP]
    }
}
