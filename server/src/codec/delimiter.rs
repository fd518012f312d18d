use crate::conn::{Decoder, Encoder, FrameTooLarge, Input};
use crate::error::Result;

/// Frames that end with given bytes, which are not part of them.
///
/// For lines that may end with LF or CRLF, use [`Input::line`].
///
/// ```
/// # use coreloop::{Input, codec::Delimiter};
/// let mut input = Input::new(b"one\0tw");
/// assert_eq!(input.frame(Delimiter::new(b"\0").max(80))?, Some(&b"one"[..]));
/// # coreloop::Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Delimiter<'d> {
    end: &'d [u8],
    max: usize,
}

impl<'d> Delimiter<'d> {
    /// Frames that end with `end`. Panics if that is empty.
    pub const fn new(end: &'d [u8]) -> Self {
        assert!(!end.is_empty(), "a delimiter has at least one byte");
        Self {
            end,
            max: usize::MAX,
        }
    }

    /// Fails on input as soon as a frame is sure to be longer than this.
    #[must_use]
    pub const fn max(self, max: usize) -> Self {
        Self { max, ..self }
    }
}

impl Decoder for Delimiter<'_> {
    type Frame<'a> = &'a [u8];

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
        let found = input.find(self.end);
        let at_least = found.unwrap_or((input.peek().len() + 1).saturating_sub(self.end.len()));
        if at_least > self.max {
            return Err(FrameTooLarge { max: self.max }.into());
        }
        Ok(found.and_then(|len| Some(&input.take(len + self.end.len())?[..len])))
    }
}

/// It refuses a frame in which the reader would find the delimiter early.
impl Encoder for Delimiter<'_> {
    #[inline]
    fn encode(&mut self, frame: &[u8], mut write: impl FnMut(&[u8])) -> Result {
        let completed_by_end =
            |n| frame.ends_with(&self.end[..n]) && self.end.starts_with(&self.end[n..]);
        if Input::new(frame).find(self.end).is_some() || (1..self.end.len()).any(completed_by_end) {
            return Err("a frame cannot contain its delimiter".into());
        }
        write(frame);
        write(self.end);
        Ok(())
    }
}
