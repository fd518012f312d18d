//! Output that the kernel has not taken yet: a queue of segments.

mod leaving;

use super::wire::file_too_short;
use bytes::Bytes;
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::mem;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// Copied bytes are cut into segments of this size, so that memory is freed as they are sent.
const SEGMENT: usize = 64 << 10;
/// Shared bytes shorter than this are cheaper to copy than to queue.
const WORTH_SHARING: usize = 1 << 10;

enum Segment {
    Bytes(Bytes),
    File {
        file: Arc<File>,
        offset: u64,
        len: usize,
    },
    /// Kept for a reply. Nothing behind it can leave.
    Place,
}

impl Segment {
    fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::File { len, .. } => *len,
            Self::Place => 0,
        }
    }

    fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }
}

/// Says where a reply belongs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Ticket {
    /// In the segment with this number.
    Place(u32),
    AtTheEnd,
}

/// In order of leaving: the loan, the segments, the tail.
#[derive(Default)]
pub(super) struct Output {
    /// A range of the worker's read buffer, which must be settled before that is used again.
    loan: Range<usize>,
    segments: VecDeque<Segment>,
    tail: Vec<u8>,
    /// The bytes before the tail.
    ahead: usize,
    /// The number of the first segment.
    first: u32,
    /// Tickets that are out.
    pending: usize,
    files: usize,
    file_bytes: usize,
}

impl Output {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.ahead + self.tail.len()
    }

    /// Whether it has no bytes, and waits for none.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() | self.pending == 0
    }

    /// Whether there are bytes that need not wait for a reply.
    #[inline]
    pub(super) fn can_leave(&self) -> bool {
        let bytes = self.len();
        let is_held_up =
            || !self.has_loan() && matches!(self.segments.front(), Some(Segment::Place));
        bytes > 0 && (self.pending == 0 || !is_held_up())
    }

    #[inline]
    pub(super) fn in_memory(&self) -> usize {
        self.len() - self.file_bytes
    }

    #[inline]
    pub(super) fn files(&self) -> usize {
        self.files
    }

    #[inline]
    pub(super) fn pending(&self) -> usize {
        self.pending
    }

    /// Memory that is kept when the output is empty.
    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.tail.capacity() + self.segments.capacity() * size_of::<Segment>()
    }
}

/// # Adding
impl Output {
    #[inline(always)]
    pub(super) fn push(&mut self, bytes: &[u8]) {
        if bytes.len() <= self.tail.capacity() - self.tail.len() {
            self.tail.extend_from_slice(bytes);
        } else {
            self.push_beyond_capacity(bytes);
        }
    }

    /// The tail never has room for more than a segment.
    #[inline(never)]
    fn push_beyond_capacity(&mut self, bytes: &[u8]) {
        let needed = self.tail.len() + bytes.len();
        if needed <= SEGMENT {
            // In large steps, as each copies all that is there.
            let capacity = needed.max(4 * self.tail.capacity()).clamp(256, SEGMENT);
            self.tail.reserve_exact(capacity - self.tail.len());
            return self.tail.extend_from_slice(bytes);
        }
        self.seal_tail();
        let whole = bytes.chunks_exact(SEGMENT);
        self.tail.reserve_exact(whole.remainder().len());
        self.tail.extend_from_slice(whole.remainder());
        self.ahead += whole.len() * SEGMENT;
        self.segments.extend(whole.map(copied));
    }

    #[inline]
    pub(super) fn push_shared(&mut self, bytes: &Bytes) {
        match bytes.len() {
            ..WORTH_SHARING => self.push(bytes),
            _ => self.push_segment(Segment::Bytes(bytes.clone())),
        }
    }

