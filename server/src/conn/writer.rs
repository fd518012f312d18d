//! The output that waits for a connection's peer, and whether there is too much of it.

use super::buffer_pool::{BufferPool, Reusable};
use super::deadlines::StallClock;
use super::output::{Output, Ticket};
use bytes::Bytes;
use coreloop_loop::Time;
use std::time::Duration;

/// More queued files than this congest a connection, since each may hold a descriptor.
const FILES_HIGH_WATER: usize = 16;

#[derive(Default)]
pub(super) struct OutputBuffer {
    queue: Output,
    high_water: usize,
    /// The queue has passed the high-water mark, and not yet fallen to half of it.
    is_congested: bool,
    /// The last turn left more than `max_write_buffer`.
    is_overloaded: bool,
    /// Present while output waits for the peer.
    stall: Option<StallClock>,
    /// The bytes that were last counted toward `max_buffered`.
    counted: usize,
}

impl OutputBuffer {
    #[inline]
    fn is_needed(&self) -> bool {
        !self.queue.is_empty() | self.is_congested | self.stall.is_some()
    }

    /// Whether the queue is above the high-water marks, divided by `divisor`.
    fn is_above_mark(&self, divisor: usize) -> bool {
        self.queue.len() > self.high_water / divisor
            || self.queue.files() > FILES_HIGH_WATER / divisor
    }
}

impl Reusable for OutputBuffer {
    #[inline]
    fn capacity(&self) -> usize {
        self.queue.capacity()
    }
}

/// What became of a write.
pub(super) enum Written {
    BelowMark,
    AboveMark,
    /// Nothing was queued, because the peer is more than `max_write_buffer` behind.
    Refused,
}

/// Has a buffer only while output is waiting. Calls that add to it need [`acquire`](Self::acquire) first.
#[derive(Default)]
pub(super) struct Writer(Option<Box<OutputBuffer>>);

impl Writer {
    #[inline(always)]
    pub(super) fn has_buffer(&self) -> bool {
        self.0.is_some()
    }

    #[inline]
    pub(super) fn acquire(&mut self, pool: &mut BufferPool<OutputBuffer>, high_water: usize) {
        self.0.get_or_insert_with(|| pool.take()).high_water = high_water;
    }

    /// False if there is no buffer.
    #[inline(always)]
    pub(super) fn has(&self, test: impl FnOnce(&Output) -> bool) -> bool {
        self.0.as_ref().is_some_and(|buffer| test(&buffer.queue))
    }

    #[inline(always)]
    pub(super) fn queue(&mut self) -> Option<&mut Output> {
        Some(&mut self.0.as_mut()?.queue)
    }

    /// Bytes that have been written, and that the kernel has not taken.
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |buffer| buffer.queue.len())
    }

    /// Deferred replies that have yet to come.
    #[inline]
    pub(super) fn pending(&self) -> usize {
        self.0.as_ref().map_or(0, |buffer| buffer.queue.pending())
    }

    #[inline(always)]
    pub(super) fn write(&mut self, write: impl FnOnce(&mut Output)) -> Written {
        let Some(buffer) = self.0.as_mut().filter(|buffer| !buffer.is_overloaded) else {
            return Written::Refused;
        };
        write(&mut buffer.queue);
        match buffer.queue.len() > buffer.high_water {
            true => Written::AboveMark,
            false => Written::BelowMark,
        }
    }

    /// False if the ticket's place has been taken back.
    pub(super) fn fill(&mut self, ticket: Ticket, reply: Option<Bytes>) -> bool {
        self.queue().is_some_and(|queue| queue.fill(ticket, reply))
    }

    /// Drops all queued bytes, because they can no longer be sent.
    pub(super) fn discard(&mut self) {
        if let Some(buffer) = &mut self.0 {
            buffer.queue.discard();
            (buffer.stall, buffer.is_congested, buffer.is_overloaded) = (None, false, false);
        }
    }

    #[inline(always)]
    pub(super) fn is_congested(&self) -> bool {
        self.0.as_ref().is_some_and(|buffer| buffer.is_congested)
    }

    /// Marks the connection as congested if its queue is above the high-water mark.
    pub(super) fn check_congestion(&mut self) {
        if let Some(buffer) = &mut self.0 {
            buffer.is_congested |= buffer.is_above_mark(1);
        }
    }

    /// Judges the queue that the turn's last flush has left. True if congestion has just ended.
    /// That happens at half of the mark, so that a producer is woken for a good amount.
    #[inline]
    pub(super) fn review(&mut self, max_write_buffer: usize) -> bool {
        let Some(buffer) = &mut self.0 else {
            return false;
        };
        buffer.is_overloaded = buffer.queue.in_memory() > max_write_buffer;
        let has_ended = buffer.is_congested && !buffer.is_above_mark(2);
        buffer.is_congested &= !has_ended;
        has_ended
    }

    /// Whether the kernel has output that the peer is not taking.
    #[inline]
    pub(super) fn is_stalled(&self) -> bool {
        self.0.as_ref().is_some_and(|buffer| buffer.stall.is_some())
    }

    /// Starts the stall clock, unless it is running.
    pub(super) fn stall(&mut self, now: Time) -> Option<&mut StallClock> {
        Some(self.0.as_mut()?.stall.get_or_insert(StallClock::new(now)))
    }

    #[inline]
    pub(super) fn end_stall(&mut self) {
        if let Some(buffer) = &mut self.0 {
            buffer.stall = None;
        }
    }

    /// When the stall clock needs its next sample.
    #[inline]
    pub(super) fn deadline(&self, timeout: Duration) -> Time {
        let stall = self.0.as_ref().and_then(|buffer| buffer.stall.as_ref());
        stall.map_or(Time::NEVER, |stall| stall.next_sample(timeout))
    }

    #[inline]
    pub(super) fn is_at_rest(&self) -> bool {
        self.0.as_ref().is_none_or(|buffer| !buffer.is_needed())
    }

    /// The bytes that count toward `max_buffered`, as of the last [`recount`](Self::recount).
    pub(super) fn counted(&self) -> usize {
        self.0.as_ref().map_or(0, |buffer| buffer.counted)
    }

    /// Counts the memory in use, and returns the buffer to the pool if it is not needed.
    #[inline]
    pub(super) fn recount(&mut self, pool: &mut BufferPool<OutputBuffer>) {
        if let Some(buffer) = &mut self.0 {
            buffer.counted = buffer.queue.in_memory();
        }
        if self.is_at_rest() {
            self.release(pool);
        }
    }

    /// Returns the buffer of a writer that is at rest, and has nothing counted, to the pool.
    #[inline]
    pub(super) fn release(&mut self, pool: &mut BufferPool<OutputBuffer>) {
        if let Some(mut buffer) = self.0.take() {
            buffer.is_overloaded = false;
            pool.give(buffer);
        }
    }
}
