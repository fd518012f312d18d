//! Output that the kernel has not taken yet: a queue of segments.

use super::memory::MemoryUse;
use super::sharing::QueuedFile;
use super::transmit::{Transmit, file_too_short};
use bytes::{Buf, Bytes};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::{iter, mem};

/// Copied bytes are cut into segments of this size, so that memory is freed as they are sent.
const SEGMENT: usize = 64 << 10;
/// Shared bytes shorter than this are cheaper to copy than to queue.
pub(super) const WORTH_SHARING: usize = 1 << 10;
/// The kernel's limit on the slices of one call.
const SLICES_PER_SEND: usize = 1024;
/// These bound the time that one connection can spend in one flush.
const BYTES_PER_FLUSH: usize = 1 << 20;
const CALLS_PER_FLUSH: usize = 32;

/// Bytes that are queued without a copy.
pub(super) struct Chunk {
    bytes: Bytes,
    /// The memory that counts for this connection until the last byte is sent. It is zero for
    /// bytes that are shared, and so counted elsewhere.
    own: usize,
}

impl Chunk {
    /// Shares `bytes` if they are large and others hold them too.
    pub(super) fn of(bytes: Bytes, memory: &mut MemoryUse) -> Self {
        match bytes.len() < WORTH_SHARING || bytes.is_unique() {
            true => Self::own(bytes),
            false => Self::shared(&bytes, memory),
        }
    }

    pub(super) fn shared(bytes: &Bytes, memory: &mut MemoryUse) -> Self {
        Self {
            bytes: memory.share(bytes),
            own: 0,
        }
    }

    pub(super) fn own(bytes: Bytes) -> Self {
        Self {
            own: bytes.len(),
            bytes,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Keeps only the last `len` bytes.
    #[cfg(feature = "upgrade")]
    pub(super) fn last(mut self, len: usize) -> Self {
        self.bytes.advance(self.len() - len);
        self
    }
}

enum Segment {
    Bytes(Chunk),
    File {
        file: QueuedFile,
        offset: u64,
        len: usize,
    },
    /// Kept for a deferred reply. Nothing behind it is sent until the reply has come.
    Place,
    /// A reply in several chunks. Places are found by their position, so the chunks become segments
    /// of their own only at the front of the queue, where no place is ahead of them.
    Chunks(Box<[Chunk]>),
}

impl Segment {
    fn len(&self) -> usize {
        match self {
            Self::Bytes(chunk) => chunk.len(),
            Self::File { len, .. } => *len,
            Self::Place => 0,
            Self::Chunks(chunks) => chunks.iter().map(Chunk::len).sum(),
        }
    }

    fn chunks(&self) -> &[Chunk] {
        match self {
            Self::Bytes(chunk) => std::slice::from_ref(chunk),
            Self::Chunks(chunks) => chunks,
            Self::File { .. } | Self::Place => &[],
        }
    }
}

/// Says where in the output a deferred reply belongs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Ticket {
    /// In the segment with this number.
    Place(u32),
    AtTheEnd,
}

/// Bytes are sent in this order: the borrowed range, the segments, the tail.
#[derive(Default)]
pub(super) struct Output {
    /// A range of the worker's read buffer, which must be sent or copied before the next read.
    borrowed: Range<usize>,
    segments: VecDeque<Segment>,
    /// Small writes are gathered here.
    tail: Vec<u8>,
    /// The number of bytes before the tail.
    ahead: usize,
    /// Segments are numbered as they are queued, and this is the number of the first.
    first: u32,
    /// Deferred replies that have yet to come.
    pending: usize,
    files: usize,
    file_bytes: usize,
    /// The sum of [`Chunk::own`].
    own_bytes: usize,
    /// The length above which the owner must look at the queue. Whatever allocates or takes over
    /// memory sets this to zero, so that one comparison after a write finds both.
    check_above: usize,
}

impl Output {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.ahead + self.tail.len()
    }

