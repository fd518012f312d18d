//! The output that waits for a connection's peer, and whether there is too much of it.

use super::buffer_pool::{BufferPool, Reusable};
use super::deadlines::StallClock;
use super::lag::Lag;
use super::memory::Holding;
use super::output::{Chunk, Output, Ticket};
use super::reply::{OpenRoute, ReplyRoute};
use super::reply_window::{RecentSize, ReplyWindow};
use coreloop_loop::Time;
use std::sync::Arc;
use std::time::Duration;

/// About what a service keeps for a deferred reply: the `Reply`, and a timer or a closure that holds it.
const BYTES_PER_PENDING: usize = 128;

#[derive(Default)]
pub(super) struct OutputBuffer {
    queue: Output,
    high_water: usize,
    files_high_water: usize,
    /// The queue has passed the high-water mark, and not yet fallen to half of it.
    is_congested: bool,
    /// A flush between two callbacks has taken the queue below half of the mark. The end of the turn
    /// has yet to end the congestion, and to run `on_writable`.
    is_relieved: bool,
    /// The last turn left more than `max_write_buffer`, apart from the exempt bytes.
    is_overloaded: bool,
    /// Present while output waits for the peer.
    stall: Option<StallClock>,
    /// What was last counted toward the worker's total.
    counted: Holding,
    /// At most this many of the queued bytes are deferred replies or published messages, which have
    /// limits of their own.
    exempt_bytes: usize,
    lag: Lag,
    window: ReplyWindow,
    route: OpenRoute,
}

impl OutputBuffer {
    #[inline]
    fn is_needed(&self) -> bool {
        !self.queue.is_empty() | self.is_congested | self.stall.is_some()
    }

    #[inline(never)]
    fn reset(&mut self) {
        self.route.close_if_used();
        (self.counted, self.window) = Default::default();
        (self.is_overloaded, self.lag) = Default::default();
    }

