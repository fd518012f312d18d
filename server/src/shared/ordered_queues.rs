//! A queue for each worker, in which the items of any two senders are in the same order everywhere.

use crate::sys::Mutex;
use crossbeam_utils::CachePadded;
use std::collections::VecDeque;
use std::mem;
use std::sync::MutexGuard;

pub(crate) struct OrderedQueues<T>(Box<[CachePadded<Mutex<Queue<T>>>]>);

struct Queue<T> {
    items: VecDeque<T>,
    /// Somebody has undertaken to tell the worker, which has not taken its items since.
    is_told: bool,
}

impl<T> OrderedQueues<T> {
    pub(crate) fn new(workers: usize) -> Self {
        let empty = |_| {
            let (items, is_told) = (VecDeque::new(), false);
            Mutex::new(Queue { items, is_told }).into()
        };
        Self((0..workers).map(empty).collect())
    }

    /// Adds an item, and asks `is_urgent` whether the worker should hear of its queue now. True if the
    /// caller must tell it. That closure runs under the lock, so a sender which it finds to be the
    /// last knows that the items of all the others are in the queue.
    pub(crate) fn push(&self, worker: usize, item: T, is_urgent: impl FnOnce(&T) -> bool) -> bool {
        let mut queue = self.lock(worker);
        let must_tell = is_urgent(&item) && !mem::replace(&mut queue.is_told, true);
        queue.items.push_back(item);
        must_tell
    }

    /// Adds the items as one step: no queue is released until all have theirs. So whoever sees an
    /// effect of one of them, and then adds an item anywhere, comes behind all of them.
    ///
    /// The workers must be in rising order, which rules out a deadlock. Those that the caller must
    /// tell are added to `to_tell`.
    pub(crate) fn push_all(
        &self,
        items: impl ExactSizeIterator<Item = (usize, T)>,
        to_tell: &mut Vec<usize>,
    ) {
        // The last lock need not be kept, so one item alone costs no allocation.
        let kept = items.len().saturating_sub(1);
        let mut locks = Vec::with_capacity(kept);
        for (worker, item) in items {
            let mut queue = self.lock(worker);
            to_tell.extend((!mem::replace(&mut queue.is_told, true)).then_some(worker));
            queue.items.push_back(item);
            if locks.len() < kept {
                locks.push(queue);
            }
        }
    }

    /// Moves all of a worker's items to the end of `taken`.
    pub(crate) fn take(&self, worker: usize, taken: &mut VecDeque<T>) {
        let mut queue = self.lock(worker);
        queue.is_told = false;
        match taken.is_empty() {
            true => mem::swap(&mut queue.items, taken),
            false => taken.append(&mut queue.items),
        }
    }

    fn lock(&self, worker: usize) -> MutexGuard<'_, Queue<T>> {
        self.0[worker].lock()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::thread;

    #[test]
    fn all_queues_have_the_items_of_racing_senders_in_one_order() {
        let queues = OrderedQueues::new(3);
        thread::scope(|scope| {
            for sender in 0..4 {
                let queues = &queues;
                scope.spawn(move || {
                    for n in 0..20_000 {
                        queues.push_all((0..3).map(|to| (to, (sender, n))), &mut Vec::new());
                    }
                });
            }
        });
        let [first, second, third] = [0, 1, 2].map(|worker| {
            let mut taken = VecDeque::new();
            queues.take(worker, &mut taken);
            taken
        });
        assert_eq!(first.len(), 80_000);
        assert!(first == second && second == third);
    }
}
