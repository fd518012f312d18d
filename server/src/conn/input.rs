//! The input that a callback is offered, and the traits that cut it into frames.

use crate::error::Result;
use std::hash::{BuildHasher, Hasher};
use std::io;

/// The bytes that have arrived and are not yet taken.
///
/// What a callback leaves is offered again: at once if it took something, and otherwise when more
/// has arrived. The slices borrow the worker's buffer, not the `Input`, so nothing is copied.
///
/// ```
/// let mut input = coreloop::Input::new(b"SET 3\nabcde");
/// assert_eq!(input.line(80)?, Some(&b"SET 3"[..]));
/// assert_eq!(input.take(3), Some(&b"abc"[..]));
/// assert_eq!(input.take(3), None); // A callback would now return, and wait for more.
/// assert_eq!(input.peek(), b"de");
/// # coreloop::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Input<'a> {
    bytes: &'a [u8],
    /// The length of `bytes` before anything was taken.
    offered: usize,
    max_frame: usize,
    search: Search,
    /// A decoder needs another call of `on_data`, even if no input is left.
    wants_call: bool,
}

/// A search that found nothing, so that a frame which comes slowly is searched only once.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Search {
    /// A hash of the bytes that were looked for.
    needle: u64,
    /// Where the search began, counted from the start of what was offered.
    from: usize,
    /// The number of positions at which the needle does not start.
    ruled_out: usize,
    /// How many bytes would have satisfied the last `take` that failed, counted in the same way.
    wanted: usize,
}

impl Search {
    /// The least size of the frame that has begun, or zero if that is unknown.
    pub(super) fn wanted(self) -> usize {
        self.wanted
    }
}

impl<'a> Input<'a> {
    /// Wraps bytes, for testing a protocol without a server.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self::resume(bytes, usize::MAX, Search::default())
    }

    /// `search` must come from an input whose bytes these begin with.
    #[inline]
    pub(crate) fn resume(bytes: &'a [u8], max_frame: usize, search: Search) -> Self {
        Self {
            bytes,
            offered: bytes.len(),
            max_frame,
            search,
            wants_call: false,
        }
    }

    /// All that is there, without taking it.
    #[inline]
    pub fn peek(&self) -> &'a [u8] {
        self.bytes
    }

    /// Takes `n` bytes, if that many are there.
    #[inline]
    pub fn take(&mut self, n: usize) -> Option<&'a [u8]> {
        let taken = self.bytes.split_off(..n);
        if taken.is_none() {
            self.expect(n);
        }
        taken
    }

    /// Says that the frame needs `n` bytes from here on, so that a large one can be read without a copy.
    #[inline]
    pub(crate) fn expect(&mut self, n: usize) {
        self.search.wanted = n.saturating_add(self.offered - self.bytes.len());
    }

    /// Takes all that is there.
    #[inline]
    pub fn take_all(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.bytes)
    }

    /// Takes one line, if a whole one is there, and returns it without its LF or CRLF.
    ///
    /// It fails as soon as the line is sure to be longer than `max` bytes.
    ///
    /// ```
    /// let mut input = coreloop::Input::new(b"one\r\ntw");
    /// assert_eq!(input.line(80)?, Some(&b"one"[..]));
    /// assert_eq!(input.line(80)?, None);
    /// # coreloop::Result::<()>::Ok(())
    /// ```
    #[inline(always)]
    pub fn line(&mut self, max: usize) -> Result<Option<&'a [u8]>, FrameTooLarge> {
        let end = self.find(b"\n");
        let line = &self.bytes[..end.unwrap_or(self.bytes.len())];
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() > max {
            return Err(FrameTooLarge { max });
        }
        Ok(end.and_then(|end| self.take(end + 1)).map(|_| line))
    }

    /// Where `needle` first starts. Bytes that the last call searched in vain are skipped, even
    /// if that was in an earlier callback.
    #[inline(always)]
    pub fn find(&mut self, needle: &[u8]) -> Option<usize> {
        let mut hasher = rustc_hash::FxBuildHasher.build_hasher();
        hasher.write(needle);
        let (key, from) = (hasher.finish(), self.offered - self.bytes.len());
        let is_repeat = (self.search.needle, self.search.from) == (key, from);
        let skip = if is_repeat { self.search.ruled_out } else { 0 };
        let rest = self.bytes.get(skip..)?;
        let found = match needle {
            [byte] => find_byte(*byte, rest),
            [] => Some(0),
            [first, ..] => {
                memchr::memchr_iter(*first, rest).find(|&at| rest[at..].starts_with(needle))
            }
        };
        if found.is_none() {
            let ruled_out = (self.bytes.len() + 1).saturating_sub(needle.len());
            self.search = Search {
                needle: key,
                from,
                ruled_out,
                wanted: 0,
            };
        }
        found.map(|at| skip + at)
    }

    /// `limits.max_frame`. A decoder that reads a length can fail at once if that is larger.
    #[inline]
    pub fn max_frame(&self) -> usize {
        self.max_frame
    }

    /// Takes one frame, if a whole one is there.
    #[inline]
    pub fn frame<D: Decoder>(&mut self, mut decoder: D) -> Result<Option<D::Frame<'a>>> {
        let before = self.bytes;
        let frame = decoder.decode(self);
        if !matches!(frame, Ok(Some(_))) {
            self.bytes = before;
        }
        frame
    }

    #[cfg(feature = "tokio-codec")]
    pub(crate) fn request_call(&mut self) {
        self.wants_call = true;
    }

    #[inline(always)]
    pub(crate) fn wants_call(&self) -> bool {
        cfg!(feature = "tokio-codec") && self.wants_call
    }

    #[inline]
    pub(crate) fn has_been_taken_from(&self) -> bool {
        self.bytes.len() < self.offered
    }

    /// Takes what has been taken from a clone of this input, and keeps that clone's search.
    #[inline]
    pub(crate) fn catch_up_with(&mut self, clone: &Input) {
        self.take(self.bytes.len().saturating_sub(clone.bytes.len()));
        (self.search, self.wants_call) = (clone.search, clone.wants_call);
    }

    /// The last search that found nothing, to [`resume`](Self::resume) with.
    #[inline]
    pub(crate) fn search(&self) -> Search {
        self.search
    }
}

