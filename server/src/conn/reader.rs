//! The input that a connection has read and that its service has not taken.

use super::buffer_pool::{BufferPool, Reusable};
use super::deadlines::InputClock;
use super::input::Search;
use coreloop_loop::Time;
use std::mem;
use std::time::Duration;

/// An input buffer may stay this large, however little it holds.
const KEPT_CAPACITY: usize = 128 << 10;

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

    /// Bytes are moved to the front only when the service waits for more, and so at most once each.
    fn advance(&mut self, progress: Progress) {
        self.progress = Progress {
            taken: self.progress.taken + progress.taken,
            ..progress
        };
        if progress.wants_more || self.bytes().is_empty() {
            self.bytes.drain(..mem::take(&mut self.progress.taken));
            if self.bytes.capacity() > KEPT_CAPACITY.max(4 * self.bytes.len()) {
                self.bytes.shrink_to_fit();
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

    /// Adds new input behind what is waiting.
    pub(super) fn append(
        &mut self,
        bytes: &[u8],
        (max_frame, is_tight): (usize, bool),
        pool: &mut BufferPool<InputBuffer>,
        now: Time,
    ) {
        let buffer = self.0.get_or_insert_with(|| pool.take());
        let held = &mut buffer.unread.bytes;
        if held.capacity() - held.len() < bytes.len() {
            // The capacity doubles unless memory is tight, but not beyond what the largest frame needs.
            let step = held.capacity() / if is_tight { 8 } else { 1 };
            let grown = (held.capacity() + step).min(max_frame.saturating_add(bytes.len()));
            held.reserve_exact(bytes.len().max(grown.saturating_sub(held.len())));
        }
        held.extend_from_slice(bytes);
        buffer.received = buffer.received.wrapping_add(bytes.len() as u64);
        buffer.unread.progress.wants_more = false;
        buffer.frame_clock.credit(bytes.len(), now);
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
