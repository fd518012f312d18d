//! What a connection needs only some of the time, and the pool that lends it.

use super::close_reason::CloseReason;
use super::deadlines::{FrameClock, Stall};
use super::output::Output;
use super::receiving::Unread;
use coreloop_loop::Time;

/// Most memory that a worker keeps in spare buffers: for good, and while they are in use.
const KEPT_BYTES: usize = 2 << 20;
const POOL_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Buffers {
    pub(super) unread: Unread,
    pub(super) frame_clock: FrameClock,
    pub(super) output: Output,
    /// The last turn left more than `max_write_buffer`.
    pub(super) overloaded: bool,
    pub(super) stall: Option<Stall>,
    /// Why the connection is closing.
    pub(super) reason: Option<CloseReason>,
    /// When its present phase runs out.
    pub(super) phase_until: Time,
    /// Bytes last counted toward `max_buffered`.
    pub(super) counted: usize,
}

impl Buffers {
    #[inline]
    pub(super) fn is_needed(&self) -> bool {
        !self.output.is_empty() || !self.unread.is_empty() || self.stall.is_some()
    }

    #[inline]
    pub(super) fn held(&self) -> usize {
        self.unread.capacity() + self.output.in_memory()
    }

    #[inline]
    fn footprint(&self) -> usize {
        size_of::<Self>() + self.unread.capacity() + self.output.capacity()
    }
}

/// Spare buffers, so that a steady exchange allocates nothing and a quiet connection holds nothing.
#[derive(Default)]
pub(crate) struct Pool {
    #[allow(clippy::vec_box, reason = "the boxes are what is reused")]
    spare: Vec<Box<Buffers>>,
    bytes: usize,
    /// This many have not been taken since the last trim.
    unused: usize,
}

impl Pool {
    #[inline(never)] // Once per turn, but its callers are in every write.
    pub(super) fn take(&mut self) -> Box<Buffers> {
        self.unused = self.unused.min(self.spare.len().saturating_sub(1));
        self.spare
            .pop()
            .inspect(|buffers| self.bytes -= buffers.footprint())
            .unwrap_or_default()
    }

    #[inline]
    pub(crate) fn has_surplus(&self) -> bool {
        self.bytes > KEPT_BYTES
    }

    /// Frees the surplus that has not been used since the last call.
    pub(crate) fn trim(&mut self) {
        let mut unused = self.unused;
        self.spare.retain(|buffers| {
            let is_freed = unused > 0 && self.bytes > KEPT_BYTES;
            if is_freed {
                (unused, self.bytes) = (unused - 1, self.bytes - buffers.footprint());
            }
            !is_freed
        });
        self.unused = self.spare.len();
    }

    /// Takes back buffers that are no longer [needed](Buffers::is_needed).
    #[inline]
    pub(super) fn give(&mut self, buffers: Box<Buffers>) {
        let bytes = self.bytes + buffers.footprint();
        if bytes <= POOL_BYTES {
            self.bytes = bytes;
            self.spare.push(buffers);
        }
    }
}
