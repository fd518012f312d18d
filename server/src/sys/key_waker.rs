//! Wakers that are only a number, so that making, cloning and dropping one costs nothing.

use std::ptr;
use std::task::{RawWaker, RawWakerVTable, Waker};

/// What wakers of one kind do with their key.
pub(crate) trait WakeByKey {
    /// The one static of this kind, by whose address its wakers are recognised.
    fn wakers() -> &'static KeyWakers;
    fn wake(key: usize);
}

/// Makes and recognises the wakers of one kind.
pub(crate) struct KeyWakers(RawWakerVTable);

impl KeyWakers {
    pub(crate) const fn new<W: WakeByKey>() -> Self {
        Self(RawWakerVTable::new(
            |key| RawWaker::new(key, &W::wakers().0),
            |key| W::wake(key.addr()),
            |key| W::wake(key.addr()),
            |_| {},
        ))
    }

    #[inline(always)]
    pub(crate) fn waker(&'static self, key: usize) -> Waker {
        // SAFETY: the table's functions are safe on any thread, and never follow the pointer.
        unsafe { Waker::new(ptr::without_provenance(key), &self.0) }
    }

    /// The key of a waker of this kind.
    #[inline(always)]
    pub(crate) fn key_of(&'static self, waker: &Waker) -> Option<usize> {
        ptr::eq(waker.vtable(), &self.0).then(|| waker.data().addr())
    }
}
