use super::payload::{check_header, take_payload};
use crate::conn::{Decoder, Encoder, Input};
use crate::error::Result;

/// Frames that follow their length.
///
/// ```
/// # use coreloop::{Input, codec::LengthPrefix};
/// let mut input = Input::new(b"\x02\x00hi");
/// assert_eq!(input.frame(LengthPrefix::new(2).little_endian())?, Some(&b"hi"[..]));
/// # coreloop::Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct LengthPrefix {
    width: usize,
    little_endian: bool,
    adjustment: i64,
    max: usize,
}

impl LengthPrefix {
    /// A big-endian length of `width` bytes. Panics unless that is 1 to 8.
    pub const fn new(width: usize) -> Self {
        assert!(matches!(width, 1..=8), "a length has 1 to 8 bytes");
        Self {
            width,
            little_endian: false,
            adjustment: 0,
            max: usize::MAX,
        }
    }

    /// The length has its lowest byte first.
    #[must_use]
    pub const fn little_endian(self) -> Self {
        Self {
            little_endian: true,
            ..self
        }
    }

    /// The payload is this much longer than the length says: `-4` if four bytes count themselves.
    #[must_use]
    pub const fn adjust(self, adjustment: i64) -> Self {
        Self { adjustment, ..self }
    }

    /// Fails on input as soon as a longer payload than this is announced.
    #[must_use]
    pub const fn max(self, max: usize) -> Self {
        Self { max, ..self }
    }

    /// The length comes after a header of `offset` bytes.
    pub const fn offset(self, offset: usize) -> WithHeader {
        WithHeader {
            offset,
            prefix: self,
        }
    }

    #[inline]
    fn decode_after<'a>(&self, offset: usize, input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
        let Some(field) = input.take(self.width) else {
            return Ok(None);
        };
        let append = |len, &byte| len << 8 | u64::from(byte);
        let stated = match self.little_endian {
            true => field.iter().rfold(0, append),
            false => field.iter().fold(0, append),
        };
        if self.adjustment < 0 && stated < self.adjustment.unsigned_abs() {
            return Err(
                format!("a frame's length is {stated}, which its header alone exceeds").into(),
            );
        }
        let len = stated.saturating_add_signed(self.adjustment);
        take_payload(input, offset + self.width, len, self.max)
    }

    #[inline]
    fn encode_after(&self, header: &[u8], payload: &[u8], mut write: impl FnMut(&[u8])) -> Result {
        let stated = payload.len() as i128 - i128::from(self.adjustment);
        if stated >> (8 * self.width) != 0 {
            let (width, len) = (self.width, payload.len());
            return Err(format!("a length of {width} bytes cannot announce {len} bytes").into());
        }
        let (little, big) = ((stated as u64).to_le_bytes(), (stated as u64).to_be_bytes());
        write(header);
        write(match self.little_endian {
            true => &little[..self.width],
            false => &big[8 - self.width..],
        });
        write(payload);
        Ok(())
    }
}

impl Decoder for LengthPrefix {
    type Frame<'a> = &'a [u8];

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
        self.decode_after(0, input)
    }
}

impl Encoder for LengthPrefix {
    #[inline]
    fn encode(&mut self, frame: &[u8], write: impl FnMut(&[u8])) -> Result {
        self.encode_after(&[], frame, write)
    }
}

/// Frames of a header, a length and a payload, from [`LengthPrefix::offset`].
///
/// ```
/// # use coreloop::{Input, codec::{LengthPrefix, WithHeader}};
/// const POSTGRES: WithHeader = LengthPrefix::new(4).adjust(-4).offset(1);
/// let (kind, payload) = Input::new(b"Z\0\0\0\x05I").frame(POSTGRES)?.unwrap();
/// assert_eq!((kind, payload), (&b"Z"[..], &b"I"[..]));
/// # coreloop::Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct WithHeader {
    offset: usize,
    prefix: LengthPrefix,
}

impl Decoder for WithHeader {
    /// The header and the payload.
    type Frame<'a> = (&'a [u8], &'a [u8]);

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<Self::Frame<'a>>> {
        let Some(header) = input.take(self.offset) else {
            return Ok(None);
        };
        Ok(Some(header).zip(self.prefix.decode_after(self.offset, input)?))
    }
}

impl Encoder for WithHeader {
    #[inline]
    fn encode(&mut self, (header, payload): Self::Frame<'_>, write: impl FnMut(&[u8])) -> Result {
        check_header(header, self.offset)?;
        self.prefix.encode_after(header, payload, write)
    }
}
