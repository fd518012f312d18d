//! The input that a connection has read and that its service has not taken.

use super::buffer_pool::{BufferPool, Reusable};
use super::deadlines::InputClock;
use super::frame_pool::{FramePool, PooledFrame};
use super::input::Search;
use super::shared_input::SharedInput;
use bytes::Bytes;
use coreloop_loop::Time;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

/// An input buffer may stay this large, however little it holds.
const KEPT_CAPACITY: usize = 128 << 10;
/// From this size on, the service can keep a frame without a copy.
pub(super) const LARGE_FRAME: usize = 64 << 10;
/// A buffer gets this much beyond its frame, for a trailer, and so that the last read comes back short.
const SLACK: usize = 512;

/// How far the service got with the input that it was offered.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub(crate) taken: usize,
    /// The part of the rest that the service has searched in vain.
    pub(crate) search: Search,
    /// The service has seen the rest, and cannot go on without more.
    pub(crate) wants_more: bool,
}

/// Bytes that the service has not taken.
#[derive(Default)]
pub(crate) struct Unread {
    bytes: Vec<u8>,
    progress: Progress,
}

impl Unread {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[self.progress.taken..]
    }

    pub(crate) fn search(&self) -> Search {
        self.progress.search
    }

    pub(crate) fn is_large(&self) -> bool {
        self.bytes().len() >= LARGE_FRAME
    }

    /// Lets the service keep parts of the bytes without a copy.
    pub(super) fn share(
        self,
        input: &mut SharedInput,
        (pool, limit): (&mut FramePool, usize),
    ) -> SharedUnread {
        let buffer = SharedBuffer(Arc::new(pool.lend(self.bytes, limit)));
        input.add(Bytes::from_owner(buffer.clone()), buffer.0.bytes.capacity());
        SharedUnread(buffer, self.progress)
    }

    /// Makes room for at least `more` bytes. The capacity doubles unless memory is tight, but not
    /// beyond what the largest frame needs. It may quadruple to reach a frame's known size.
    fn grow(&mut self, more: usize, (max_frame, is_tight): (usize, bool)) {
        let (len, capacity) = (self.bytes.len(), self.bytes.capacity());
        let wanted = (self.progress.taken + SLACK).saturating_add(self.progress.search.wanted());
        let grown = match is_tight {
            true => capacity + capacity / 8,
            false if wanted > len + more => wanted.clamp(capacity + capacity / 8, 4 * capacity),
            false => 2 * capacity,
        };
        let grown = grown.min(max_frame.saturating_add(more));
        (self.bytes).reserve_exact(more.max(grown.saturating_sub(len)));
    }

    /// Bytes are moved to the front only when the service waits for more, and so at most once each.
    fn advance(&mut self, progress: Progress) {
        self.progress = Progress {
            taken: self.progress.taken + progress.taken,
            ..progress
        };
        if progress.wants_more || self.bytes().is_empty() {
            self.bytes.drain(..mem::take(&mut self.progress.taken));
            // A spare buffer that was chosen for the frame's known size must stay whole.
            let fitting = progress.search.wanted().saturating_mul(2);
            if self.bytes.capacity() > KEPT_CAPACITY.max(4 * self.bytes.len()).max(fitting) {
                self.bytes.shrink_to_fit();
            }
        }
    }
}

#[derive(Clone)]
struct SharedBuffer(Arc<PooledFrame>);

impl AsRef<[u8]> for SharedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

/// Unread bytes of which the service may keep parts.
pub(crate) struct SharedUnread(SharedBuffer, Progress);

impl SharedUnread {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0.0.bytes[self.1.taken..]
    }

    /// Ends the sharing. If the service has kept a part of the buffer, what it has left is copied
    /// to a new one. The buffer of a large frame goes to its pool if nothing is left.
    pub(crate) fn reclaim(self, progress: &mut Progress, input: &mut SharedInput) -> Unread {
        input.clear();
        let Self(SharedBuffer(mut frame), before) = self;
        let end_of_taken = before.taken + progress.taken;
        // Only a frame whose size is known takes a buffer from the pool, so only such a one returns it.
        let is_sized = before.search.wanted() >= LARGE_FRAME;
        match Arc::get_mut(&mut frame) {
            Some(PooledFrame { bytes, .. }) if end_of_taken < bytes.len() || !is_sized => Unread {
                bytes: mem::take(bytes),
                progress: before,
            },
            _ => {
                // The copy begins with the last byte taken. Taking that restarts the frame timeout.
                progress.taken = progress.taken.min(1);
                Unread {
                    bytes: frame.bytes[end_of_taken - progress.taken..].to_vec(),
                    progress: Progress::default(),
                }
            }
        }
    }
}

