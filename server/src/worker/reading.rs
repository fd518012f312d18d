//! The frame loop: from a readable socket to calls of `on_data`.

use super::{Host, Service};
use crate::conn::{CloseReason, FrameTooLarge, Input, Progress, Search, Stream};
use crate::observe::metrics::Activity;
use coreloop_loop::Loop;
use std::mem;

/// What one connection may do before the others get their turn.
const READS_AT_ONCE: usize = 2;
const FRAMES_AT_ONCE: usize = 1024;

/// Aligned, as the kernel copies faster into that.
#[repr(align(4096))]
pub(super) struct ReadBuffer([u8; 64 << 10]);

impl ReadBuffer {
    pub(super) fn new() -> Box<Self> {
        Box::new(Self([0; 64 << 10]))
    }
}

impl<S: Service> Host<S> {
    /// Reads and delivers within the budget. What that leaves is found at the end of the turn.
    #[inline(always)]
    pub(super) fn read(&mut self, lp: &mut Loop<Self>, index: usize) {
        let mut buffer = self.read_buffer.take().expect("reads don't nest");
        let mut frames = FRAMES_AT_ONCE;
        for _ in 0..READS_AT_ONCE {
            if self.table[index].wants_to_splice() && self.table.splice(index, lp.now()) {
                continue;
            }
            let (conn, common) = self.table.edit(index);
            let direct = if conn.can_receive() {
                conn.receive(&mut buffer.0, common, lp.now())
            } else {
                0
            };
            if direct > 0 {
                self.deliver_direct(lp, index, &buffer.0[..direct], &mut frames);
            } else if conn.has_fresh_input() {
                self.deliver_unread(lp, index, &mut frames);
            }
            if frames == 0 || !self.table[index].can_receive() {
                break;
            }
        }
        self.read_buffer = Some(buffer);
        if self.table.edit(index).0.take_end_of_input() {
            self.deliver_end(lp, index);
        }
    }

    #[inline(always)]
    fn deliver_direct(
        &mut self,
        lp: &mut Loop<Self>,
        index: usize,
        bytes: &[u8],
        frames: &mut usize,
    ) {
        self.table.lend(index, bytes);
        let progress = self.offer(lp, index, bytes, Search::default(), frames);
        self.table.lend(index, &[]);
        let (conn, common) = self.table.edit(index);
        conn.keep_rest(bytes, progress, common);
        if conn.has_loan() || conn.backlog() >= Stream::LARGE {
            conn.flush(bytes, common, lp.now());
        }
    }

    #[inline(never)]
    fn deliver_unread(&mut self, lp: &mut Loop<Self>, index: usize, frames: &mut usize) {
        let unread = self.table.edit(index).0.lend_unread();
        let progress = self.offer(lp, index, unread.bytes(), unread.search(), frames);
        let (conn, common) = self.table.edit(index);
        conn.return_unread(unread, progress, common);
    }

    #[inline(never)]
    fn deliver_end(&mut self, lp: &mut Loop<Self>, index: usize) {
        let (conn, common) = self.table.edit(index);
        if conn.is_cut_short() {
            return conn.close(CloseReason::Truncated, common);
        }
        let unread = conn.take_unread(common);
        let mut rest = Input::new(unread.bytes());
        self.call_conn(lp, index, Activity::Eof, |service, conn, session| {
            service.on_eof(conn, session, &mut rest)
        });
        if !rest.peek().is_empty() {
            self.table.edit(index).0.blame_truncation();
        }
    }

    /// Calls `on_data` for as long as it takes something and nothing speaks against it.
    #[inline]
    fn offer(
        &mut self,
        lp: &mut Loop<Self>,
        index: usize,
        bytes: &[u8],
        search: Search,
        frames: &mut usize,
    ) -> Progress {
        if self.table[index].relays() {
            self.table.relay(index, bytes, lp.now());
            return Progress {
                taken: bytes.len(),
                ..Progress::default()
            };
        }
        let max = self.table.common.rules.max_frame;
        let mut progress = Progress {
            search,
            ..Progress::default()
        };
        self.core.outboxes.begin_frames();
        self.call_conn(lp, index, Activity::Data, |service, conn, session| {
            loop {
                // Showing no more than the limit makes it exact, however the bytes arrived.
                let rest = &bytes[progress.taken..];
                let shown = &rest[..rest.len().min(max)];
                let mut input = Input::resume(shown, max, mem::take(&mut progress.search));
                service.on_data(conn, session, &mut input)?;
                let taken = shown.len().saturating_sub(input.peek().len());
                progress.taken += taken;
                if taken == 0 {
                    progress.search = input.search;
                }
                *frames -= 1;

                let goes_on = conn.commit(taken);
                if goes_on && taken == 0 && shown.len() == max {
                    return Err(FrameTooLarge { max }.into());
                }
                progress.wants_more = goes_on && taken == 0;
                if !goes_on || taken == 0 || taken == rest.len() || *frames == 0 {
                    return Ok(());
                }
            }
        });
        progress
    }
}
