//! Spare buffers, so that a steady exchange allocates nothing and a quiet connection holds nothing.

/// A pool keeps this many bytes for good.
const KEPT_BYTES: usize = 1 << 20;
/// A pool keeps at most this many bytes while its buffers are being reused.
const MAX_BYTES: usize = 32 << 20;

/// An empty buffer that keeps its memory for the next user.
pub(super) trait Reusable: Default {
    /// The bytes that the empty buffer has allocated.
    fn capacity(&self) -> usize;

    /// That, and the buffer itself.
    #[inline]
    fn footprint(&self) -> usize {
        size_of::<Self>() + self.capacity()
    }
}

#[derive(Default)]
pub(super) struct BufferPool<T> {
    spare: Vec<Box<T>>,
    bytes: usize,
    /// This many buffers have not been taken since the last trim.
    unused: usize,
    max_bytes: usize,
}

impl<T: Reusable> BufferPool<T> {
    #[inline]
    pub(super) fn take(&mut self) -> Box<T> {
        self.unused = self.unused.min(self.spare.len().saturating_sub(1));
        self.spare
            .pop()
            .inspect(|buffer| self.bytes -= buffer.footprint())
            .unwrap_or_default()
    }

    /// Takes back a buffer that is empty.
    #[inline]
    pub(super) fn give(&mut self, buffer: Box<T>) {
        let bytes = self.bytes + buffer.footprint();
        if bytes <= self.max_bytes {
            self.bytes = bytes;
            self.spare.push(buffer);
        }
    }

    /// Lowers `MAX_BYTES` for a server that has little memory.
    pub(super) fn set_limit(&mut self, bytes: usize) {
        self.max_bytes = bytes.min(MAX_BYTES);
    }

    pub(super) fn limit(&self) -> usize {
        self.max_bytes
    }

    #[inline]
    pub(super) fn has_surplus(&self) -> bool {
        self.bytes > KEPT_BYTES
    }

    /// Frees the surplus that has not been used since the last call.
    pub(super) fn trim(&mut self) {
        let mut unused = self.unused;
        self.spare.retain(|buffer| {
            let is_freed = unused > 0 && self.bytes > KEPT_BYTES;
            if is_freed {
                unused -= 1;
                self.bytes -= buffer.footprint();
            }
            !is_freed
        });
        self.unused = self.spare.len();
    }
}
