//! Values that fall due in order.
//!
//! A slot holds the truth about its timer, and the heap only hints: each group of slots has a key
//! there that is *no later* than any of theirs. So the heap is small, and only a timer that becomes
//! the first of its group moves anything in it. A stale key is corrected if it reaches the top.

use super::heap::Heap;
use super::id::TimerId;
use super::slots::{GROUP, Slot, Slots, UNQUEUED, deadline_of, group_of, index_of};
use crate::time::Time;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{array, mem};

const NO_SLOT: u32 = u32::MAX;

/// A timer whose time has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Due {
    pub(crate) id: TimerId,
    pub(crate) deadline: Time,
}

pub(crate) struct Queue<T> {
    slots: Slots,
    /// By slot. A value is absent while its callback runs.
    values: Vec<Option<T>>,
    heap: Heap,
    /// No longer queued, and next to be taken.
    due: VecDeque<Due>,
    first_free: u32,
    next_order: u32,
    live: usize,
    /// Where generations start. It differs between queues, so that one's ids miss in another.
    first_generation: u32,
}

impl<T> Queue<T> {
    pub(crate) fn new() -> Self {
        static QUEUES: AtomicU32 = AtomicU32::new(0);
        Self {
            slots: Slots::default(),
            values: Vec::new(),
            heap: Heap::default(),
            due: VecDeque::new(),
            first_free: NO_SLOT,
            next_order: 0,
            live: 0,
            first_generation: QUEUES.fetch_add(0x9e37_79ba, Ordering::Relaxed),
        }
    }

    /// Adds a value that is not due at any time until it is [scheduled](Self::schedule).
    #[inline]
    pub(crate) fn insert_unscheduled(&mut self, value: T) -> TimerId {
        if self.first_free == NO_SLOT {
            self.add_group();
        }
        let index = self.first_free;
        let slot = &mut self.slots[index];
        self.first_free = slot.order;
        slot.generation += 1;
        self.values[index as usize] = Some(value);
        self.live += 1;
        TimerId::new(index, slot.generation)
    }

    #[inline]
    pub(crate) fn insert(&mut self, deadline: Time, value: T) -> TimerId {
        let id = self.insert_unscheduled(value);
        self.enqueue(id.slot(), deadline);
        id
    }

    /// Moves a timer's deadline. False if it is gone.
    #[inline]
    pub(crate) fn reset(&mut self, id: TimerId, deadline: Time) -> bool {
        let live = self.contains(id);
        if live {
            self.enqueue(id.slot(), deadline);
        }
        live
    }

    /// Gives a deadline to a timer that has none.
    pub(crate) fn schedule(&mut self, id: TimerId, deadline: Time) {
        if self.slot(id).is_some_and(|slot| !slot.is_queued()) {
            self.enqueue(id.slot(), deadline);
        }
    }

    /// Ends a timer and drops its value. False if it is gone.
    #[inline]
    pub(crate) fn remove(&mut self, id: TimerId) -> bool {
        if !self.contains(id) {
            return false;
        }
        let slot = &mut self.slots[id.slot()];
        (slot.deadline, slot.generation) = (UNQUEUED, slot.generation.wrapping_add(1));
        // A slot that has run through its generations is retired, and so no id comes twice.
        if slot.generation != self.first_generation {
            slot.order = mem::replace(&mut self.first_free, id.slot());
        }
        self.live -= 1;
        self.values[id.slot() as usize] = None;
        true
    }

    #[inline]
    pub(crate) fn contains(&self, id: TimerId) -> bool {
        self.slot(id).is_some()
    }

    pub(crate) fn get_mut(&mut self, id: TimerId) -> Option<&mut T> {
        self.slot(id)?;
        self.values[id.slot() as usize].as_mut()
    }

