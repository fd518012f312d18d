//! Replies that are written where their connection cannot be reached.

use super::output::WORTH_SHARING;
use bytes::Bytes;
use std::fmt;
use std::ops::Range;

/// Takes the reply to a forwarded request, in [`Shard::on_forwarded`](crate::Shard::on_forwarded).
///
/// ```
/// # use doctest::*;
/// fn describe(reply: &mut ReplyBuffer, value: &Bytes) {
///     writeln!(reply, "{} bytes follow", value.len());
///     reply.write_shared(value);
/// }
/// # let server = serve(|conn, input| {
/// #     conn.forward_all([((), [input.take_all()])], |_, reply| {
/// #         describe(reply, &"red".into());
/// #         Merge::DropReplies
/// #     });
/// #     Ok(())
/// # });
/// # let client = server.connect();
/// # client.send("colour");
///
/// assert_eq!(client.read_text(), "3 bytes follow\nred");
/// ```
#[derive(Default)]
pub struct ReplyBuffer {
    copied: Vec<u8>,
    /// Each with the offset in `copied` at which it belongs.
    shared: Vec<(usize, Bytes)>,
}

/// A position between two replies.
#[derive(Clone, Copy, Default)]
pub(crate) struct ReplyMark {
    copied: usize,
    shared: usize,
}

impl ReplyBuffer {
    /// Adds a copy of `bytes`. The `write!` macro works too, and needs no `?`.
    #[inline]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.copied.extend_from_slice(bytes.as_ref());
    }

    /// Adds bytes that the service keeps too. Large ones reach the socket without a copy.
    #[inline]
    pub fn write_shared(&mut self, bytes: &Bytes) {
        match bytes.len() {
            ..WORTH_SHARING => self.write(bytes),
            _ => self.shared.push((self.copied.len(), bytes.clone())),
        }
    }

    /// Adds formatted text. This is what the `write!` macro calls.
    pub fn write_fmt(&mut self, text: fmt::Arguments) {
        std::io::Write::write_fmt(&mut self.copied, text).expect("a vector takes any bytes");
    }

    #[inline]
    pub(crate) fn end(&self) -> ReplyMark {
        ReplyMark {
            copied: self.copied.len(),
            shared: self.shared.len(),
        }
    }

    #[inline]
    pub(crate) fn truncate(&mut self, end: ReplyMark) {
        self.copied.truncate(end.copied);
        self.shared.truncate(end.shared);
    }

    /// Adds a part of another buffer.
    #[inline]
    pub(crate) fn append(&mut self, other: &Self, Range { start, end }: Range<ReplyMark>) {
        for (offset, bytes) in &other.shared[start.shared..end.shared] {
            let offset = self.copied.len() + offset - start.copied;
            self.shared.push((offset, bytes.clone()));
        }
        self.write(&other.copied[start.copied..end.copied]);
    }

    /// The memory that the buffer has allocated.
    pub(crate) fn capacity(&self) -> usize {
        self.copied.capacity() + self.shared.capacity() * size_of::<(usize, Bytes)>()
    }

    /// The copied bytes, and the shared ones with their offsets among those.
    pub(super) fn parts(&self) -> (&[u8], &[(usize, Bytes)]) {
        (&self.copied, &self.shared)
    }
}

impl fmt::Debug for ReplyBuffer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ReplyBuffer").finish_non_exhaustive()
    }
}
