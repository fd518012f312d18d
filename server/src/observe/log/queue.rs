//! The lines that wait for the writer, in order.
//!
//! A position is a count of bytes since the log was opened.

use super::target::whole_lines;
use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

/// The most that is written at once, and worth waking the writer for.
const CHUNK: usize = 256 << 10;
const SPARE_CHUNKS: usize = 4;
const LIMIT: u64 = 64 << 20;
/// Room beyond `LIMIT` for warnings and errors.
const WARNING_RESERVE: u64 = 4 << 20;
/// How much of the latest warnings and errors survives [`Queue::discard`].
const KEPT_WARNINGS: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Queue {
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first chunk the writer has taken.
    offset: usize,
    /// The lines that the writer has taken last. They end at the position `taken`.
    in_flight: Option<Arc<Vec<u8>>>,
    /// The positions of the warnings and errors that the writer has not taken.
    warnings: VecDeque<Range<u64>>,
    spare: Vec<Vec<u8>>,
    end: u64,
    taken: u64,
    written: u64,
}

impl Queue {
    /// The position after the last line.
    pub(super) fn end(&self) -> u64 {
        self.end
    }

    /// The position up to which lines are written.
    pub(super) fn written(&self) -> u64 {
        self.written
    }

    pub(super) fn chunks(&self) -> usize {
        self.chunks.len()
    }

    pub(super) fn is_full(&self) -> bool {
        self.end - self.written >= LIMIT
    }

    pub(super) fn is_half_full(&self) -> bool {
        self.end - self.written >= LIMIT / 2
    }

    pub(super) fn has_room_for_warnings(&self) -> bool {
        self.end - self.written < LIMIT + WARNING_RESERVE
    }

    /// Leaves `lines` empty. Small amounts join the last chunk, so that chunks are well filled.
    pub(super) fn push(&mut self, lines: &mut Vec<u8>) {
        if lines.len() > CHUNK / 2 {
            self.end += lines.len() as u64;
            self.chunks.push_back(mem::take(lines));
        } else if !lines.is_empty() {
            self.copy_in(lines);
            lines.clear();
        }
    }

    pub(super) fn push_warning(&mut self, line: &[u8]) {
        self.warnings
            .push_back(self.end..self.end + line.len() as u64);
        self.copy_in(line);
    }

    fn copy_in(&mut self, lines: &[u8]) {
        self.end += lines.len() as u64;
        match self.chunks.back_mut() {
            Some(last) if last.len() + lines.len() <= CHUNK => last.extend_from_slice(lines),
            _ => {
                let mut chunk = self.spare.pop().unwrap_or_default();
                chunk.extend_from_slice(lines);
                self.chunks.push_back(chunk);
            }
        }
    }

    /// Takes the next whole lines that fit in `limit` bytes, or else one line.
    pub(super) fn take(&mut self, limit: usize) -> Option<Arc<Vec<u8>>> {
        let mut lines = self.recycle_in_flight();
        let Some(first) = self.chunks.front_mut() else {
            self.keep_spare(lines);
            return None;
        };
        let rest = &first[self.offset..];
        let len = whole_lines(&rest[..limit.min(rest.len())])
            .or_else(|| Some(memchr::memchr(b'\n', rest)? + 1))
            .unwrap_or(rest.len());
        let is_last = len == rest.len();
        if len == first.len() {
            mem::swap(first, &mut lines);
        } else {
            lines.extend_from_slice(&rest[..len]);
        }
        self.offset = if is_last { 0 } else { self.offset + len };
        if is_last && let Some(chunk) = self.chunks.pop_front() {
            self.keep_spare(chunk);
        }
        self.taken += len as u64;
        let passed = self.warnings.partition_point(|at| at.start < self.taken);
        self.warnings.drain(..passed);
        Some(self.in_flight.insert(Arc::new(lines)).clone())
    }

    /// Returns an empty buffer: that of the last lines taken, if the writer has let go of them.
    fn recycle_in_flight(&mut self) -> Vec<u8> {
        let mut buffer = self
            .in_flight
            .take()
            .and_then(Arc::into_inner)
            .unwrap_or_default();
        buffer.clear();
        buffer
    }

    fn keep_spare(&mut self, mut chunk: Vec<u8>) {
        if self.spare.len() < SPARE_CHUNKS && (1..=2 * CHUNK).contains(&chunk.capacity()) {
            chunk.clear();
            self.spare.push(chunk);
        }
    }

    pub(super) fn mark_written(&mut self, bytes: usize) {
        self.written += bytes as u64;
    }

    /// Removes the lines that the writer has not taken, except the latest warnings and errors.
    /// Returns how many lines it has removed.
    pub(super) fn discard(&mut self) -> u64 {
        let (before, mut room) = (self.unwritten_lines(), KEPT_WARNINGS);
        let mut kept = Vec::new();
        let mut warnings = mem::take(&mut self.warnings);
        while let Some(chunk) = self.chunks.pop_back() {
            self.end -= chunk.len() as u64;
            while let Some(at) = warnings.back().filter(|at| at.start >= self.end).cloned() {
                warnings.pop_back();
                if let Some(left) = room.checked_sub(at.end - at.start) {
                    let [start, end] = [at.start, at.end].map(|at| (at - self.end) as usize);
                    kept.push(chunk[start..end].to_vec());
                    room = left;
                }
            }
        }
        (self.end, self.offset) = (self.taken, 0);
        kept.iter().rev().for_each(|line| self.push_warning(line));
        before - self.unwritten_lines()
    }

    pub(super) fn unwritten_lines(&self) -> u64 {
        let taken = self.in_flight.as_deref().map_or(&[][..], Vec::as_slice);
        let unwritten = &taken[taken.len() - (self.taken - self.written) as usize..];
        let passed = self
            .chunks
            .front()
            .map_or(0, |first| count_lines(&first[..self.offset]));
        let queued: u64 = self.chunks.iter().map(|chunk| count_lines(chunk)).sum();
        count_lines(unwritten) + queued - passed
    }
}

pub(super) fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn write_next(queue: &mut Queue, limit: usize) -> Option<Vec<u8>> {
        let lines = queue.take(limit)?;
        queue.mark_written(lines.len());
        Some(lines.to_vec())
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn a_discard_keeps_the_warnings_and_counts_the_rest(
            steps in prop::collection::vec((0..4, 0..200_000usize), 0..40),
        ) {
            let (mut queue, mut model) = (Queue::default(), VecDeque::new());
            for (n, (step, size)) in steps.into_iter().enumerate() {
                if step == 0 {
                    let lines = write_next(&mut queue, size).unwrap_or_default();
                    let expected = Vec::from_iter(model.drain(..count_lines(&lines) as usize));
                    prop_assert!(lines == expected.concat());
                } else if step == 1 {
                    model.push_back(format!("warning {n}\n").into_bytes());
                    queue.push_warning(&model[model.len() - 1]);
                } else {
                    model.push_back(format!("{n}{}\n", "x".repeat(size)).into_bytes());
                    queue.push(&mut model[model.len() - 1].clone());
                }
            }
            let (kept, removed): (Vec<_>, Vec<_>) = model.into_iter().partition(|line| line[0] == b'w');
            prop_assert_eq!(queue.discard(), removed.len() as u64);
            prop_assert_eq!(write_next(&mut queue, usize::MAX).unwrap_or_default(), kept.concat());
            prop_assert_eq!(queue.written(), queue.end());
        }
    }
}
