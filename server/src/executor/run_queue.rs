//! The tasks that have been woken. Only their worker's thread uses the queue, so it has no lock.

use super::host;
use std::cell::RefCell;
use std::collections::VecDeque;

/// A task's place in its executor's table.
pub(crate) type Slot = u32;

#[derive(Default)]
pub(crate) struct RunQueue(RefCell<Queue>);

#[derive(Default)]
struct Queue {
    ready: VecDeque<Slot>,
    /// Tasks that have woken themselves. They wait for the next turn, so that they starve nothing.
    yielded: Vec<Slot>,
    /// By slot, whether it is in either list. So neither grows beyond the number of tasks.
    is_queued: Vec<bool>,
    running: Option<Slot>,
}

impl RunQueue {
    /// Must precede the first wake of a slot. Wakes of any other slot are ignored.
    #[inline]
    pub(super) fn make_room(&self, slot: Slot) {
        let is_queued = &mut self.0.borrow_mut().is_queued;
        if is_queued.len() <= slot as usize {
            is_queued.resize(slot as usize + 1, false);
        }
    }

    #[inline]
    pub(crate) fn push(&self, slot: Slot) {
        let queue = &mut *self.0.borrow_mut();
        if let Some(is_queued @ false) = queue.is_queued.get_mut(slot as usize) {
            *is_queued = true;
            match queue.running {
                Some(running) if running == slot => queue.yielded.push(slot),
                Some(_) => queue.ready.push_back(slot),
                None => {
                    queue.ready.push_back(slot);
                    host::wake();
                }
            }
        }
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<Slot> {
        let queue = &mut *self.0.borrow_mut();
        let slot = queue.ready.pop_front()?;
        queue.is_queued[slot as usize] = false;
        Some(slot)
    }

    #[inline]
    pub(crate) fn set_running(&self, slot: Option<Slot>) {
        self.0.borrow_mut().running = slot;
    }

    /// Makes the tasks that have yielded ready again. Returns how many tasks are ready.
    pub(crate) fn begin_turn(&self) -> usize {
        let queue = &mut *self.0.borrow_mut();
        queue.ready.extend(queue.yielded.drain(..));
        queue.ready.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        let queue = self.0.borrow();
        queue.ready.is_empty() && queue.yielded.is_empty()
    }

    /// Forgets every slot, for when there is no task.
    pub(super) fn clear(&self) {
        self.0.take();
    }
}
