//! A connection's waiting input, with its clock and its count toward `max_buffered`.

use super::buffer_pool::{BufferPool, Reusable};
use super::deadlines::InputClock;
use super::frame_pool::FramePool;
use super::unread::{Growth, Progress, Remainder, Unread};
use coreloop_loop::Time;
use std::mem;
use std::time::Duration;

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
        self.unread.capacity()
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

    pub(super) fn lacking(&self) -> usize {
        self.unread().map_or(0, Unread::lacking)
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

    pub(super) fn shrink(&mut self) {
        self.0.iter_mut().for_each(|buffer| buffer.unread.shrink());
    }

    /// Whether there is input that the service has yet to look at.
    #[inline(always)]
    pub(super) fn has_fresh_input(&self) -> bool {
        self.unread().is_some_and(|unread| !unread.wants_more())
    }

    #[inline(always)]
    fn unread(&self) -> Option<&Unread> {
        Some(&self.0.as_ref()?.unread).filter(|unread| !unread.is_empty())
    }

    /// See [`Unread::keep_rest`].
    pub(super) fn keep_rest(
        &mut self,
        bytes: &[u8],
        progress: Progress,
        (pool, spares): (&mut BufferPool<InputBuffer>, Option<&mut FramePool>),
    ) {
        let unread = &mut self.0.get_or_insert_with(|| pool.take()).unread;
        unread.keep_rest(bytes, progress, spares);
    }

    /// Adds new input behind what is waiting.
    pub(super) fn append(
        &mut self,
        bytes: &[u8],
        growth: Growth,
        pool: &mut BufferPool<InputBuffer>,
        now: Time,
    ) {
        let unread = &mut self.0.get_or_insert_with(|| pool.take()).unread;
        unread.append(bytes, growth);
        self.note_added(bytes.len(), now);
    }

    /// See [`Unread::large_frame`].
    #[inline]
    pub(super) fn large_frame(
        &mut self,
        growth: Growth,
        spares: &mut FramePool,
    ) -> Option<&mut Vec<u8>> {
        self.0.as_mut()?.unread.large_frame(growth, spares)
    }

    /// Notes that `len` bytes have been added.
    pub(super) fn note_added(&mut self, len: usize, now: Time) {
        if let Some(buffer) = &mut self.0 {
            buffer.received = buffer.received.wrapping_add(len as u64);
            buffer.unread.offer_again();
            buffer.frame_clock.credit(len, now);
        }
    }

    /// Has the waiting input offered again, even though nothing has been added.
    #[inline]
    pub(super) fn offer_again(&mut self) {
        if let Some(buffer) = &mut self.0 {
            buffer.unread.offer_again();
        }
    }

    /// Takes the bytes out, so that a callback can borrow them beside the connection.
    pub(super) fn take(&mut self) -> Unread {
        let buffer = self.0.as_mut();
        buffer.map_or_else(Unread::default, |buffer| mem::take(&mut buffer.unread))
    }

    /// Puts back what the service has left of the bytes from [`take`](Self::take).
    pub(super) fn put_back(&mut self, remainder: Remainder) {
        if let Some(buffer) = &mut self.0 {
            buffer.unread = remainder.unread;
            if remainder.is_new_frame {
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
            Some(mut buffer) if buffer.unread.is_empty() => {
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
