//! Spare buffers, so that a steady exchange allocates nothing and a quiet connection holds nothing.

/// A pool keeps this many bytes for good.
const KEPT_BYTES: usize = 1 << 20;
/// A pool keeps up to this many bytes while its buffers are being reused.
const MAX_BYTES: usize = 32 << 20;

/// An empty buffer that keeps its memory for the next user.
pub(super) trait Reusable: Default {
    /// The bytes that the empty buffer has allocated.
    fn capacity(&self) -> usize;
}

#[derive(Default)]
pub(super) struct BufferPool<T> {
    spare: Vec<Box<T>>,
    bytes: usize,
    /// This many buffers have not been taken since the last trim.
    unused: usize,
}

impl<T: Reusable> BufferPool<T> {
    #[inline]
    pub(super) fn take(&mut self) -> Box<T> {
        self.unused = self.unused.min(self.spare.len().saturating_sub(1));
        self.spare
            .pop()
            .inspect(|buffer| self.bytes -= footprint(&**buffer))
            .unwrap_or_default()
    }

    /// Takes back a buffer that is empty.
    #[inline]
    pub(super) fn give(&mut self, buffer: Box<T>) {
        let bytes = self.bytes + footprint(&*buffer);
        if bytes <= MAX_BYTES {
            self.bytes = bytes;
            self.spare.push(buffer);
        }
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
                self.bytes -= footprint(&**buffer);
            }
            !is_freed
        });
        self.unused = self.spare.len();
    }
}

#[inline]
fn footprint<T: Reusable>(buffer: &T) -> usize {
    size_of::<T>() + buffer.capacity()
}