    /// Whether the queue has no bytes, and waits for no reply.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() | self.pending == 0
    }

    /// Whether there are bytes that need not wait for a reply.
    #[inline]
    pub(super) fn can_send(&self) -> bool {
        let bytes = self.len();
        let is_held_up =
            || !self.has_borrowed() && matches!(self.segments.front(), Some(Segment::Place));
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

    #[inline(always)]
    pub(super) fn needs_check(&self) -> bool {
        self.len() > self.check_above
    }

    #[inline]
    pub(super) fn check_above(&mut self, len: usize) {
        self.check_above = len;
    }

    /// The memory in the connection's own segments.
    #[inline]
    pub(super) fn own_bytes(&self) -> usize {
        self.own_bytes
    }

    /// Frees the capacity that is far more than the queue needs.
    pub(super) fn shrink(&mut self) {
        if self.tail.capacity() > 4 * self.tail.len().max(256) {
            self.tail.shrink_to_fit();
        }
        if self.segments.capacity() > 4 * self.segments.len().max(8) {
            self.segments.shrink_to_fit();
        }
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

    /// Grows the tail, but never beyond the size of a segment.
    #[inline(never)]
    fn push_beyond_capacity(&mut self, bytes: &[u8]) {
        self.check_above = 0;
        let needed = self.tail.len() + bytes.len();
        if needed <= SEGMENT {
            // The steps are large, because each one copies the whole tail.
            let capacity = needed.max(4 * self.tail.capacity()).clamp(256, SEGMENT);
            self.tail.reserve_exact(capacity - self.tail.len());
            return self.tail.extend_from_slice(bytes);
        }
        self.seal_tail();
        let whole = bytes.chunks_exact(SEGMENT);
        self.tail.reserve_exact(whole.remainder().len());
        self.tail.extend_from_slice(whole.remainder());
        whole.for_each(|part| self.append(copied(part)));
    }

    #[inline]
    pub(super) fn push_chunk(&mut self, chunk: Chunk) {
        match chunk.own {
            1..WORTH_SHARING => self.push(&chunk.bytes),
            _ if chunk.bytes.is_empty() => {}
            _ => self.push_segment(Segment::Bytes(chunk)),
        }
    }

    /// Reads a small range of a file into the tail.
    pub(super) fn push_copy(&mut self, file: &File, offset: u64, len: usize) -> io::Result<()> {
        if self.tail.len() + len > SEGMENT {
            self.seal_tail();
        }
        let start = self.tail.len();
        if self.tail.capacity() - start < len {
            self.check_above = 0;
            self.tail.reserve_exact(len);
        }
        self.tail.resize(start + len, 0);
        file.read_exact_at(&mut self.tail[start..], offset)
            .map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => file_too_short(),
                _ => error,
            })
    }

    pub(super) fn push_file(&mut self, file: QueuedFile, offset: u64, len: usize) {
        self.push_segment(Segment::File { file, offset, len });
    }

    fn push_segment(&mut self, segment: Segment) {
        self.seal_tail();
        self.append(segment);
    }

    fn append(&mut self, segment: Segment) {
        self.count_in(&segment);
        self.segments.push_back(segment);
    }

    fn count_in(&mut self, segment: &Segment) {
        self.check_above = 0;
        self.ahead += segment.len();
        match *segment {
            Segment::Bytes(Chunk { own, .. }) => self.own_bytes += own,
            Segment::File { len, .. } => {
                (self.files, self.file_bytes) = (self.files + 1, self.file_bytes + len);
            }
            Segment::Place => self.pending += 1,
            Segment::Chunks(ref chunks) => self.own_bytes += own_bytes(chunks),
        }
    }

    fn count_out(&mut self, segment: Segment) {
        self.ahead -= segment.len();
        match segment {
            Segment::Bytes(Chunk { own, .. }) => self.own_bytes -= own,
            Segment::File { len, .. } => {
                (self.files, self.file_bytes) = (self.files - 1, self.file_bytes - len);
            }
            Segment::Place => self.pending -= 1,
            Segment::Chunks(chunks) => self.own_bytes -= own_bytes(&chunks),
        }
    }

    /// Moves the tail's bytes into a segment. They are copied, so that the segment has no spare
    /// capacity and the tail keeps its allocation.
    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.append(copied(&self.tail));
            self.tail.clear();
        }
    }

    /// Starts an empty output with bytes that lie in the read buffer.
    #[inline]
    pub(super) fn borrow(&mut self, range: Range<usize>) {
        debug_assert!(self.is_empty());
        self.ahead = range.len();
        self.borrowed = range;
    }

    #[inline]
    pub(super) fn has_borrowed(&self) -> bool {
        self.borrowed != (0..0)
    }

    /// Copies what is left of the borrowed range, so that the read buffer can be used again.
    #[inline(always)]
    pub(super) fn copy_borrowed(&mut self, read_buffer: &[u8]) {
        if self.has_borrowed() {
            let copy = copied(&read_buffer[mem::take(&mut self.borrowed)]);
            self.ahead -= copy.len();
            self.count_in(&copy);
            self.segments.push_front(copy);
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
                    last.bytes.truncate(last.len() - excess)
                }
                Some(Segment::File { len, .. }) if *len > excess => {
                    (*len, self.file_bytes) = (*len - excess, self.file_bytes - excess);
                }
                Some(Segment::Chunks(chunks)) => {
                    let chunks = mem::take(chunks).into_iter();
                    self.segments.pop_back();
                    self.segments.extend(chunks.map(Segment::Bytes));
                    continue;
                }
                Some(_) => {
                    self.drop_last();
                    continue;
                }
                None if len == 0 => self.borrowed = 0..0,
                None => self.borrowed.end -= excess,
            }
            self.ahead = len;
        }
    }

    fn drop_last(&mut self) {
        if let Some(last) = self.segments.pop_back() {
            self.count_out(last);
        }
    }
}