    /// Whether the queue is above the high-water marks, divided by `divisor`.
    fn is_above_mark(&self, divisor: usize) -> bool {
        self.queue.len() > self.high_water / divisor
            || self.queue.files() > self.files_high_water / divisor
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
    /// The queue is below the high-water mark, and takes no more memory than before.
    Queued,
    NeedsCheck,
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

    /// `high_water` has the marks for bytes and for files.
    #[inline]
    pub(super) fn acquire(
        &mut self,
        pool: &mut BufferPool<OutputBuffer>,
        high_water: (usize, usize),
    ) {
        let buffer = self.0.get_or_insert_with(|| pool.take());
        (buffer.high_water, buffer.files_high_water) = high_water;
        buffer.queue.check_above(buffer.high_water);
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

    /// The part of [`len`](Self::len) that is not in files.
    #[inline]
    pub(super) fn in_memory(&self) -> usize {
        self.0.as_ref().map_or(0, |buffer| buffer.queue.in_memory())
    }

    #[inline]
    pub(super) fn has_left_over(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|buffer| buffer.lag.left_over() > 0)
    }

    /// See [`Lag::is_beyond`].
    pub(super) fn lags_beyond(&mut self, limit: usize, grace: Duration, now: Time) -> bool {
        (self.0.as_mut()).is_some_and(|buffer| {
            buffer
                .lag
                .is_beyond(limit, buffer.queue.in_memory(), grace, now)
        })
    }

    /// Keeps bytes that have just been queued from counting toward `max_write_buffer`.
    #[inline]
    pub(super) fn exempt(&mut self, bytes: usize) {
        self.0
            .iter_mut()
            .for_each(|buffer| buffer.exempt_bytes += bytes);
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
        match buffer.queue.needs_check() {
            true => Written::NeedsCheck,
            false => Written::Queued,
        }
    }

    /// Drops all queued bytes, because they can no longer be sent.
    pub(super) fn discard(&mut self) {
        if let Some(buffer) = &mut self.0 {
            buffer.queue.discard();
            buffer.route.close();
            buffer.is_relieved = false;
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
            let is_above = buffer.is_above_mark(1);
            buffer.is_congested |= is_above;
            buffer.is_relieved &= !is_above;
        }
    }

    /// For after a flush between two callbacks.
    pub(super) fn check_relief(&mut self) {
        if let Some(buffer) = &mut self.0 {
            buffer.is_relieved = buffer.is_congested && !buffer.is_above_mark(2);
        }
    }

    #[inline(always)]
    pub(super) fn is_relieved(&self) -> bool {
        self.0.as_ref().is_some_and(|buffer| buffer.is_relieved)
    }

    /// Judges the queue that the turn's last flush has left. True if congestion has just ended.
    /// That happens at half of the mark, so that a producer is woken for a good amount.
    #[inline]
    pub(super) fn review(&mut self, max_write_buffer: usize) -> bool {
        let Some(buffer) = &mut self.0 else {
            return false;
        };
        buffer.exempt_bytes = buffer.exempt_bytes.min(buffer.queue.in_memory());
        buffer.is_overloaded = buffer.queue.in_memory() - buffer.exempt_bytes > max_write_buffer;
        buffer.is_relieved = false;
        buffer.lag.end_turn(buffer.queue.in_memory());
        let has_ended = buffer.is_congested && !buffer.is_above_mark(2);
        buffer.is_congested &= !has_ended;
        has_ended
    }

    /// Whether the kernel has output that the peer is not taking.
    #[inline]
    pub(super) fn is_stalled(&self) -> bool {
        self.0.as_ref().is_some_and(|buffer| buffer.stall.is_some())
    }

    #[inline]
    pub(super) fn stalled_since(&self) -> Option<Time> {
        Some(self.0.as_ref()?.stall?.since())
    }

    /// Notes that the kernel has taken a part of the queue.
    pub(super) fn note_progress(&mut self) {
        if let Some(buffer) = &mut self.0 {
            if buffer.stall.is_some() {
                buffer.lag.note_room();
            }
            buffer.stall = None;
        }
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

    /// What the output holds, as of the last [`count`](Self::count).
    #[inline]
    pub(super) fn counted(&self) -> Holding {
        self.0
            .as_ref()
            .map_or_else(Holding::default, |buffer| buffer.counted)
    }

    #[inline]
    pub(super) fn count(&mut self) {
        if let Some(buffer) = &mut self.0 {
            let (own_bytes, files) = (buffer.queue.own_bytes(), buffer.queue.files());
            buffer.queue.check_above(buffer.high_water);
            buffer.counted = Holding {
                bytes: buffer.footprint() + own_bytes + buffer.queue.pending() * BYTES_PER_PENDING,
                expected: buffer.window.beyond_first(),
                files,
            };
        }
    }

    pub(super) fn shrink(&mut self) {
        self.queue().into_iter().for_each(Output::shrink);
    }

    /// Returns the buffer of a writer that is at rest to the pool. The caller takes care of what was counted.
    #[inline(always)]
    pub(super) fn release(&mut self, pool: &mut BufferPool<OutputBuffer>) {
        if let Some(mut buffer) = self.0.take() {
            // A buffer that was never counted has had no backlog and no deferred reply.
            if buffer.counted.bytes > 0 {
                buffer.reset();
            }
            buffer.exempt_bytes = 0;
            pool.give(buffer);
        }
    }
}

/// # Deferred replies
impl Writer {
    /// Counts a reply, and returns where it is to be sent. `route` is the worker's index, and a way
    /// to make a route to that worker.
    pub(super) fn defer(
        &mut self,
        in_order: bool,
        size: Option<usize>,
        route: (usize, impl FnOnce() -> ReplyRoute),
    ) -> Option<(Arc<ReplyRoute>, Ticket)> {
        let buffer = self.0.as_mut()?;
        size.into_iter()
            .for_each(|size| buffer.window.reserve(size));
        Some((
            buffer.route.get(route.0, route.1),
            buffer.queue.reserve(in_order),
        ))
    }

    /// False if the ticket's place has been taken back.
    pub(super) fn fill(
        &mut self,
        ticket: Ticket,
        stated: Option<usize>,
        reply: Option<Chunk>,
    ) -> bool {
        let Some(buffer) = &mut self.0 else {
            return false;
        };
        let len = reply.as_ref().map_or(0, Chunk::len);
        buffer.window.fill(stated, len);
        buffer.exempt_bytes += len;
        buffer.queue.fill(ticket, reply)
    }

    /// Counts the replies to forwarded requests, whose size the worker's budget covers.
    #[inline]
    pub(super) fn keep_place(&mut self, in_order: bool) -> Option<Ticket> {
        let buffer = self.0.as_mut()?;
        buffer.window.reserve(0);
        Some(buffer.queue.reserve(in_order))
    }

    /// Has `fill` put `len` bytes in a place from [`keep_place`](Self::keep_place). Returns whether
    /// the queue needs a check.
    #[inline]
    pub(super) fn fill_place(&mut self, len: usize, fill: impl FnOnce(&mut Output)) -> bool {
        self.0.as_mut().is_some_and(|buffer| {
            buffer.window.fill(Some(0), len);
            buffer.exempt_bytes += len;
            fill(&mut buffer.queue);
            buffer.queue.needs_check()
        })
    }

    /// Tells those who work on the pending replies that these are no longer wanted.
    pub(super) fn cancel_replies(&mut self) {
        self.0.iter_mut().for_each(|buffer| buffer.route.close());
    }

    /// The likely size of the pending replies.
    #[inline]
    pub(super) fn expect_replies(
        &mut self,
        of_worker: RecentSize,
        window: usize,
        now: Time,
    ) -> usize {
        self.0.as_mut().map_or(0, |buffer| {
            (buffer.window).estimate(buffer.queue.pending(), of_worker, window, now)
        })
    }

    /// When more replies may be deferred, even though none has come.
    #[inline]
    pub(super) fn window_deadline(&self) -> Time {
        self.0
            .as_ref()
            .map_or(Time::NEVER, |buffer| buffer.window.deadline())
    }
}

/// # Upgrades
#[cfg(feature = "upgrade")]
impl Writer {
    pub(super) fn parts(&self) -> impl Iterator<Item = super::output::Part<'_>> {
        self.0.iter().flat_map(|buffer| buffer.queue.parts())
    }

    /// Has `on_writable` run once the queue is short, even if it is so already.
    pub(super) fn set_congested(&mut self) {
        self.0
            .iter_mut()
            .for_each(|buffer| buffer.is_congested = true);
    }
}
