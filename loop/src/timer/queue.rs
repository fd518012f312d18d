//! Values that fall due in order.
//!
//! A slot holds the truth about its timer, and the heap only hints: each queued slot has a key
//! there that is *no later* than its deadline. So cancelling a timer, putting it off, or giving
//! its slot to a later timer leaves the heap alone. A stale key is corrected if it reaches the top.

use super::heap::Heap;
use super::id::TimerId;
use crate::time::Time;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, Ordering};

/// The deadline of a slot that may have no key in the heap.
const UNQUEUED: Time = Time(u64::MAX);
const NO_SLOT: u32 = u32::MAX;

/// With a task inside, 32 bytes.
struct Slot<T> {
    /// A free slot keeps it, so that its next timer can inherit the key.
    deadline: Time,
    /// Breaks ties between equal deadlines. In a free slot, the next free one.
    order: u32,
    /// Odd while in use.
    generation: u32,
    /// Absent while its callback runs.
    value: Option<T>,
}

impl<T> Slot<T> {
    #[inline]
    fn is_queued(&self) -> bool {
        self.generation % 2 == 1 && self.deadline != UNQUEUED
    }

    #[inline]
    fn key(&self, index: u32) -> u128 {
        u128::from(self.deadline.0) << 64 | u128::from(self.order) << 32 | u128::from(index)
    }
}

/// A timer whose time has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Due {
    pub(crate) id: TimerId,
    pub(crate) deadline: Time,
}

impl Default for Due {
    fn default() -> Self {
        Self {
            id: TimerId::GONE,
            deadline: Time::NEVER,
        }
    }
}

