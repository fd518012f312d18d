//! Following the boundaries of TLS records in a stream, since rustls doesn't say how much it has buffered.

const HEADER: usize = 5;

#[derive(Default)]
pub(super) struct RecordCounter {
    /// The bytes that have arrived of a record that is not whole yet.
    partial: usize,
    header: [u8; HEADER],
}

impl RecordCounter {
    pub(super) fn partial(&self) -> usize {
        self.partial
    }

    #[inline]
    pub(super) fn feed(&mut self, mut bytes: &[u8]) {
        while let Some(&first) = bytes.first() {
            let mut taken = 1;
            match self.header.get_mut(self.partial) {
                Some(byte) => *byte = first,
                None => taken = bytes.len().min(self.record_len() - self.partial),
            }
            (self.partial, bytes) = (self.partial + taken, &bytes[taken..]);
            if self.partial == self.record_len() {
                self.partial = 0;
            }
        }
    }

    fn record_len(&self) -> usize {
        HEADER + usize::from(u16::from_be_bytes([self.header[3], self.header[4]]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_unfinished_record_counts_however_the_stream_is_cut() {
        let stream = b"\x17\x03\x03\x00\x02ab\x17\x03\x03\x00\x00\x17\x03\x03\x01\x00cde";
        for size in 1..=stream.len() {
            let mut counter = RecordCounter::default();
            stream.chunks(size).for_each(|chunk| counter.feed(chunk));
            assert_eq!(counter.partial(), 8);
        }
    }
}
