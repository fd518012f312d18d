//! Cutting input into frames, and writing frames.
//!
//! ```
//! # use doctest::*;
//! use coreloop::codec::LengthPrefix;
//!
//! const FRAMES: LengthPrefix = LengthPrefix::new(2);
//!
//! fn on_data(stream: &mut Stream, input: &mut Input) -> Result {
//!     let Some(request) = input.frame(FRAMES)? else { return Ok(()) };
//!     stream.write_frame(FRAMES, &request.to_ascii_uppercase())
//! }
//!
//! # let server = serve_stream(on_data);
//! let client = server.connect();
//! client.send(b"\0\x05hello");
//! assert_eq!(client.read_bytes(), b"\0\x05HELLO");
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