pub(crate) struct Queue<T> {
    slots: Vec<Slot<T>>,
    heap: Heap,
    /// Out of the heap, and next to be taken.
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
            slots: Vec::new(),
            heap: Heap::default(),
            due: VecDeque::new(),
            first_free: NO_SLOT,
            next_order: 0,
            live: 0,
            first_generation: QUEUES.fetch_add(0x9e37_79ba, Ordering::Relaxed),
        }
    }

    /// Adds a value that is not due at any time until it is [scheduled](Self::schedule).
    pub(crate) fn insert_unscheduled(&mut self, value: T) -> TimerId {
        let id = self.occupy(value);
        self.slots[id.slot() as usize].deadline = UNQUEUED;
        id
    }

    #[inline]
    pub(crate) fn insert(&mut self, deadline: Time, value: T) -> TimerId {
        // Before the slot is occupied: renumbering must not take it for a queued one.
        let order = self.take_order();
        let id = self.occupy(value);
        self.enqueue(id.slot(), deadline, order);
        id
    }

    /// Moves a timer's deadline. False if it is gone.
    #[inline]
    pub(crate) fn reset(&mut self, id: TimerId, deadline: Time) -> bool {
        let live = self.contains(id);
        if live {
            let order = self.take_order();
            self.enqueue(id.slot(), deadline, order);
        }
        live
    }

    /// Gives a deadline to a timer that has none.
    pub(crate) fn schedule(&mut self, id: TimerId, deadline: Time) {
        if self.slot(id).is_some_and(|slot| !slot.is_queued()) {
            self.reset(id, deadline);
        }
    }

    /// Ends a timer and drops its value. False if it is gone.
    #[inline]
    pub(crate) fn remove(&mut self, id: TimerId) -> bool {
        if !self.contains(id) {
            return false;
        }
        let slot = &mut self.slots[id.slot() as usize];
        slot.generation = slot.generation.wrapping_add(1);
        // A slot that has run through its generations is retired, and so no id comes twice.
        if slot.generation != self.first_generation {
            slot.order = self.first_free;
            self.first_free = id.slot();
        }
        self.live -= 1;
        slot.value = None;
        true
    }

    #[inline]
    pub(crate) fn contains(&self, id: TimerId) -> bool {
        self.slots
            .get(id.slot() as usize)
            .is_some_and(|slot| slot.generation == id.generation())
    }

    pub(crate) fn get_mut(&mut self, id: TimerId) -> Option<&mut T> {
        self.slot(id)?.value.as_mut()
    }

    /// Nothing is due before this time.
    #[inline]
    pub(crate) fn earliest(&self) -> Time {
        match (self.due.front(), self.heap.top()) {
            (Some(due), _) => due.deadline,
            (None, Some(key)) if self.live > 0 => Time((key >> 64) as u64),
            _ => Time::NEVER,
        }
    }

    /// Lines up the timers that are due at `now` for [`take_due`](Self::take_due), in at most
    /// `steps` operations on the heap.
    pub(crate) fn collect_due(&mut self, now: Time, steps: usize) {
        for _ in 0..steps {
            let Some(key) = self.heap.top() else { return };
            let index = key as u32;
            let slot = &mut self.slots[index as usize];
            if !slot.is_queued() {
                slot.deadline = UNQUEUED;
                self.heap.pop();
            } else if slot.key(index) != key {
                self.heap.replace_top(slot.key(index));
            } else if slot.deadline <= now {
                let id = TimerId::new(index, slot.generation);
                self.due.push_back(Due {
                    id,
                    deadline: slot.deadline,
                });
                slot.deadline = UNQUEUED;
                self.heap.pop();
            } else {
                return;
            }
        }
    }

    /// Lines up one timer, whatever its deadline.
    pub(crate) fn make_due(&mut self, id: TimerId) {
        if let Some(slot) = self.slot(id).filter(|slot| slot.is_queued()) {
            let deadline = std::mem::replace(&mut slot.deadline, UNQUEUED);
            self.due.push_back(Due { id, deadline });
        }
    }

    /// The next timer in line that has not been cancelled or reset since. It stays alive,
    /// without value or deadline, until it is removed or [restored](Self::restore).
    #[inline]
    pub(crate) fn take_due(&mut self) -> Option<(Due, T)> {
        loop {
            let due = self.due.pop_front()?;
            let slot = self.slot(due.id).filter(|slot| !slot.is_queued());
            if let Some(value) = slot.and_then(|slot| slot.value.take()) {
                return Some((due, value));
            }
        }
    }

    /// Puts a value back, due at `deadline` unless it was reset meanwhile. Drops it if cancelled.
    pub(crate) fn restore(&mut self, id: TimerId, deadline: Time, value: T) {
        if let Some(slot) = self.slot(id) {
            slot.value = Some(value);
            self.schedule(id, deadline);
        }
    }

    #[inline]
    fn slot(&mut self, id: TimerId) -> Option<&mut Slot<T>> {
        self.slots
            .get_mut(id.slot() as usize)
            .filter(|slot| slot.generation == id.generation())
    }

    #[inline]
    fn occupy(&mut self, value: T) -> TimerId {
        if self.first_free == NO_SLOT {
            self.add_slot();
        }
        let index = self.first_free;
        let slot = &mut self.slots[index as usize];
        self.first_free = slot.order;
        slot.generation += 1;
        slot.value = Some(value);
        self.live += 1;
        TimerId::new(index, slot.generation)
    }

    fn add_slot(&mut self) {
        assert!(
            self.slots.len() < TimerId::SLOTS as usize,
            "a loop holds at most 2^31 timers"
        );
        self.first_free = self.slots.len() as u32;
        let generation = self.first_generation;
        self.slots.push(Slot {
            deadline: UNQUEUED,
            order: NO_SLOT,
            generation,
            value: None,
        });
    }

    #[inline]
    fn take_order(&mut self) -> u32 {
        if self.next_order == u32::MAX {
            self.renumber();
        }
        self.next_order += 1;
        self.next_order
    }

    #[inline]
    fn enqueue(&mut self, index: u32, deadline: Time, order: u32) {
        let slot = &mut self.slots[index as usize];
        let has_key = slot.deadline <= deadline;
        (slot.deadline, slot.order) = (deadline, order);
        if !has_key {
            self.heap.push(slot.key(index));
            if self.heap.len() > self.slots.len() + self.slots.len() / 3 + 256 {
                self.compact();
            }
        }
    }

    /// Replaces the heap by one true key for each queued timer.
    #[cold]
    fn compact(&mut self) {
        self.heap
            .rebuild(self.slots.iter_mut().zip(0..).filter_map(|(slot, index)| {
                if !slot.is_queued() {
                    slot.deadline = UNQUEUED;
                    return None;
                }
                Some(slot.key(index))
            }));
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
        self.compact();
    }
}

#[cfg(test)]
mod tests;
