//! A task's waker: the index of its executor and its slot, packed into the waker's pointer.
//!
//! The future never leaves its executor, so a waker owns nothing and needs no reference count. A
//! waker that has outlived its task can only cause a needless poll of another, which is harmless.

use super::remote::{self, ExecutorId, INDEX_BITS};
use super::run_queue::{RunQueue, Slot};
use crate::sys::{KeyWakers, WakeByKey};
use std::cell::RefCell;
use std::rc::Rc;
use std::task::Waker;

/// The most tasks whose slots fit into a waker.
pub(super) const MAX_SLOTS: usize = match usize::BITS {
    64.. => Slot::MAX as usize,
    _ => usize::MAX >> INDEX_BITS,
};

static WAKERS: KeyWakers = KeyWakers::new::<TaskWaker>();

thread_local! {
    /// The index and the queue of this thread's executor. A test server has several executors on one
    /// thread, and all but the latest are woken as if from another.
    static LOCAL: RefCell<Option<(usize, Rc<RunQueue>)>> = const { RefCell::new(None) };
}

struct TaskWaker;

impl WakeByKey for TaskWaker {
    fn wakers() -> &'static KeyWakers {
        &WAKERS
    }

    #[inline]
    fn wake(key: usize) {
        let (index, slot) = unpack(key);
        let is_local = LOCAL.try_with(|local| match &*local.borrow() {
            Some((own, queue)) if *own == index => {
                queue.push(slot);
                true
            }
            _ => false,
        });
        if is_local != Ok(true) {
            remote::wake(index, slot);
        }
    }
}

#[inline(always)]
fn unpack(key: usize) -> (usize, Slot) {
    (key % (1 << INDEX_BITS), (key >> INDEX_BITS) as Slot)
}

#[inline(always)]
pub(super) fn new(executor: ExecutorId, slot: Slot) -> Waker {
    WAKERS.waker((slot as usize) << INDEX_BITS | executor.index())
}

/// The slot that `waker` wakes, if that is one of this executor's.
#[inline(always)]
pub(super) fn slot_of(executor: ExecutorId, waker: &Waker) -> Option<Slot> {
    let (index, slot) = unpack(WAKERS.key_of(waker)?);
    (index == executor.index()).then_some(slot)
}

/// Has wakes on this thread go straight to `queue`.
pub(super) fn make_local(executor: ExecutorId, queue: &Rc<RunQueue>) {
    LOCAL.set(Some((executor.index(), queue.clone())));
}

/// Undoes [`make_local`], before a later executor can get the same index.
pub(super) fn forget_local(executor: ExecutorId) {
    let is_own = |(index, _): &mut (usize, _)| *index == executor.index();
    let _ = LOCAL.try_with(|local| local.borrow_mut().take_if(is_own));
}
