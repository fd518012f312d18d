//! Values that fall due in order.
//!
//! A slot holds its timer's real deadline. The heap has only one key for each group of slots, which
//! is *no later* than any deadline in the group. So the heap is small, and changes only when a
//! timer becomes the first of its group. A stale key is corrected if it reaches the top.
//!
//! After a burst the queue drops slots from its end, and moves their timers to free slots. An id
//! names a slot, so whoever keeps an id must [resolve](Queue::resolve) it once it finds no timer.

use super::forwarding::Forwarding;
use super::heap::Heap;
use super::id::TimerId;
use super::shrink::ShrinkSchedule;
use super::slots::{GROUP, Slot, UNQUEUED, deadline_of, group_of, index_of, least};
use crate::sys::{prefetch, release_spare_capacity};
use crate::time::Time;
use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicU32, Ordering};

const NO_SLOT: u32 = u32::MAX;

/// A timer whose time has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Due {
    pub(crate) id: TimerId,
    pub(crate) deadline: Time,
}

pub(crate) struct Queue<T> {
    slots: Vec<Slot>,
    /// The value of each slot. A value is absent while its callback runs.
    values: Vec<Option<T>>,
    heap: Heap,
    /// For each group, the deadline in its key. A look here shows cheaply that the heap can be left
    /// alone.
    group_deadlines: Vec<Time>,
    /// The timers that have been found due, in the order in which they are to be taken.
    due: VecDeque<Due>,
    first_free: u32,
    /// Free slots from this index on may be missing from the free list, which shrinking empties.
    /// `usize::MAX` if none is missing.
    unlisted_from: usize,
    next_order: u32,
    live: usize,
    /// A slot is retired at this generation, and a new slot starts at the next even one. Queues
    /// differ in this, so that an id from one queue matches nothing in another.
    last_generation: u32,
    /// For each group that has been dropped, last group first, the latest generation of its slots.
    /// If the group is added again, its slots go on from there, so that no id comes twice.
    dropped_generations: Vec<u32>,
    forwarding: Forwarding,
    shrink_schedule: ShrinkSchedule,
}

impl<T> Queue<T> {
    pub(crate) fn new() -> Self {
        static QUEUES: AtomicU32 = AtomicU32::new(0);
        Self {
            slots: Vec::new(),
            values: Vec::new(),
            heap: Heap::default(),
            group_deadlines: Vec::new(),
            due: VecDeque::new(),
            first_free: NO_SLOT,
            unlisted_from: usize::MAX,
            next_order: 0,
            live: 0,
            last_generation: QUEUES.fetch_add(0x9e37_79ba, Ordering::Relaxed),
            dropped_generations: Vec::new(),
            forwarding: Forwarding::default(),
            shrink_schedule: ShrinkSchedule::default(),
        }
    }

    /// Adds a value that is not due at any time until it is [scheduled](Self::schedule).
    #[inline(always)]
    pub(crate) fn insert_unscheduled(&mut self, value: T) -> TimerId {
        if self.first_free == NO_SLOT {
            self.refill_free_list();
        }
        let index = self.first_free as usize;
        let slot = &mut self.slots[index];
        self.first_free = slot.order;
        slot.generation += 1;
        // A free slot has no value to drop, and `forget` saves the load that would check that.
        mem::forget(self.values[index].replace(value));
        self.live += 1;
        TimerId::new(index, slot.generation)
    }

    // With many timers, `insert`, `reset` and `remove` mostly wait for memory. The fewer
    // instructions they have, the more of those waits overlap.

    #[inline(always)]
    pub(crate) fn insert(&mut self, deadline: Time, value: T) -> TimerId {
        let order = self.take_order();
        let id = self.insert_unscheduled(value);
        self.enqueue(id.slot(), deadline, order);
        id
    }