/// Reading takes bytes. With none left it returns zero, which a parser sees as the end of its data.
impl io::Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer)
    }
}

impl io::BufRead for Input<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        Ok(self.bytes)
    }

    fn consume(&mut self, amount: usize) {
        self.bytes.consume(amount);
    }
}

/// Finds frames for [`Input::frame`]. Pass one that has state as `&mut`.
///
/// ```
/// # use doctest::*;
/// /// A frame is a number of four bytes.
/// struct Number;
///
/// impl codec::Decoder for Number {
///     type Frame<'a> = u32;
///
///     fn decode(&mut self, input: &mut Input) -> Result<Option<u32>> {
///         let Some(bytes) = input.take(4) else { return Ok(None) };
///         Ok(Some(u32::from_be_bytes(bytes.try_into()?)))
///     }
/// }
///
/// let mut input = Input::new(&[0, 0, 1, 0, 9]);
/// assert_eq!(input.frame(Number)?, Some(256));
/// assert_eq!(input.frame(Number)?, None);
/// # Result::<()>::Ok(())
/// ```
pub trait Decoder {
    /// A frame, which may borrow the input.
    type Frame<'a>;

    /// Takes one frame. After `None` or an error, whatever this took is put back.
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<Self::Frame<'a>>>;
}

/// Writes the frames that it decodes, for [`Stream::write_frame`](crate::Stream::write_frame).
///
/// ```
/// # use doctest::*;
/// # struct Number;
/// # impl codec::Decoder for Number {
/// #     type Frame<'a> = u32;
/// #     fn decode(&mut self, _: &mut Input) -> Result<Option<u32>> { Ok(None) }
/// # }
/// impl codec::Encoder for Number {
///     fn encode(&mut self, number: u32, mut write: impl FnMut(&[u8])) -> Result {
///         write(&number.to_be_bytes());
///         Ok(())
///     }
/// }
///
/// # let server = serve_stream(|stream, input| stream.write_frame(Number, input.take_all().len() as u32));
/// let client = server.connect(); // Of a server that answers with the length of its input.
/// client.send("hello");
/// assert_eq!(client.read_bytes(), [0, 0, 0, 5]);
/// ```
pub trait Encoder: Decoder {
    /// Passes the bytes of `frame` to `write`, or fails without passing any.
    fn encode(&mut self, frame: Self::Frame<'_>, write: impl FnMut(&[u8])) -> Result;
}

impl<D: Decoder> Decoder for &mut D {
    type Frame<'a> = D::Frame<'a>;

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<Self::Frame<'a>>> {
        D::decode(self, input)
    }
}

