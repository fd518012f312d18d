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
mod payload;
#[cfg(feature = "tokio-codec")]
mod tokio_codec;
mod varint;

pub use crate::conn::{Decoder, Encoder};
pub use delimiter::Delimiter;
pub use fixed::Fixed;
pub use length_prefix::{LengthPrefix, WithHeader};
#[cfg(feature = "tokio-codec")]
pub use tokio_codec::TokioCodec;
pub use varint::{Varint, VarintWithHeader};

#[cfg(test)]
mod tests;
