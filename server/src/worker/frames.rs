//! The bookkeeping of calling `on_data` frame after frame.

use crate::conn::{FrameTooLarge, Input, Progress, Search};
use std::mem;

/// The bytes that one read has made available, and how far the service has got with them.
#[derive(Clone, Copy)]
pub(crate) struct FrameLoop<'a> {
    bytes: &'a [u8],
    max_frame: usize,
    progress: Progress,
    /// How many more calls this connection may have before the others get their turn.
    calls_left: usize,
}

impl<'a> FrameLoop<'a> {
    #[inline(always)]
    pub(super) fn new(bytes: &'a [u8], search: Search, max_frame: usize, calls: usize) -> Self {
        Self {
            bytes,
            max_frame,
            progress: Progress {
                search,
                ..Progress::default()
            },
            calls_left: calls,
        }
    }

    /// The input for the next call. Showing no more than `max_frame` makes that limit exact,
    /// however the bytes arrived.
    #[inline(always)]
    pub(crate) fn input(&mut self) -> Input<'a> {
        let rest = &self.bytes[self.progress.taken..];
        let shown = &rest[..rest.len().min(self.max_frame)];
        Input::resume(shown, self.max_frame, mem::take(&mut self.progress.search))
    }

    /// Counts a call that took this many bytes, and returns whether another can follow.
    #[inline(always)]
    pub(crate) fn advance(&mut self, taken: usize) -> bool {
        self.progress.taken += taken;
        self.calls_left -= 1;
        taken > 0 && self.progress.taken < self.bytes.len() && self.calls_left > 0
    }

    /// Notes that the service has taken nothing, so that more must be read. If it has `asked_again`,
    /// it may only be busy: then a full buffer is no error, and just stops the reading.
    pub(crate) fn await_more(
        &mut self,
        search: Search,
        asked_again: bool,
    ) -> Result<(), FrameTooLarge> {
        let has_room = self.bytes.len() - self.progress.taken < self.max_frame;
        (self.progress.search, self.progress.wants_more) = (search, has_room);
        match has_room || asked_again {
            true => Ok(()),
            false => Err(FrameTooLarge {
                max: self.max_frame,
            }),
        }
    }

    #[inline(always)]
    pub(super) fn taken(&self) -> usize {
        self.progress.taken
    }

    #[inline(always)]
    pub(super) fn finish(self) -> (Progress, usize) {
        (self.progress, self.calls_left)
    }
}
