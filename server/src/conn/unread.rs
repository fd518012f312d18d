//! The bytes that a service has not taken, and how their buffer grows and shrinks.

use super::frame_pool::{FramePool, PooledFrame};
use super::input::Search;
use super::shared_input::SharedInput;
use crate::sys;
use bytes::Bytes;
use std::mem;
use std::sync::Arc;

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

/// What limits the growth of a buffer.
#[derive(Clone, Copy)]
pub(super) struct Growth {
    pub(super) max_frame: usize,
    /// Present while memory is tight: the largest buffer that may be in memory twice while it grows.
    pub(super) largest_copy: Option<usize>,
}

/// Bytes that the service has not taken.
#[derive(Default)]
pub(crate) struct Unread {
    bytes: Vec<u8>,
    progress: Progress,
}

/// What is left of [`Unread`] bytes after a callback has seen them.
pub(crate) struct Remainder {
    pub(super) unread: Unread,
    /// The callback has taken something, so the bytes that are left begin a new frame.
    pub(super) is_new_frame: bool,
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

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Whether the service has seen the bytes, and cannot go on without more.
    #[inline(always)]
    pub(super) fn wants_more(&self) -> bool {
        self.progress.wants_more
    }

    /// How many more bytes the frame is known to need.
    #[inline]
    pub(super) fn lacking(&self) -> usize {
        self.search().wanted().saturating_sub(self.bytes().len())
    }

    #[inline]
    pub(super) fn offer_again(&mut self) {
        self.progress.wants_more = false;
    }

    /// Frees the spare capacity, unless that is about what growing leaves while memory is tight.
    /// Bytes that have been taken go too, once they are more than the rest, which has to move for that.
    pub(super) fn shrink(&mut self) {
        if self.progress.taken > self.bytes().len() {
            self.bytes.drain(..mem::take(&mut self.progress.taken));
        }
        if self.room() > self.bytes.len() / 4 {
            self.bytes.shrink_to_fit();
        }
    }

    /// Keeps what the service has left of `bytes`. A large frame goes straight into a buffer from
    /// `spares`, so that its first part is copied only once.
    pub(super) fn keep_rest(
        &mut self,
        bytes: &[u8],
        progress: Progress,
        spares: Option<&mut FramePool>,
    ) {
        let rest = &bytes[progress.taken..];
        let has_begun_large_frame = rest.len() >= LARGE_FRAME / 2 && progress.wants_more;
        if let Some(spares) = spares.filter(|_| has_begun_large_frame && self.is_empty()) {
            self.move_to_spare(progress.search.wanted(), spares);
        }
        self.bytes.extend_from_slice(rest);
        self.progress = Progress {
            taken: 0,
            ..progress
        };
    }

    pub(super) fn append(&mut self, bytes: &[u8], growth: Growth) {
        if self.room() < bytes.len() {
            self.grow(bytes.len(), growth);
        }
        self.bytes.extend_from_slice(bytes);
    }

    /// The buffer, with room in it, if the frame lacks so much that the socket should be read straight into it.
    #[inline]
    pub(super) fn large_frame(
        &mut self,
        growth: Growth,
        spares: &mut FramePool,
    ) -> Option<&mut Vec<u8>> {
        let (len, lacks) = (self.bytes.len(), self.lacking());
        if lacks == 0 || len < LARGE_FRAME / 2 || !self.wants_more() {
            return None;
        }
        // A frame that asks for its parts one by one must not be copied for each.
        if self.room() < lacks && lacks > len / 8 {
            self.move_to_spare(len.saturating_add(lacks).min(growth.max_frame), spares);
        }
        let least = lacks.min(LARGE_FRAME);
        if self.room() < least {
            self.grow(least, growth);
        }
        Some(&mut self.bytes)
    }

    /// Drops what the service has taken. The rest is moved to the front only when the service waits
    /// for more, and so each byte moves at most once.
    pub(crate) fn advance(mut self, progress: Progress) -> Remainder {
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
        Remainder {
            unread: self,
            is_new_frame: progress.taken > 0,
        }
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

    fn room(&self) -> usize {
        self.bytes.capacity() - self.bytes.len()
    }

    /// Moves the bytes to a spare buffer for a frame of `len` bytes, if there is one.
    fn move_to_spare(&mut self, len: usize, spares: &mut FramePool) {
        if let Some(mut spare) = spares.take(len.max(self.bytes.len()).saturating_add(SLACK)) {
            spare.extend_from_slice(&self.bytes);
            self.bytes = spare;
        }
    }

    /// Makes room for at least `more` bytes. The capacity doubles unless memory is tight, but not
    /// beyond what the largest frame needs. It may quadruple to reach a frame's known size.
    fn grow(&mut self, more: usize, growth: Growth) {
        let (len, capacity) = (self.bytes.len(), self.bytes.capacity());
        let wanted = (self.progress.taken + SLACK).saturating_add(self.search().wanted());
        let grown = match growth.largest_copy {
            Some(_) => capacity + capacity / 8,
            None if wanted > len + more => wanted.clamp(capacity + capacity / 8, 4 * capacity),
            None => 2 * capacity,
        };
        let grown = (grown.min(growth.max_frame.saturating_add(more))).max(len + more);
        match growth.largest_copy.is_some_and(|largest| len > largest) {
            true => self.bytes = sys::move_in_steps(mem::take(&mut self.bytes), grown),
            false => self.bytes.reserve_exact(grown - len),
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

    /// Ends the sharing, and drops what the service has taken. If the service has kept a part of the
    /// buffer, the rest is copied to a new one.
    pub(crate) fn advance(self, progress: Progress, input: &mut SharedInput) -> Remainder {
        input.clear();
        let Self(SharedBuffer(mut frame), before) = self;
        let end_of_taken = before.taken + progress.taken;
        // Only a frame whose size is known takes a buffer from the pool, so only such a one returns it.
        let goes_to_pool =
            end_of_taken == frame.bytes.len() && before.search.wanted() >= LARGE_FRAME;
        if let Some(PooledFrame { bytes, .. }) = Arc::get_mut(&mut frame).filter(|_| !goes_to_pool)
        {
            let bytes = mem::take(bytes);
            return Unread {
                bytes,
                progress: before,
            }
            .advance(progress);
        }
        let mut unread = Unread::default();
        unread.keep_rest(&frame.bytes[before.taken..], progress, None);
        Remainder {
            unread,
            is_new_frame: progress.taken > 0,
        }
    }
}
