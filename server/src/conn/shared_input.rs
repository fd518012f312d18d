//! Input that the running callback can keep without a copy.

use bytes::Bytes;

/// The buffers behind the running callback's input, if those are large.
#[derive(Default)]
pub(crate) struct SharedInput {
    /// Each with the memory that it keeps alive.
    buffers: Vec<(Bytes, usize)>,
}

impl SharedInput {
    pub(crate) fn add(&mut self, buffer: Bytes, capacity: usize) {
        self.buffers.push((buffer, capacity));
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        if !self.buffers.is_empty() {
            self.buffers.clear();
        }
    }

    /// Shares `part` with its buffer if it fills three quarters of that, and copies it otherwise.
    pub(crate) fn to_bytes(&self, part: &[u8]) -> Bytes {
        let holds_part = |(buffer, capacity): &&(Bytes, usize)| {
            let (buffer, wanted) = (buffer.as_ptr_range(), part.as_ptr_range());
            buffer.start <= wanted.start
                && wanted.end <= buffer.end
                && part.len() >= capacity - capacity / 4
        };
        match self.buffers.iter().find(holds_part) {
            Some((buffer, _)) => buffer.slice_ref(part),
            None => Bytes::copy_from_slice(part),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_part_that_fills_most_of_its_buffer_keeps_that_buffer() {
        let (buffer, other) = (Bytes::from(vec![1; 1000]), [2; 1000]);
        let mut input = SharedInput::default();
        input.add(buffer.clone(), 1200);
        let is_shared = |part: &[u8]| {
            let bytes = input.to_bytes(part);
            assert_eq!(bytes, part);
            bytes.as_ptr() == part.as_ptr()
        };
        assert!(is_shared(&buffer[100..]));
        assert!(!is_shared(&buffer[101..]) && !is_shared(&other));
    }
}