    /// Nothing is due before this time.
    #[inline]
    pub(crate) fn earliest(&self) -> Time {
        match (self.due.front(), self.heap.top()) {
            (Some(due), _) => due.deadline,
            (None, Some(key)) if self.live > 0 => deadline_of(key).min(Time::NEVER),
            _ => Time::NEVER,
        }
    }

    /// Lines up the timers that are due at `now` for [`take_due`](Self::take_due), in at most
    /// `steps` operations on the heap.
    pub(crate) fn collect_due(&mut self, now: Time, steps: usize) {
        for _ in 0..steps {
            let Some(key) = self.heap.top().filter(|&key| deadline_of(key) != UNQUEUED) else {
                return;
            };
            let slot = &mut self.slots[index_of(key)];
            if slot.key(index_of(key)) == key {
                if slot.deadline > now {
                    return;
                }
                self.due.push_back(Due {
                    id: TimerId::new(index_of(key), slot.generation),
                    deadline: mem::replace(&mut slot.deadline, UNQUEUED),
                });
            }
            self.heap.replace_top(self.slots.least(group_of(key)));
        }
    }

    /// Lines up one timer, whatever its deadline.
    pub(crate) fn make_due(&mut self, id: TimerId) {
        if self.slot(id).is_some_and(Slot::is_queued) {
            let deadline = mem::replace(&mut self.slots[id.slot()].deadline, UNQUEUED);
            self.due.push_back(Due { id, deadline });
        }
    }

    /// The next timer in line that has not been cancelled or reset since. It stays alive,
    /// without value or deadline, until it is removed or [restored](Self::restore).
    #[inline]
    pub(crate) fn take_due(&mut self) -> Option<(Due, T)> {
        loop {
            let due = self.due.pop_front()?;
            if self.slot(due.id).is_some_and(|slot| !slot.is_queued())
                && let Some(value) = self.values[due.id.slot() as usize].take()
            {
                return Some((due, value));
            }
        }
    }

    /// Puts a value back, due at `deadline` unless it was reset meanwhile. Drops it if cancelled.
    pub(crate) fn restore(&mut self, id: TimerId, deadline: Time, value: T) {
        if self.contains(id) {
            self.values[id.slot() as usize] = Some(value);
            self.schedule(id, deadline);
        }
    }

    #[inline]
    fn slot(&self, id: TimerId) -> Option<&Slot> {
        self.slots
            .get(id.slot())
            .filter(|slot| slot.generation == id.generation())
    }

    #[cold]
    fn add_group(&mut self) {
        let (first, end) = (self.values.len(), self.values.len() + GROUP);
        assert!(
            end <= TimerId::SLOTS as usize,
            "a loop holds at most 2^31 timers"
        );
        self.slots.add_group(array::from_fn(|n| Slot {
            deadline: UNQUEUED,
            order: if n + 1 < GROUP {
                (first + n + 1) as u32
            } else {
                NO_SLOT
            },
            generation: self.first_generation,
        }));
        self.values.resize_with(end, || None);
        self.heap.push(self.slots.least(first / GROUP));
        self.first_free = first as u32;
    }

    #[inline]
    fn enqueue(&mut self, index: u32, deadline: Time) {
        if self.next_order == u32::MAX {
            self.renumber();
        }
        self.next_order += 1;
        let slot = &mut self.slots[index];
        (slot.deadline, slot.order) = (deadline, self.next_order);
        self.heap.lower(slot.key(index));
    }

    /// Starts the tie-breaking numbers again, keeping their order.
    #[cold]
    fn renumber(&mut self) {
        let mut queued: Vec<_> = self
            .slots
            .iter_mut()
            .filter(|slot| slot.is_queued())
            .collect();
        queued.sort_unstable_by_key(|slot| slot.order);
        self.next_order = 0;
        for slot in queued {
            self.next_order += 1;
            slot.order = self.next_order;
        }
        for group in 0..self.slots.groups() {
            self.heap.lower(self.slots.least(group));
        }
    }
}

#[cfg(test)]
mod tests;
