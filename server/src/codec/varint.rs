use super::{Decoder, Encoder, take_payload};
use crate::conn::Input;
use crate::error::Result;

/// Nine bytes hold 63 bits, which is more than any frame has bytes.
const MOST_BYTES: usize = 9;
const MORE: u8 = 0x80;

/// Frames that follow their length as a varint: seven bits to a byte, the lowest first, as in
/// streams of Protocol Buffers.
///
/// ```
/// # use coreloop::{Input, codec::Varint};
/// assert_eq!(Input::new(b"\x02hi").frame(Varint::new())?, Some(&b"hi"[..]));
/// # coreloop::Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Varint {
    max: usize,
}

impl Varint {
    /// Frames of any length up to `limits.max_frame`.
    pub const fn new() -> Self {
        Self { max: usize::MAX }
    }

    /// Fails on input as soon as a longer frame than this is announced.
    #[must_use]
    pub const fn max(self, max: usize) -> Self {
        Self { max }
    }
}

impl Default for Varint {
    fn default() -> Self {
        Self::new()
    }
}

impl Decoder for Varint {
    type Frame<'a> = &'a [u8];

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
        let mut len = 0;
        for place in 0..MOST_BYTES {
            let Some(&[byte]) = input.take(1) else {
                return Ok(None);
            };
            len |= u64::from(byte & !MORE) << (7 * place);
            if byte & MORE == 0 {
                return take_payload(input, place + 1, len, self.max);
            }
        }
        Err(format!("a frame's length has more than {MOST_BYTES} bytes").into())
    }
}

impl Encoder for Varint {
    #[inline]
    fn encode(&mut self, frame: &[u8], mut write: impl FnMut(&[u8])) -> Result {
        let (mut prefix, mut last, mut rest) = ([0; MOST_BYTES], 0, frame.len());
        while rest >= usize::from(MORE) {
            (prefix[last], last, rest) = (rest as u8 | MORE, last + 1, rest >> 7);
        }
        prefix[last] = rest as u8;
        write(&prefix[..=last]);
        write(frame);
        Ok(())
    }
}
