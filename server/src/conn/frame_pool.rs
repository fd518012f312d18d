//! Spare buffers for large frames. The kernel takes longer to map fresh pages than to fill them.

use crate::sys::Mutex;
use std::sync::{Arc, Weak};

/// A buffer that a service has kept may be dropped on any thread, and returns to the worker that filled it.
#[derive(Default)]
pub(crate) struct FramePool {
    spares: Arc<Mutex<Spares>>,
    /// Whether buffers are taken back, which is so from a large frame until two trims without one.
    is_open: bool,
    was_used: bool,
}

#[derive(Default)]
struct Spares {
    buffers: Vec<Vec<u8>>,
    /// How many more bytes may be kept.
    room: usize,
}

/// A buffer that goes back to its pool when it is dropped.
pub(super) struct PooledFrame {
    pub(super) bytes: Vec<u8>,
    pool: Weak<Mutex<Spares>>,
}

impl FramePool {
    /// An empty buffer for `len` bytes, which they fill to three quarters at least.
    pub(super) fn take(&mut self, len: usize) -> Option<Vec<u8>> {
        let mut spares = self.spares.lock();
        let fits = |buffer: &Vec<u8>| (len..=len + len / 4).contains(&buffer.capacity());
        let position = spares.buffers.iter().rposition(fits)?;
        let buffer = spares.buffers.swap_remove(position);
        spares.room += buffer.capacity();
        Some(buffer)
    }

    /// `limit` is the most that the pool keeps.
    pub(super) fn lend(&mut self, bytes: Vec<u8>, limit: usize) -> PooledFrame {
        if !std::mem::replace(&mut self.is_open, true) {
            self.spares.lock().room = limit;
        }
        self.was_used = true;
        let pool = Arc::downgrade(&self.spares);
        PooledFrame { bytes, pool }
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.is_open
    }

    /// The memory of the spare buffers.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        match self.is_open {
            true => self.spares.lock().buffers.iter().map(Vec::capacity).sum(),
            false => 0,
        }
    }

    /// Frees all spare buffers, unless a large frame has come since the last call.
    pub(super) fn trim(&mut self) {
        if !std::mem::take(&mut self.was_used) {
            *self = Self::default();
        }
    }
}

impl Drop for PooledFrame {
    fn drop(&mut self) {
        let Some(pool) = self.pool.upgrade().filter(|_| self.bytes.capacity() > 0) else {
            return;
        };
        let mut spares = pool.lock();
        // The oldest make room, since frames of their size may have stopped coming.
        while spares.room < self.bytes.capacity() && !spares.buffers.is_empty() {
            spares.room += spares.buffers.remove(0).capacity();
        }
        if let Some(room) = spares.room.checked_sub(self.bytes.capacity()) {
            self.bytes.clear();
            spares.room = room;
            spares.buffers.push(std::mem::take(&mut self.bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_return_up_to_the_limit_and_only_while_large_frames_come() {
        let mut pool = FramePool::default();
        let [a, b, c, late] = [(); 4].map(|()| pool.lend(vec![1; 1000], 2500));
        drop((a, b, c));
        assert!(pool.take(1001).or(pool.take(700)).is_none());
        assert!(pool.take(900).is_some_and(|buffer| buffer.is_empty()));
        assert!(pool.take(1000).is_some() && pool.take(1000).is_none());
        pool.trim();
        assert!(pool.is_open());
        pool.trim();
        drop(late);
        assert!(!pool.is_open() && pool.take(1000).is_none());
    }
}
