use super::payload::take_payload;
use crate::conn::{Decoder, Encoder, Input};
use crate::error::Result;

/// Frames of one size.
///
/// ```
/// # use coreloop::{Input, codec::Fixed};
/// assert_eq!(Input::new(b"abcd").frame(Fixed::new(3))?, Some(&b"abc"[..]));
/// # coreloop::Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Fixed(usize);

impl Fixed {
    /// Frames of `len` bytes. Panics if that is zero.
    pub const fn new(len: usize) -> Self {
        assert!(len > 0, "a frame has at least one byte");
        Self(len)
    }
}

impl Decoder for Fixed {
    type Frame<'a> = &'a [u8];

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
        take_payload(input, 0, self.0 as u64, usize::MAX)
    }
}

impl Encoder for Fixed {
    #[inline]
    fn encode(&mut self, frame: &[u8], mut write: impl FnMut(&[u8])) -> Result {
        if frame.len() != self.0 {
            return Err(format!("a frame has {} bytes instead of {}", frame.len(), self.0).into());
        }
        write(frame);
        Ok(())
    }
}