/// # Replies
impl Output {
    pub(super) fn reserve(&mut self, in_order: bool) -> Ticket {
        if !in_order {
            self.pending += 1;
            return Ticket::AtTheEnd;
        }
        if self.tail.is_empty() && self.segments.len() < self.segments.capacity() {
            self.segments.push_back(Segment::Place); // This takes no memory, and needs no check.
            self.pending += 1;
        } else {
            self.push_segment(Segment::Place);
        }
        Ticket::Place(self.first.wrapping_add(self.segments.len() as u32 - 1))
    }

    /// Whether the ticket's place is kept, and nothing has been queued behind it.
    #[inline]
    pub(super) fn ends_with(&self, ticket: Ticket) -> bool {
        let Ticket::Place(number) = ticket else {
            return true;
        };
        number.wrapping_sub(self.first) as usize + 1 == self.segments.len()
            && self.tail.is_empty()
            && matches!(self.segments.back(), Some(Segment::Place))
    }

    /// Gives up the place that the output [ends with](Self::ends_with), so that its reply can simply be added.
    #[inline]
    pub(super) fn cancel_last(&mut self, ticket: Ticket) {
        match ticket {
            Ticket::Place(_) => self.drop_last(),
            Ticket::AtTheEnd => self.pending = self.pending.saturating_sub(1),
        }
    }

    /// Puts a reply in its place. If the reply was dropped, so is all output behind that place.
    /// False if a panic has taken the place back.
    pub(super) fn fill(&mut self, ticket: Ticket, reply: Option<Chunk>) -> bool {
        let Ticket::Place(number) = ticket else {
            let is_awaited = self.pending > 0;
            if is_awaited {
                self.pending -= 1;
                reply.into_iter().for_each(|reply| self.push_chunk(reply));
            }
            return is_awaited;
        };
        match reply {
            Some(reply) => self.replace_place(number, Segment::Bytes(reply), true),
            None => self.fill_with(number, Box::default(), false),
        }
    }

    /// Like [`fill`](Self::fill), for a reply of several chunks, or for its start unless it `is_whole`.
    pub(super) fn fill_with(&mut self, number: u32, chunks: Box<[Chunk]>, is_whole: bool) -> bool {
        self.replace_place(number, Segment::Chunks(chunks), is_whole)
    }

    fn replace_place(&mut self, number: u32, reply: Segment, is_whole: bool) -> bool {
        let index = number.wrapping_sub(self.first) as usize;
        if !matches!(self.segments.get(index), Some(Segment::Place)) {
            return false;
        }
        if !is_whole {
            self.seal_tail();
            (index + 1..self.segments.len()).for_each(|_| self.drop_last());
        }
        self.count_in(&reply);
        (self.segments[index], self.pending) = (reply, self.pending - 1);
        self.advance(0); // Skips replies that are empty.
        true
    }

    /// Drops all bytes and places, and goes on counting the replies that have yet to come.
    pub(super) fn discard(&mut self) {
        *self = Self {
            pending: self.pending,
            ..Self::default()
        };
    }
}

