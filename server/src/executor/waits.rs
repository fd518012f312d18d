//! The futures that wait for idle time or for the drain.

use coreloop_loop::IdleId;
use slab::Slab;
use std::task::Waker;

/// What a future waits for, and must cancel if it is dropped first.
#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    Idle(IdleId),
    Drain,
}

/// An entry is `None` from its event until its future has seen that.
#[derive(Default)]
pub(crate) struct Waits(Slab<Option<(Awaited, Waker)>>);

impl Waits {
    /// `start` gets the new key, and arranges for [`finish`](Self::finish) to be called with it.
    #[inline(always)]
    pub(crate) fn add(&mut self, waker: &Waker, start: impl FnOnce(u32) -> Awaited) -> u32 {
        let key = self.0.vacant_key() as u32;
        self.0.insert(Some((start(key), waker.clone())));
        key
    }

    pub(crate) fn finish(&mut self, key: u32) {
        if let Some((_, waker)) = self.0[key as usize].take() {
            waker.wake();
        }
    }

    pub(crate) fn finish_drain_waits(&mut self) {
        for (_, wait) in &mut self.0 {
            if let Some((_, waker)) = wait.take_if(|wait| matches!(wait.0, Awaited::Drain)) {
                waker.wake();
            }
        }
    }

    /// Whether the event has come. If not, the event will wake `waker`.
    #[inline]
    pub(crate) fn poll(&mut self, key: u32, waker: &Waker) -> bool {
        let wait = self.0[key as usize].as_mut();
        wait.map(|(_, present)| present.clone_from(waker)).is_none()
    }

    /// Returns what has to be cancelled, if the event has not come.
    #[inline]
    pub(crate) fn remove(&mut self, key: u32) -> Option<Awaited> {
        self.0.remove(key as usize).map(|(awaited, _)| awaited)
    }

    pub(super) fn shrink(&mut self) {
        self.0.shrink_to_fit();
    }
}
