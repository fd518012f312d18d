//! Output that the kernel has not taken yet: a queue of segments.

use bytes::{Buf, Bytes};
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::{iter, mem};

/// Copied bytes are cut into segments of this size, so that memory is freed as they are sent.
const SEGMENT: usize = 64 << 10;
/// Shared bytes shorter than this are cheaper to copy than to queue.
const WORTH_SHARING: usize = 1 << 10;
/// The kernel's limit for one call.
const SLICES_PER_SEND: usize = 1024;
/// Bounds the time that one connection can spend in one call.
const BYTES_PER_SEND: usize = 1 << 20;

/// In order of leaving: the loan, the segments, the tail.
#[derive(Default)]
pub(super) struct Output {
    /// A range of the worker's read buffer, which must be settled before that is used again.
    loan: Range<usize>,
    segments: VecDeque<Bytes>,
    tail: Vec<u8>,
    len: usize,
}

impl Output {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Memory that is kept when the output is empty.
    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.tail.capacity() + self.segments.capacity() * size_of::<Bytes>()
    }

    #[inline]
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.len += bytes.len();
        if self.tail.len() + bytes.len() <= SEGMENT {
            self.tail.extend_from_slice(bytes);
        } else {
            self.push_segments(bytes);
        }
    }

    fn push_segments(&mut self, bytes: &[u8]) {
        self.seal_tail();
        let whole = bytes.chunks_exact(SEGMENT);
        self.tail.extend_from_slice(whole.remainder());
        self.segments.extend(whole.map(Bytes::copy_from_slice));
    }

    pub(super) fn push_shared(&mut self, bytes: Bytes) {
        if bytes.len() < WORTH_SHARING {
            return self.push(&bytes);
        }
        self.seal_tail();
        self.len += bytes.len();
        self.segments.push_back(bytes);
    }

    /// Starts an empty output with bytes that lie in the read buffer.
    #[inline]
    pub(super) fn borrow(&mut self, range: Range<usize>) {
        debug_assert_eq!(self.len, 0);
        self.len = range.len();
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
            self.segments.push_front(Bytes::copy_from_slice(
                &read_buffer[mem::take(&mut self.loan)],
            ));
        }
    }

    /// Takes back all but the first `len` bytes.
    pub(super) fn truncate(&mut self, len: usize) {
        self.seal_tail();
        while self.len > len {
            let Some(last) = self.segments.back_mut() else {
                self.loan = if len == 0 {
                    0..0
                } else {
                    self.loan.start..self.loan.start + len
                };
                self.len = len;
                return;
            };
            let cut = last.len().min(self.len - len);
            last.truncate(last.len() - cut);
            self.len -= cut;
            if last.is_empty() {
                self.segments.pop_back();
            }
        }
    }

    /// Offers the front of the output to `send` once, and drops as much as that took.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        read_buffer: &[u8],
        send: impl FnOnce(&[IoSlice]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let loan = &read_buffer[self.loan.clone()];
        let sent = match [&self.tail[..], loan]
            .into_iter()
            .find(|only| only.len() == self.len)
        {
            Some(only) => send(&[IoSlice::new(only)])?,
            None => send(&self.slices(loan))?,
        };
        self.advance(sent);
        Ok(sent)
    }

    fn slices<'a>(&'a self, loan: &'a [u8]) -> Vec<IoSlice<'a>> {
        let parts = iter::once(loan)
            .chain(self.segments.iter().map(|segment| &segment[..]))
            .chain([&self.tail[..]]);
        let mut room = BYTES_PER_SEND;
        let fitting = parts.filter(|part| !part.is_empty()).map_while(|part| {
            let part = &part[..part.len().min(room)];
            room -= part.len();
            (!part.is_empty()).then(|| IoSlice::new(part))
        });
        fitting.take(SLICES_PER_SEND).collect()
    }

    #[inline(always)]
    fn advance(&mut self, sent: usize) {
        if sent == self.len && self.segments.is_empty() {
            (self.len, self.loan) = (0, 0..0);
            self.tail.clear();
        } else {
            self.advance_partly(sent);
        }
    }

    fn advance_partly(&mut self, mut sent: usize) {
        self.len -= sent;
        let repaid = sent.min(self.loan.len());
        self.loan = if repaid == self.loan.len() {
            0..0
        } else {
            self.loan.start + repaid..self.loan.end
        };
        sent -= repaid;
        while let Some(first) = self.segments.front_mut() {
            if sent < first.len() {
                return first.advance(sent);
            }
            sent -= first.len();
            self.segments.pop_front();
        }
        self.tail.drain(..sent);
    }

    /// By copy, so that a segment holds no spare capacity and the tail keeps its own.
    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.segments.push_back(Bytes::copy_from_slice(&self.tail));
            self.tail.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn bytes_leave_as_from_one_vector(
            steps in prop::collection::vec((0..6, prop_oneof![0..2000usize, 0..200_000usize]), 0..40),
        ) {
            static SOURCE: std::sync::LazyLock<Bytes> =
                std::sync::LazyLock::new(|| (0..200_100u32).map(|n| (n % 251) as u8).collect());
            let (mut output, mut model) = (Output::default(), Vec::new());
            for (start, (step, n)) in steps.into_iter().enumerate() {
                let range = start..start + n;
                match step {
                    0 if model.is_empty() && n > 0 => output.borrow(range.clone()),
                    0 => output.push(&SOURCE[range.clone()]),
                    1 => output.push_shared(SOURCE.slice(range.clone())),
                    2 => { output.truncate(n); model.truncate(n) }
                    3 => output.settle(&SOURCE),
                    _ => {
                        let sent = output.send(&SOURCE, |slices| {
                            let offered = slices.iter().map(|slice| &slice[..]).collect::<Vec<_>>().concat();
                            assert!(model.starts_with(&offered) && offered.is_empty() == model.is_empty());
                            Ok(n.min(offered.len()))
                        });
                        model.drain(..sent.unwrap());
                    }
                }
                if step < 2 {
                    model.extend_from_slice(&SOURCE[range]);
                }
                prop_assert_eq!(output.len(), model.len());
            }
        }
    }
}
