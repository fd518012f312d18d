//! Codecs that are written for tokio-util.

use crate::conn::{FrameTooLarge, Input, Stream};
use crate::error::Result;
use bytes::BytesMut;
use std::error::Error;
use tokio_util::codec::{Decoder, Encoder};

/// Runs a [`tokio_util::codec`] decoder and encoder, with no runtime. Keep one in each connection's
/// session, since such a codec has state. This needs the cargo feature `tokio-codec`.
///
/// An unfinished frame stays in the connection's input, so `limits.max_frame` and `timeouts.frame`
/// apply to it. Bytes that the codec consumes without a frame, such as a header or a heartbeat, count
/// toward `max_frame` until the next frame, but do not start `timeouts.frame`. The codec works on a
/// copy, which costs more than a [decoder](super::Decoder) of this crate does.
///
/// ```
/// # use doctest::*;
/// use coreloop::codec::TokioCodec;
/// use tokio_util::codec::LinesCodec;
///
/// fn on_data(stream: &mut Stream, lines: &mut TokioCodec<LinesCodec>, input: &mut Input) -> Result {
///     let Some(line) = lines.decode(input)? else { return Ok(()) };
///     lines.encode(stream, line.to_uppercase())
/// }
///
/// # let server = serve_stream(|stream, input| on_data(stream, &mut TokioCodec::new(LinesCodec::new()), input));
/// let client = server.connect();
/// client.send("hello\n");
/// assert_eq!(client.read_text(), "HELLO\n");
/// ```
#[derive(Debug, Default)]
pub struct TokioCodec<C> {
    codec: C,
    /// What the codec has left of the input that was copied for it.
    buffer: BytesMut,
    /// How many bytes at the start of the input have been copied.
    copied: usize,
    /// How many bytes have been taken from the input since the last frame.
    skipped: usize,
}

impl<C> TokioCodec<C> {
    /// Wraps a codec.
    pub fn new(codec: C) -> Self {
        Self {
            codec,
            buffer: BytesMut::new(),
            copied: 0,
            skipped: 0,
        }
    }

    /// The codec, to change its settings.
    pub fn codec_mut(&mut self) -> &mut C {
        &mut self.codec
    }

    /// Takes one frame, if a whole one is there. Take nothing else from `input` between two calls.
    pub fn decode(&mut self, input: &mut Input) -> Result<Option<C::Item>>
    where
        C: Decoder<Error: Into<Box<dyn Error + Send + Sync>>>,
    {
        self.run(input, C::decode)
    }

    /// Like [`decode`](Self::decode), for `on_eof`. Call it until it returns `None`.
    pub fn decode_eof(&mut self, rest: &mut Input) -> Result<Option<C::Item>>
    where
        C: Decoder<Error: Into<Box<dyn Error + Send + Sync>>>,
    {
        self.run(rest, C::decode_eof)
    }

    /// Queues one frame. If the codec fails, nothing is queued.
    pub fn encode<T>(&mut self, stream: &mut Stream, frame: T) -> Result
    where
        C: Encoder<T, Error: Into<Box<dyn Error + Send + Sync>>>,
    {
        let mut bytes = BytesMut::new();
        self.codec.encode(frame, &mut bytes).map_err(Into::into)?;
        stream.write_bytes(bytes);
        Ok(())
    }

    fn run<T, E: Into<Box<dyn Error + Send + Sync>>>(
        &mut self,
        input: &mut Input,
        decode: impl FnOnce(&mut C, &mut BytesMut) -> Result<Option<T>, E>,
    ) -> Result<Option<T>> {
        let new = input.peek().get(self.copied..);
        let new = new.ok_or("input that a TokioCodec had seen was taken by something else")?;
        self.buffer.extend_from_slice(new);
        self.copied += new.len();
        let frame = decode(&mut self.codec, &mut self.buffer).map_err(Into::into)?;
        // As in tokio-util, a codec that has emptied its buffer is between frames. It may have
        // skipped a heartbeat, which must not start the clock of `timeouts.frame`.
        if frame.is_none() && !self.buffer.is_empty() {
            return Ok(None);
        }
        let consumed = self.copied.saturating_sub(self.buffer.len());
        input.take(consumed);
        self.copied -= consumed;
        if self.buffer.is_empty() {
            self.buffer = BytesMut::new(); // An idle connection holds no buffer.
        }
        if frame.is_some() {
            // The codec may hold further frames of its own.
            if consumed == 0 || input.peek().is_empty() {
                input.request_call();
            }
            self.skipped = 0;
            return Ok(frame);
        }
        // A codec that gathers a frame in memory of its own is still bound by the limit.
        self.skipped += consumed;
        match input.max_frame() {
            max if self.skipped >= max => Err(FrameTooLarge { max }.into()),
            _ => Ok(None),
        }
    }
}