    /// Reads a small range now.
    pub(super) fn push_copy(&mut self, file: &File, offset: u64, len: usize) -> io::Result<()> {
        if self.tail.len() + len > SEGMENT {
            self.seal_tail();
        }
        let start = self.tail.len();
        self.tail.reserve_exact(len);
        self.tail.resize(start + len, 0);
        file.read_exact_at(&mut self.tail[start..], offset)
            .map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => file_too_short(),
                _ => error,
            })
    }

    pub(super) fn push_file(&mut self, file: Arc<File>, offset: u64, len: usize) {
        (self.files, self.file_bytes) = (self.files + 1, self.file_bytes + len);
        self.push_segment(Segment::File { file, offset, len });
    }

    fn push_segment(&mut self, segment: Segment) {
        self.seal_tail();
        self.ahead += segment.len();
        self.segments.push_back(segment);
    }

    /// By copy, so that a segment holds no spare capacity and the tail keeps its own.
    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.ahead += self.tail.len();
            self.segments.push_back(copied(&self.tail));
            self.tail.clear();
        }
    }

    /// Starts an empty output with bytes that lie in the read buffer.
    #[inline]
    pub(super) fn borrow(&mut self, range: Range<usize>) {
        debug_assert!(self.is_empty());
        self.ahead = range.len();
        self.loan = range;
    }

    #[inline]
    pub(super) fn has_loan(&self) -> bool {
        self.loan != (0..0)
    }

    /// Copies what is left of the loan.
    #[inline(always)]
    pub(super) fn settle(&mut self, read_buffer: &[u8]) {
        if self.has_loan() {
            self.segments
                .push_front(copied(&read_buffer[mem::take(&mut self.loan)]));
            self.first = self.first.wrapping_sub(1);
        }
    }

    /// Takes back all but the first `len` bytes, and the places among them.
    pub(super) fn truncate(&mut self, len: usize) {
        self.seal_tail();
        while self.ahead > len {
            let excess = self.ahead - len;
            match self.segments.back_mut() {
                Some(Segment::Bytes(last)) if last.len() > excess => {
                    last.truncate(last.len() - excess)
                }
                Some(Segment::File { len, .. }) if *len > excess => {
                    (*len, self.file_bytes) = (*len - excess, self.file_bytes - excess);
                }
                Some(_) => {
                    self.drop_last();
                    continue;
                }
                None if len == 0 => self.loan = 0..0,
                None => self.loan.end -= excess,
            }
            self.ahead = len;
        }
    }

    fn drop_last(&mut self) {
        let Some(last) = self.segments.pop_back() else {
            return;
        };
        self.ahead -= last.len();
        match last {
            Segment::File { len, .. } => {
                (self.files, self.file_bytes) = (self.files - 1, self.file_bytes - len)
            }
            Segment::Place => self.pending -= 1,
            Segment::Bytes(_) => {}
        }
    }
}

/// # Replies
impl Output {
    pub(super) fn reserve(&mut self, in_order: bool) -> Ticket {
        self.pending += 1;
        if !in_order {
            return Ticket::AtTheEnd;
        }
        self.push_segment(Segment::Place);
        Ticket::Place(self.first.wrapping_add(self.segments.len() as u32 - 1))
    }

    /// Takes the reply for a ticket. Without one, all that was to follow it is dropped.
    /// False if the ticket's place has been taken back.
    pub(super) fn redeem(&mut self, ticket: Ticket, reply: Option<Bytes>) -> bool {
        let Ticket::Place(number) = ticket else {
            let is_awaited = self.pending > 0;
            if is_awaited {
                self.pending -= 1;
                self.push_shared(&reply.unwrap_or_default());
            }
            return is_awaited;
        };
        let index = number.wrapping_sub(self.first) as usize;
        match (self.segments.get_mut(index), reply) {
            (Some(place @ Segment::Place), Some(reply)) => {
                (self.ahead, self.pending) = (self.ahead + reply.len(), self.pending - 1);
                *place = Segment::Bytes(reply);
            }
            (Some(Segment::Place), None) => {
                self.seal_tail();
                (index..self.segments.len()).for_each(|_| self.drop_last());
            }
            _ => return false,
        }
        self.advance_partly(0); // Past replies that are empty.
        true
    }
}

fn copied(bytes: &[u8]) -> Segment {
    Segment::Bytes(Bytes::copy_from_slice(bytes))
}

#[cfg(test)]
mod tests;
