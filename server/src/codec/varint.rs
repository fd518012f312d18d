use super::payload::{check_header, take_payload};
use crate::conn::{Decoder, Encoder, Input};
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

    /// The length comes after a header of `offset` bytes.
    pub const fn offset(self, offset: usize) -> VarintWithHeader {
        VarintWithHeader {
            offset,
            varint: self,
        }
    }

    #[inline]
    fn decode_after<'a>(&self, offset: usize, input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
        let mut len = 0;
        for place in 0..MOST_BYTES {
            let Some(&[byte]) = input.take(1) else {
                return Ok(None);
            };
            len |= u64::from(byte & !MORE) << (7 * place);
            if byte & MORE == 0 {
                return take_payload(input, offset + place + 1, len, self.max);
            }
        }
        Err(format!("a frame's length has more than {MOST_BYTES} bytes").into())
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
        self.decode_after(0, input)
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

/// Frames of a header, a varint length and a payload, from [`Varint::offset`].
///
/// ```
/// # use coreloop::{Input, codec::{Varint, VarintWithHeader}};
/// const MQTT: VarintWithHeader = Varint::new().offset(1);
/// let (kind, payload) = Input::new(b"\x40\x02\0\x07").frame(MQTT)?.unwrap();
/// assert_eq!((kind, payload), (&b"\x40"[..], &b"\0\x07"[..]));
/// # coreloop::Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct VarintWithHeader {
    offset: usize,
    varint: Varint,
}

impl Decoder for VarintWithHeader {
    /// The header and the payload.
    type Frame<'a> = (&'a [u8], &'a [u8]);

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<Self::Frame<'a>>> {
        let Some(header) = input.take(self.offset) else {
            return Ok(None);
        };
        Ok(Some(header).zip(self.varint.decode_after(self.offset, input)?))
    }
}

impl Encoder for VarintWithHeader {
    #[inline]
    fn encode(
        &mut self,
        (header, payload): Self::Frame<'_>,
        mut write: impl FnMut(&[u8]),
    ) -> Result {
        check_header(header, self.offset)?;
        write(header);
        self.varint.encode(payload, write)
    }
}