#[derive(Default)]
pub(super) struct InputBuffer {
    unread: Unread,
    frame_clock: InputClock,
    /// The bytes that were last counted toward `max_buffered`.
    counted: usize,
    /// Grows by each byte that is added.
    received: u64,
}

impl Reusable for InputBuffer {
    #[inline]
    fn capacity(&self) -> usize {
        self.unread.bytes.capacity()
    }
}

/// Has a buffer only while input is waiting.
#[derive(Default)]
pub(super) struct Reader(Option<Box<InputBuffer>>);

impl Reader {
    #[inline(always)]
    pub(super) fn has_buffer(&self) -> bool {
        self.0.is_some()
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.unread().is_none()
    }

    pub(super) fn len(&self) -> usize {
        self.unread().map_or(0, |unread| unread.bytes().len())
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn bytes(&self) -> &[u8] {
        self.unread().map_or(&[], Unread::bytes)
    }

    /// The time so far toward `timeouts.frame`.
    #[cfg(feature = "upgrade")]
    pub(super) fn frame_time(&self, now: Time) -> Duration {
        (self.0.as_ref()).map_or(Duration::ZERO, |buffer| buffer.frame_clock.spent(now))
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn set_frame_time(&mut self, spent: Duration) {
        (self.0.iter_mut()).for_each(|buffer| buffer.frame_clock.set_spent(spent));
    }

    pub(super) fn waiting_since(&self) -> Option<Time> {
        self.0.as_ref()?.frame_clock.running_since()
    }

    pub(super) fn received(&self) -> u64 {
        self.0.as_ref().map_or(0, |buffer| buffer.received)
    }

    /// Frees the capacity that an earlier user of the buffer has left.
    pub(super) fn shrink(&mut self) {
        if let Some(bytes) = self.0.as_mut().map(|buffer| &mut buffer.unread.bytes)
            && bytes.capacity() > 2 * bytes.len()
        {
            bytes.shrink_to_fit();
        }
    }

    /// Whether there is input that the service has yet to look at.
    #[inline(always)]
    pub(super) fn has_fresh_input(&self) -> bool {
        self.unread()
            .is_some_and(|unread| !unread.progress.wants_more)
    }

    #[inline(always)]
    fn unread(&self) -> Option<&Unread> {
        Some(&self.0.as_ref()?.unread).filter(|unread| !unread.bytes.is_empty())
    }

    /// Keeps what the service has left of `bytes`, which came straight from the socket.
    pub(super) fn keep_rest(
        &mut self,
        bytes: &[u8],
        progress: Progress,
        pool: &mut BufferPool<InputBuffer>,
    ) {
        let unread = &mut self.0.get_or_insert_with(|| pool.take()).unread;
        unread.bytes.extend_from_slice(&bytes[progress.taken..]);
        unread.progress = Progress {
            taken: 0,
            ..progress
        };
    }

    /// Gives a reader that holds nothing a spare buffer for a large frame, so that its first part is copied only once.
    pub(super) fn expect_frame(
        &mut self,
        search: Search,
        pools: (&mut BufferPool<InputBuffer>, &mut FramePool),
    ) {
        if let Some(buffer) = pools.1.take(search.wanted().saturating_add(SLACK)) {
            self.0.get_or_insert_with(|| pools.0.take()).unread.bytes = buffer;
        }
    }

    /// Adds new input behind what is waiting.
    pub(super) fn append(
        &mut self,
        bytes: &[u8],
        limits: (usize, bool),
        pool: &mut BufferPool<InputBuffer>,
        now: Time,
    ) {
        let unread = &mut self.0.get_or_insert_with(|| pool.take()).unread;
        if unread.bytes.capacity() - unread.bytes.len() < bytes.len() {
            unread.grow(bytes.len(), limits);
        }
        unread.bytes.extend_from_slice(bytes);
        self.note_added(bytes.len(), now);
    }

    /// The buffer of a frame that lacks so much that the socket should be read straight into it.
    #[inline]
    pub(super) fn large_frame(
        &mut self,
        max_frame: usize,
        pool: &mut FramePool,
    ) -> Option<&mut Vec<u8>> {
        let unread = &mut self.0.as_mut()?.unread;
        let lacks = (unread.progress.search.wanted()).saturating_sub(unread.bytes().len());
        if lacks == 0 || unread.bytes.len() < LARGE_FRAME / 2 || !unread.progress.wants_more {
            return None;
        }
        let least = lacks.min(LARGE_FRAME);
        let spare = unread.bytes.capacity() - unread.bytes.len();
        let whole = unread.bytes.len().saturating_add(lacks).min(max_frame) + SLACK;
        if spare < lacks
            && lacks > unread.bytes.len() / 8
            && let Some(mut buffer) = pool
                .take(whole)
                .filter(|it| it.capacity() > unread.bytes.len() + least)
        {
            buffer.extend_from_slice(&unread.bytes);
            unread.bytes = buffer;
        } else if spare < least {
            unread.grow(least, (max_frame, false));
        }
        Some(&mut unread.bytes)
    }

    /// Notes that `len` bytes have been added.
    pub(super) fn note_added(&mut self, len: usize, now: Time) {
        if let Some(buffer) = &mut self.0 {
            buffer.received = buffer.received.wrapping_add(len as u64);
            buffer.unread.progress.wants_more = false;
            buffer.frame_clock.credit(len, now);
        }
    }

    /// Has the waiting input offered again, even though nothing has been added.
    #[inline]
    pub(super) fn offer_again(&mut self) {
        if let Some(buffer) = &mut self.0 {
            buffer.unread.progress.wants_more = false;
        }
    }

    /// Takes the bytes out, so that a callback can borrow them beside the connection.
    pub(super) fn take(&mut self) -> Unread {
        let buffer = self.0.as_mut();
        buffer.map_or_else(Unread::default, |buffer| mem::take(&mut buffer.unread))
    }

    /// Puts back what the service has left of the bytes from [`take`](Self::take).
    pub(super) fn put_back(&mut self, mut unread: Unread, progress: Progress) {
        if let Some(buffer) = &mut self.0 {
            unread.advance(progress);
            buffer.unread = unread;
            if progress.taken > 0 {
                buffer.frame_clock = InputClock::default();
            }
        }
    }

    /// Runs the frame clock while the connection `is_reading` and has only a part of a frame.
    #[inline]
    pub(super) fn run_clock(&mut self, is_reading: bool, now: Time) {
        let is_partial = !self.is_empty() && !self.has_fresh_input();
        if let Some(buffer) = &mut self.0 {
            buffer.frame_clock.run(is_reading && is_partial, now);
        }
    }

    #[inline]
    pub(super) fn deadline(&self, timeout: Duration) -> Time {
        let buffer = self.0.as_ref();
        buffer.map_or(Time::NEVER, |buffer| buffer.frame_clock.deadline(timeout))
    }

    /// The bytes that count toward `max_buffered`, as of the last [`recount`](Self::recount).
    #[inline]
    pub(super) fn counted(&self) -> usize {
        self.0.as_ref().map_or(0, |buffer| buffer.counted)
    }

    /// Counts the memory in use, and returns the buffer to the pool if it is empty.
    #[inline]
    pub(super) fn recount(&mut self, pool: &mut BufferPool<InputBuffer>) {
        match self.0.take() {
            Some(mut buffer) if buffer.unread.bytes.is_empty() => {
                (buffer.counted, buffer.frame_clock) = Default::default();
                pool.give(buffer);
            }
            Some(mut buffer) => {
                buffer.counted = buffer.footprint();
                self.0 = Some(buffer);
            }
            None => {}
        }
    }
}
