//! Cutting input into frames, and writing frames.
//!
//! ```
//! use coreloop::codec::LengthPrefix;
//! use coreloop::{Input, Result, Stream};
//!
//! const FRAMES: LengthPrefix = LengthPrefix::new(4);
//!
//! fn on_data(stream: &mut Stream, input: &mut Input) -> Result {
//!     let Some(request) = input.frame(FRAMES)? else { return Ok(()) };
//!     stream.write_frame(FRAMES, &request.to_ascii_uppercase())
//! }
//! ```

mod delimiter;
mod fixed;
mod length_prefix;
mod varint;

pub use delimiter::Delimiter;
pub use fixed::Fixed;
pub use length_prefix::{LengthPrefix, WithHeader};
pub use varint::Varint;

use crate::conn::{FrameTooLarge, Input, Reply, Stream};
use crate::error::Result;

/// Finds frames for [`Input::frame`]. Pass one that has state as `&mut`.
pub trait Decoder {
    /// A frame, which may borrow the input.
    type Frame<'a>;

    /// Takes one frame. After `None` or an error, whatever this took is put back.
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<Self::Frame<'a>>>;
}

/// Writes the frames that it decodes, for [`Stream::write_frame`].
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

impl<'a> Input<'a> {
    /// Takes one frame, if a whole one is there.
    #[inline]
    pub fn frame<D: Decoder>(&mut self, mut decoder: D) -> Result<Option<D::Frame<'a>>> {
        self.all_or_nothing(|input| decoder.decode(input))
    }
}

impl Stream<'_> {
    /// Queues one frame. It fails, and queues nothing, if `encoder` cannot express it.
    #[inline]
    pub fn write_frame<E: Encoder>(&mut self, mut encoder: E, frame: E::Frame<'_>) -> Result {
        let mut result = Ok(());
        self.write_parts(
            #[inline(always)]
            |mut parts| {
                result = encoder.encode(
                    frame,
                    #[inline(always)]
                    |bytes| parts.add(bytes),
                )
            },
        );
        result
    }
}

impl Reply {
    /// Sends one frame as the reply. If `encoder` cannot express it, the reply is dropped.
    pub fn send_frame<E: Encoder>(self, mut encoder: E, frame: E::Frame<'_>) {
        let mut bytes = Vec::new();
        if encoder
            .encode(frame, |part| bytes.extend_from_slice(part))
            .is_ok()
        {
            self.send(bytes);
        }
    }
}

/// Takes the `len` bytes that a header of `header_len` bytes, already taken, has announced.
#[inline]
fn take_payload<'a>(
    input: &mut Input<'a>,
    header_len: usize,
    len: u64,
    max: usize,
) -> Result<Option<&'a [u8]>> {
    let max = max.min(input.max_frame().saturating_sub(header_len));
    match usize::try_from(len) {
        Ok(len) if len <= max => Ok(input.take(len)),
        _ => Err(FrameTooLarge { max }.into()),
    }
}

#[cfg(test)]
mod tests;