impl<E: Encoder> Encoder for &mut E {
    #[inline]
    fn encode(&mut self, frame: Self::Frame<'_>, write: impl FnMut(&[u8])) -> Result {
        E::encode(self, frame, write)
    }
}

/// Searches the first bytes inline. Most frames are short, and for those the call to `memchr` and its
/// choice of instructions cost more than the search.
#[inline(always)]
fn find_byte(byte: u8, bytes: &[u8]) -> Option<usize> {
    #[cfg(target_arch = "aarch64")]
    use memchr::arch::aarch64::neon::memchr::One;
    #[cfg(target_arch = "x86_64")]
    use memchr::arch::x86_64::sse2::memchr::One;

    #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
    if let Some((searcher, near)) = One::new(byte).zip(bytes.first_chunk::<64>()) {
        let far = || memchr::memchr(byte, &bytes[near.len()..]).map(|at| near.len() + at);
        return searcher.find(near).or_else(far);
    }
    memchr::memchr(byte, bytes)
}

/// A frame is longer than allowed. Returned from a callback, it closes the connection with
/// [that reason](crate::CloseReason::FrameTooLarge).
///
/// ```
/// let error = coreloop::Input::new(b"a line without an end").line(8).unwrap_err();
/// assert_eq!(error.max, 8);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a frame is longer than {max} bytes")]
pub struct FrameTooLarge {
    /// The most bytes allowed.
    pub max: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_is_found_at_any_distance_among_its_neighbours_in_value() {
        for (at, filler) in (0..80).flat_map(|at| [0x0b, 0x09, 0x8a, 0].map(|filler| (at, filler)))
        {
            let mut bytes = [filler; 81];
            (bytes[at], bytes[80]) = (b'\n', b'\n');
            assert_eq!(
                (find_byte(b'\n', &bytes), find_byte(b'\n', &bytes[..at])),
                (Some(at), None)
            );
        }
    }

    #[test]
    fn the_limit_counts_neither_lf_nor_crlf() {
        let line = |bytes| Input::new(bytes).line(3);
        assert_eq!(line(b"abc\n"), Ok(Some(&b"abc"[..])));
        assert_eq!(line(b"abc\r\n"), Ok(Some(&b"abc"[..])));
        assert_eq!(line(b"abc\r"), Ok(None));
        assert_eq!(line(b"abcd"), Err(FrameTooLarge { max: 3 }));
        assert_eq!(line(b"abcd\n"), Err(FrameTooLarge { max: 3 }));
    }

    #[test]
    fn a_failed_search_is_skipped_only_for_the_same_needle_and_start() {
        let mut first = Input::new(b"a;b\r");
        assert_eq!(first.find(b"\r\n"), None);
        let later = |bytes| Input::resume(bytes, 99, first.search);
        assert_eq!(later(b"a;b\r\n").find(b"\r\n"), Some(3));
        assert_eq!(later(b"a;b\r\n").find(b";"), Some(1));
        // Only bytes that are skipped could differ like this.
        assert_eq!(later(b"\r\nb\r\n").find(b"\r\n"), Some(3));
        let mut moved_on = later(b"a\r\n\r\n");
        moved_on.take(1);
        assert_eq!(moved_on.find(b"\r\n"), Some(0));
    }
}