/// # Sending
impl Output {
    /// Offers the front of the output to `socket`, and drops as much as that took.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        read_buffer: &[u8],
        socket: &mut impl Transmit,
    ) -> io::Result<usize> {
        let parts = [&self.tail[..], &read_buffer[self.borrowed.clone()]];
        let only = parts.into_iter().find(|only| only.len() == self.len());
        let Some(only) = only.filter(|_| self.segments.is_empty()) else {
            return self.send_segments(read_buffer, socket);
        };
        let sent = socket.send(&[IoSlice::new(only)], false)?;
        if sent == only.len() {
            (self.ahead, self.borrowed) = (0, 0..0);
            self.tail.clear();
        } else {
            self.advance(sent);
        }
        Ok(sent)
    }

    #[inline(never)]
    fn send_segments(
        &mut self,
        read_buffer: &[u8],
        socket: &mut impl Transmit,
    ) -> io::Result<usize> {
        let mut room = BYTES_PER_FLUSH;
        for _ in 0..CALLS_PER_FLUSH {
            let (offered, sent) = match self.segments.front() {
                Some(Segment::File {
                    file, offset, len, ..
                }) if !self.has_borrowed() => (
                    room.min(*len),
                    socket.send_file(&file.value, *offset, room.min(*len))?,
                ),
                _ => {
                    let (slices, more) = self.slices(&read_buffer[self.borrowed.clone()], room);
                    (
                        slices.iter().map(|slice| slice.len()).sum(),
                        socket.send(&slices, more)?,
                    )
                }
            };
            self.advance(sent);
            room -= sent;
            if sent < offered || room == 0 || !self.can_send() {
                break;
            }
        }
        Ok(BYTES_PER_FLUSH - room)
    }

    /// The bytes at the front, and whether a file is next.
    fn slices<'a>(&'a self, borrowed: &'a [u8], mut room: usize) -> (Vec<IoSlice<'a>>, bool) {
        let mut slices = Vec::with_capacity(SLICES_PER_SEND.min(self.segments.len() + 2));
        let segments = self.segments.iter().flat_map(|segment| {
            let stop = matches!(segment, Segment::File { .. } | Segment::Place);
            let chunks = segment.chunks().iter().map(|chunk| Ok(&chunk.bytes[..]));
            chunks.chain(stop.then_some(Err(segment)))
        });
        for part in iter::once(Ok(borrowed))
            .chain(segments)
            .chain([Ok(&self.tail[..])])
        {
            match part {
                _ if room == 0 || slices.len() == SLICES_PER_SEND => break,
                Ok([]) => {}
                Ok(part) => {
                    slices.push(IoSlice::new(&part[..part.len().min(room)]));
                    room = room.saturating_sub(part.len());
                }
                Err(other) => return (slices, matches!(other, Segment::File { .. })),
            }
        }
        (slices, false)
    }

    fn advance(&mut self, mut sent: usize) {
        self.ahead = self.ahead.saturating_sub(sent);
        if sent < self.borrowed.len() {
            return self.borrowed.start += sent;
        }
        sent -= mem::take(&mut self.borrowed).len();
        while let Some(first) = self.segments.front_mut() {
            let part = sent.min(first.len());
            match first {
                Segment::Place => return,
                Segment::Chunks(chunks) => {
                    let chunks = mem::take(chunks);
                    self.segments.pop_front();
                    self.first = self.first.wrapping_add(1).wrapping_sub(chunks.len() as u32);
                    let segments = chunks.into_iter().rev().map(Segment::Bytes);
                    segments.for_each(|segment| self.segments.push_front(segment));
                    continue;
                }
                Segment::Bytes(chunk) => chunk.bytes.advance(part),
                Segment::File { offset, len, .. } => {
                    (*offset, *len) = (*offset + part as u64, *len - part);
                    self.file_bytes -= part;
                }
            }
            if first.len() > 0 {
                return;
            }
            sent -= part;
            if let Some(done) = self.segments.pop_front() {
                self.count_out(done);
            }
            self.first = self.first.wrapping_add(1);
        }
        self.tail.drain(..sent);
    }
}

/// A piece of the output, for an upgrade to save.
#[cfg(feature = "upgrade")]
pub(super) enum Part<'a> {
    Own(&'a [u8]),
    Shared(&'a [u8]),
    /// With the offset and the length.
    File(&'a std::sync::Arc<File>, u64, usize),
}

#[cfg(feature = "upgrade")]
impl Output {
    /// All that is queued. Call this between callbacks, and only if no reply is pending.
    pub(super) fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        let segments = self.segments.iter().filter(|segment| segment.len() > 0);
        let parts = segments.flat_map(|segment| {
            let file = match segment {
                Segment::File { file, offset, len } => Some(Part::File(&file.value, *offset, *len)),
                _ => None,
            };
            let chunks = segment.chunks().iter().map(|chunk| match chunk.own {
                0 => Part::Shared(&chunk.bytes),
                _ => Part::Own(&chunk.bytes),
            });
            chunks.chain(file)
        });
        parts.chain((!self.tail.is_empty()).then_some(Part::Own(&self.tail)))
    }
}

fn own_bytes(chunks: &[Chunk]) -> usize {
    chunks.iter().map(|chunk| chunk.own).sum()
}

fn copied(bytes: &[u8]) -> Segment {
    Segment::Bytes(Chunk::own(Bytes::copy_from_slice(bytes)))
}

#[cfg(test)]
mod tests;
