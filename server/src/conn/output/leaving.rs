//! How output leaves the queue.

use super::{Output, Segment};
use crate::conn::wire::Wire;
use bytes::Buf;
use std::io::{self, IoSlice};
use std::{iter, mem};

/// The kernel's limit for one call.
const SLICES_PER_SEND: usize = 1024;
/// These bound the time that one connection can spend in one flush.
const BYTES_PER_FLUSH: usize = 1 << 20;
const CALLS_PER_FLUSH: usize = 32;

impl Output {
    /// Offers the front of the output to `wire`, and drops as much as that took.
    #[inline(always)]
    pub(in crate::conn) fn send(
        &mut self,
        read_buffer: &[u8],
        wire: &mut impl Wire,
    ) -> io::Result<usize> {
        let parts = [&self.tail[..], &read_buffer[self.loan.clone()]];
        let only = parts.into_iter().find(|only| only.len() == self.len());
        let Some(only) = only.filter(|_| self.segments.is_empty()) else {
            return self.send_segments(read_buffer, wire);
        };
        let sent = wire.send(&[IoSlice::new(only)], false)?;
        if sent == only.len() {
            (self.ahead, self.loan) = (0, 0..0);
            self.tail.clear();
        } else {
            self.advance_partly(sent);
        }
        Ok(sent)
    }

    #[inline(never)]
    fn send_segments(&mut self, read_buffer: &[u8], wire: &mut impl Wire) -> io::Result<usize> {
        let mut room = BYTES_PER_FLUSH;
        for _ in 0..CALLS_PER_FLUSH {
            let (offered, sent) = match self.segments.front() {
                Some(Segment::File { file, offset, len }) if !self.has_loan() => (
                    room.min(*len),
                    wire.send_file(file, *offset, room.min(*len))?,
                ),
                _ => {
                    let (slices, more) = self.slices(&read_buffer[self.loan.clone()], room);
                    (
                        slices.iter().map(|slice| slice.len()).sum(),
                        wire.send(&slices, more)?,
                    )
                }
            };
            self.advance_partly(sent);
            room -= sent;
            if sent < offered || room == 0 || !self.can_leave() {
                break;
            }
        }
        Ok(BYTES_PER_FLUSH - room)
    }

    /// The bytes at the front, and whether a file is next.
    fn slices<'a>(&'a self, loan: &'a [u8], mut room: usize) -> (Vec<IoSlice<'a>>, bool) {
        let mut slices = Vec::with_capacity(SLICES_PER_SEND.min(self.segments.len() + 2));
        let segments = self
            .segments
            .iter()
            .map(|segment| segment.bytes().ok_or(segment));
        for part in iter::once(Ok(loan))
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

    pub(super) fn advance_partly(&mut self, mut sent: usize) {
        self.ahead = self.ahead.saturating_sub(sent);
        if sent < self.loan.len() {
            return self.loan.start += sent;
        }
        sent -= mem::take(&mut self.loan).len();
        while let Some(first) = self.segments.front_mut() {
            let part = sent.min(first.len());
            match first {
                Segment::Place => return,
                Segment::Bytes(bytes) => bytes.advance(part),
                Segment::File { offset, len, .. } => {
                    (*offset, *len) = (*offset + part as u64, *len - part);
                    self.file_bytes -= part;
                    self.files -= usize::from(*len == 0);
                }
            }
            if first.len() > 0 {
                return;
            }
            sent -= part;
            self.segments.pop_front();
            self.first = self.first.wrapping_add(1);
        }
        self.tail.drain(..sent);
    }
}
