//! A connection's input: reading it, keeping what the service leaves, and pausing.

use super::close_reason::CloseReason;
use super::connection::{Common, Connection, Pause, Phase, Side};
use super::deadlines::FrameClock;
use super::input::Search;
use coreloop_loop::Time;
use std::mem;

/// An input buffer may stay this large, however little it holds.
const KEPT_CAPACITY: usize = 128 << 10;

/// How far the service got with some input.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub(crate) taken: usize,
    /// What was searched in vain, after what was taken.
    pub(crate) search: Search,
    /// The service has seen the rest, and cannot go on without more.
    pub(crate) wants_more: bool,
}

/// Input that the service has not taken.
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

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Whether there is input that the service has yet to look at.
    #[inline]
    fn is_fresh(&self) -> bool {
        !self.is_empty() && !self.progress.wants_more
    }

    /// Bytes are moved only when the service waits for more, and so at most once each.
    fn advance(&mut self, progress: Progress) {
        self.progress = Progress {
            taken: self.progress.taken + progress.taken,
            ..progress
        };
        if progress.wants_more || self.bytes().is_empty() {
            self.bytes.drain(..mem::take(&mut self.progress.taken));
            if self.capacity() > KEPT_CAPACITY.max(4 * self.bytes.len()) {
                self.bytes.shrink_to_fit();
            }
        }
    }
}

impl Connection {
    /// Whether input may be passed to the service.
    #[inline]
    pub(crate) fn delivers(&self) -> bool {
        self.pauses & !(Pause::Rate as u8) == 0 && self.is_open()
    }

    /// A rate holds up reading, but not what has been read.
    #[inline]
    pub(crate) fn reads_for_service(&self) -> bool {
        self.pauses == 0 && self.is_open()
    }

    /// Whether there is something to read or to deliver.
    #[inline]
    pub(crate) fn has_input(&self) -> bool {
        self.can_receive() || self.has_fresh_input() || self.has_end_to_report()
    }

    #[inline]
    pub(crate) fn has_fresh_input(&self) -> bool {
        self.delivers()
            && self
                .buffers
                .as_ref()
                .is_some_and(|buffers| buffers.unread.is_fresh())
    }

    #[inline]
    pub(super) fn has_unread(&self) -> bool {
        self.buffers
            .as_ref()
            .is_some_and(|buffers| !buffers.unread.is_empty())
    }

    #[inline]
    fn has_end_to_report(&self) -> bool {
        self.input == Side::Ending && self.delivers() && !self.has_fresh_input()
    }

    /// True once, when the service should hear that input has ended.
    #[inline]
    pub(crate) fn take_end_of_input(&mut self) -> bool {
        let report = self.has_end_to_report();
        if report {
            self.input = Side::Ended;
        }
        report
    }

    /// Whether the socket is read when it has something. A closing one is, so that a peer that
    /// writes before it reads can get to its reply.
    #[inline]
    pub(super) fn listens(&self) -> bool {
        self.input == Side::Open && (self.reads_for_service() || self.listens_without_delivering())
    }

    fn listens_without_delivering(&self) -> bool {
        match self.is_opening() {
            true => self.awaits_handshake() && self.phase != Phase::Dead,
            false => matches!(self.phase, Phase::Closing | Phase::Lingering),
        }
    }

    #[inline]
    pub(crate) fn can_receive(&self) -> bool {
        self.transport.is_readable() && self.listens() && !self.has_fresh_input()
    }

    /// Reads once. Returns how many bytes at the start of `buffer` are for the service, which is
    /// none if they were discarded or had to queue behind unread input.
    #[inline(always)]
    pub(crate) fn receive(&mut self, buffer: &mut [u8], common: &mut Common, now: Time) -> usize {
        let received = match self.is_transparent() {
            true => self.transport.receive(buffer),
            false => self.receive_filtered(buffer, common, now),
        };
        match received {
            Ok(None) => {}
            Ok(Some(0)) => self.input = Side::Ending,
            Ok(Some(_)) if !self.is_open() => {
                let patience_ends = self.buffers(common).phase_until;
                self.activity.touch(now.min(patience_ends));
            }
            Ok(Some(n)) => {
                self.has_spoken = true;
                common.received += n as u64;
                self.activity.touch(now);
                if !self.has_unread() && !self.is_opening() {
                    return n;
                }
                let buffers = self.buffers(common);
                buffers.unread.bytes.extend_from_slice(&buffer[..n]);
                buffers.unread.progress.wants_more = false;
                buffers.frame_clock.credit(n, now);
            }
            Err(error) => self.kill(CloseReason::Io(error), common),
        }
        0
    }

    /// Keeps what the service left of `bytes`, which came straight from the socket.
    #[inline]
    pub(crate) fn keep_rest(&mut self, bytes: &[u8], progress: Progress, common: &mut Common) {
        if progress.taken < bytes.len() && self.is_open() {
            let unread = &mut self.buffers(common).unread;
            unread.bytes.extend_from_slice(&bytes[progress.taken..]);
            unread.progress = Progress {
                taken: 0,
                ..progress
            };
        }
    }

    /// Takes the unread input out, so that a callback can borrow it beside the connection.
    pub(crate) fn lend_unread(&mut self) -> Unread {
        self.buffers
            .as_mut()
            .map(|buffers| mem::take(&mut buffers.unread))
            .unwrap_or_default()
    }

    /// Takes it out for good.
    pub(crate) fn take_unread(&mut self, common: &mut Common) -> Unread {
        let unread = self.lend_unread();
        if !unread.is_empty() {
            self.buffers(common).frame_clock = FrameClock::default();
        }
        unread
    }

    pub(crate) fn return_unread(
        &mut self,
        mut unread: Unread,
        progress: Progress,
        common: &mut Common,
    ) {
        if self.is_open() {
            unread.advance(progress);
            let buffers = self.buffers(common);
            buffers.unread = unread;
            if progress.taken > 0 {
                buffers.frame_clock = FrameClock::default();
            }
        }
    }

    /// Whether the rest of a frame is all that the connection waits for.
    #[inline]
    pub(super) fn awaits_rest_of_frame(&self) -> bool {
        let is_partial = |unread: &Unread| !unread.is_empty() && unread.progress.wants_more;
        self.reads_for_service()
            && self
                .buffers
                .as_ref()
                .is_some_and(|buffers| is_partial(&buffers.unread))
    }

    #[inline]
    pub(crate) fn pause(&mut self, why: Pause) {
        self.pauses |= why as u8;
    }

    #[inline]
    pub(crate) fn is_paused(&self, why: Pause) -> bool {
        self.pauses & why as u8 != 0
    }

    /// Unread input is offered again, since the service may have left it because of the pause.
    pub(crate) fn resume(&mut self, why: Pause) {
        self.pauses &= !(why as u8);
        if let Some(buffers) = &mut self.buffers {
            buffers.unread.progress.wants_more = false;
        }
    }
}