    /// Moves a timer's deadline. False if the timer is gone.
    #[inline(always)]
    pub(crate) fn reset(&mut self, id: TimerId, deadline: Time) -> bool {
        let order = self.take_order();
        let live = self.contains(id);
        if live {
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

    /// Ends a timer and drops its value. False if the timer is gone already.
    #[inline(always)]
    pub(crate) fn remove(&mut self, id: TimerId) -> bool {
        if !self.contains(id) {
            return false;
        }
        let slot = &mut self.slots[id.slot()];
        (slot.deadline, slot.generation) = (UNQUEUED, slot.generation.wrapping_add(1));
        // A slot that has run through its generations is retired, and so no id comes twice.
        if slot.generation != self.last_generation {
            slot.order = mem::replace(&mut self.first_free, id.slot() as u32);
        }
        self.live -= 1;
        match id.needs_drop() {
            true => self.values[id.slot()] = None,
            false => mem::forget(self.values[id.slot()].take()),
        }
        true
    }

    #[inline]
    pub(crate) fn contains(&self, id: TimerId) -> bool {
        self.slot(id).is_some()
    }

    /// False if every id names its timer's slot.
    #[inline]
    pub(crate) fn has_moved_timers(&self) -> bool {
        !self.forwarding.is_empty()
    }

    /// The present id of a timer that shrinking has moved, and that has not ended.
    #[inline]
    pub(crate) fn moved_to(&self, id: TimerId) -> Option<TimerId> {
        self.forwarding.find(id.unmarked(), |id| self.contains(id))
    }

    /// The present id of a timer, whether or not shrinking has moved the timer.
    #[inline]
    pub(crate) fn resolve(&self, id: TimerId) -> TimerId {
        self.moved_to(id).unwrap_or(id)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.live
    }

    pub(crate) fn get_mut(&mut self, id: TimerId) -> Option<&mut T> {
        self.slot(id)?;
        self.values[id.slot()].as_mut()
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

    /// Selects the timers that are due at `now` for [`take_due`](Self::take_due), in at most
    /// `steps` operations on the heap.
    pub(crate) fn collect_due(&mut self, now: Time, steps: usize) {
        for _ in 0..steps {
            let Some(key) = self.heap.top().filter(|&key| deadline_of(key) != UNQUEUED) else {
                return;
            };
            if let Some(soon) = self.heap.second() {
                prefetch(&self.slots.as_chunks::<GROUP>().0[group_of(soon)]);
                prefetch(std::slice::from_ref(&self.values[index_of(soon)]));
            }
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
            let next = least(&self.slots, group_of(key));
            self.group_deadlines[group_of(key)] = deadline_of(next);
            self.heap.replace_top(next);
        }
    }

    /// Selects one timer for [`take_due`](Self::take_due), whatever its deadline.
    pub(crate) fn make_due(&mut self, id: TimerId) {
        if self.slot(id).is_some_and(Slot::is_queued) {
            let deadline = mem::replace(&mut self.slots[id.slot()].deadline, UNQUEUED);
            self.due.push_back(Due { id, deadline });
        }
    }

    /// The next selected timer that has not been cancelled or reset since. The timer stays alive,
    /// without value or deadline, until it is removed or [restored](Self::restore).
    #[inline]
    pub(crate) fn take_due(&mut self) -> Option<(Due, T)> {
        loop {
            let due = self.due.pop_front()?;
            if self.slot(due.id).is_some_and(|slot| !slot.is_queued())
                && let Some(value) = self.values[due.id.slot()].take()
            {
                return Some((due, value));
            }
        }
    }

    /// Puts a value back, due at `deadline` unless the timer was reset meanwhile. If the timer was
    /// cancelled, the value is dropped.
    pub(crate) fn restore(&mut self, id: TimerId, deadline: Time, value: T) {
        if self.contains(id) {
            self.values[id.slot()] = Some(value);
            self.schedule(id, deadline);
        }
    }

    /// Whether [`shrink`](Self::shrink) may have anything to do. This is cheap enough for each turn.
    #[inline]
    pub(crate) fn may_shrink(&self) -> bool {
        self.shrink_schedule.is_active(self.live)
    }

    /// The time by which to call [`shrink`](Self::shrink).
    pub(crate) fn shrink_due(&self, now: Time) -> Time {
        self.shrink_schedule.due(self.live, now)
    }

    /// Takes one step of shrinking, if one is due. True if that was the last step.
    pub(crate) fn shrink(&mut self, now: Time) -> bool {
        let slots = self.slots.len();
        let Some(step) = self.shrink_schedule.next_step(self.live, slots, now) else {
            return false;
        };
        if step.is_first {
            (self.first_free, self.unlisted_from) = (NO_SLOT, 0);
            self.forwarding = self.forwarding.pruned(|id| self.contains(id));
        }
        // `due` holds ids that must stay valid, so the timers in it fire first.
        if !self.due.is_empty() {
            return false;
        }
        self.truncate(step.slots);
        release_spare_capacity(&mut self.slots);
        release_spare_capacity(&mut self.values);
        // More slots remain if too many are retired, or if a callback has called `Loop::turn`.
        let is_last = step.is_last || self.slots.len() > step.slots;
        if is_last {
            release_spare_capacity(&mut self.group_deadlines);
            self.heap.shrink_to_fit();
            self.shrink_schedule.finish(self.live);
        }
        is_last
    }

    /// Drops the slots from `end` on, and moves their timers to free slots. Stops at a timer whose
    /// callback is running.
    fn truncate(&mut self, end: usize) {
        let is_running =
            |&index: &usize| self.slots[index].is_live() && self.values[index].is_none();
        let running = (end..self.slots.len()).rfind(is_running);
        let end = running.map_or(end, |index| (index + 1).next_multiple_of(GROUP));

        let dropped = self.slots[end..].iter().zip(self.values.drain(end..));
        let evicted: Vec<_> = (dropped.zip(end..))
            .filter_map(|((&slot, value), index)| Some((index, slot, value?)))
            .collect();
        self.unlist_from(end);
        while self.slots.len() > end {
            self.drop_group();
        }
        self.live -= evicted.len();
        for (index, slot, value) in evicted {
            let id = self.insert_unscheduled(value);
            self.forwarding
                .add(TimerId::new(index, slot.generation), id);
            let moved = &mut self.slots[id.slot()];
            (moved.deadline, moved.order) = (slot.deadline, slot.order);
            // Unlike a timer that has just been set, this one may come first among equal deadlines.
            if slot.deadline <= self.group_deadlines[id.slot() / GROUP] {
                self.promote(id.slot());
            }
        }
    }

    /// Takes the slots from `end` on out of the free list.
    fn unlist_from(&mut self, end: usize) {
        let mut next = mem::replace(&mut self.first_free, NO_SLOT);
        while next != NO_SLOT {
            let index = next as usize;
            next = self.slots[index].order;
            if index < end {
                self.slots[index].order = mem::replace(&mut self.first_free, index as u32);
            }
        }
    }

    /// Drops the last group, whose values are gone already.
    fn drop_group(&mut self) {
        let first = self.slots.len() - GROUP;
        let generations = self.slots.drain(first..).map(|slot| {
            let end_of_timer = u32::from(slot.is_live());
            slot.generation.wrapping_add(end_of_timer)
        });
        let age = |generation: &u32| generation.wrapping_sub(self.last_generation + 1);
        self.dropped_generations.extend(generations.max_by_key(age));
        self.group_deadlines.pop();
        self.heap.pop();
    }

    #[inline]
    fn slot(&self, id: TimerId) -> Option<&Slot> {
        self.slots
            .get(id.slot())
            .filter(|slot| slot.generation == id.generation())
    }

    /// Finds free slots when the free list is empty.
    #[cold]
    fn refill_free_list(&mut self) {
        while self.first_free == NO_SLOT {
            if self.unlisted_from < self.slots.len() {
                self.list_next_group();
            } else {
                self.unlisted_from = usize::MAX;
                self.add_group();
            }
        }
    }

    /// Lists the free slots of the group at `unlisted_from`. The free list must be empty, or a slot
    /// could be listed twice.
    #[inline(never)]
    fn list_next_group(&mut self) {
        let first = self.unlisted_from;
        self.unlisted_from += GROUP;
        for index in (first..first + GROUP).rev() {
            let slot = &mut self.slots[index];
            if !slot.is_live() && slot.generation != self.last_generation {
                slot.order = mem::replace(&mut self.first_free, index as u32);
            }
        }
    }

    fn add_group(&mut self) {
        let (first, end) = (self.values.len(), self.values.len() + GROUP);
        assert!(end <= TimerId::SLOTS, "a loop holds at most 2^30 timers");
        let unused = self.last_generation.wrapping_add(2);
        let generation = self.dropped_generations.pop().unwrap_or(unused);
        self.slots.extend((first + 1..=end).map(|next| Slot {
            deadline: UNQUEUED,
            order: if next < end { next as u32 } else { NO_SLOT },
            generation,
        }));
        self.values.resize_with(end, || None);
        self.heap.push(self.slots[first].key(first));
        self.group_deadlines.push(UNQUEUED);
        self.shrink_schedule.note_growth(end);
        if generation != self.last_generation {
            self.first_free = first as u32;
        }
    }

    #[inline(always)]
    fn take_order(&mut self) -> u32 {
        if self.next_order == u32::MAX {
            self.renumber();
        }
        self.next_order += 1;
        self.next_order
    }

    #[inline(always)]
    fn enqueue(&mut self, index: usize, deadline: Time, order: u32) {
        let slot = &mut self.slots[index];
        (slot.deadline, slot.order) = (deadline, order);
        if deadline < self.group_deadlines[index / GROUP] {
            self.promote(index);
        }
    }

    /// Lowers the group's key, for a timer that has become the first of its group.
    #[inline(never)]
    fn promote(&mut self, index: usize) {
        self.group_deadlines[index / GROUP] = self.slots[index].deadline;
        self.heap.lower(self.slots[index].key(index));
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
        for group in 0..self.group_deadlines.len() {
            self.heap.lower(least(&self.slots, group));
        }
    }
}

#[cfg(test)]
mod tests;
