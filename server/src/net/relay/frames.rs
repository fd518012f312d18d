//! The frames of a relay's channel: the kind, the stream's number, the length, and the payload.

use crate::error::Result;
use crate::saved::records::{self, Close, Tls};
use std::io::IoSlice;

const HEADER: usize = 9;

const DATA: u8 = 1;
const CREDIT: u8 = 2;
const END: u8 = 3;
const CLOSE: u8 = 4;
const ESTABLISHED: u8 = 5;

pub(super) enum Frame<'a> {
    Data(&'a [u8]),
    /// The other end may send this many bytes more.
    Credit(u32),
    /// No more data follows. The input is truncated if it had no `close_notify`.
    End {
        is_truncated: bool,
    },
    Close(Close),
    Established(Tls),
}

impl<'a> Frame<'a> {
    pub(super) fn write(&self, stream: u32, out: &mut Vec<u8>) {
        let mut payload = Vec::new();
        // Encoding these types into a vector cannot fail.
        let (kind, _) = match self {
            Self::Data(bytes) => {
                return write_data(stream, &[IoSlice::new(bytes)], bytes.len(), out);
            }
            Self::Credit(bytes) => (CREDIT, records::encode(bytes, &mut payload)),
            Self::End { is_truncated } => (END, records::encode(is_truncated, &mut payload)),
            Self::Close(how) => (CLOSE, records::encode(how, &mut payload)),
            Self::Established(tls) => (ESTABLISHED, records::encode(tls, &mut payload)),
        };
        write_header(kind, stream, payload.len(), out);
        out.extend(payload);
    }

    /// Takes a frame and its stream's number from the front of `bytes`, if a whole one is there.
    pub(super) fn take(bytes: &mut &'a [u8]) -> Result<Option<(u32, Self)>> {
        let Some((&[kind, a, b, c, d, ref len @ ..], rest)) = bytes.split_first_chunk::<HEADER>()
        else {
            return Ok(None);
        };
        let Some((payload, rest)) = rest.split_at_checked(u32::from_be_bytes(*len) as usize) else {
            return Ok(None);
        };
        *bytes = rest;
        let frame = match kind {
            DATA => Self::Data(payload),
            CREDIT => Self::Credit(records::decode(payload)?),
            END => Self::End {
                is_truncated: records::decode(payload)?,
            },
            CLOSE => Self::Close(records::decode(payload)?),
            ESTABLISHED => Self::Established(records::decode(payload)?),
            _ => return Err(format!("a frame has the unknown kind {kind}").into()),
        };
        Ok(Some((u32::from_be_bytes([a, b, c, d]), frame)))
    }
}

/// Writes the first `len` bytes of `slices` as one frame.
pub(super) fn write_data(stream: u32, slices: &[IoSlice], mut len: usize, out: &mut Vec<u8>) {
    write_header(DATA, stream, len, out);
    for slice in slices {
        out.extend_from_slice(&slice[..slice.len().min(len)]);
        len = len.saturating_sub(slice.len());
    }
}

fn write_header(kind: u8, stream: u32, len: usize, out: &mut Vec<u8>) {
    out.push(kind);
    out.extend(stream.to_be_bytes());
    out.extend((len as u32).to_be_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A relay may outlive many releases, so these bytes must always mean the same.
    #[test]
    fn frames_of_version_1_are_read_and_written() {
        let bytes = b"\x01\0\0\0\x07\0\0\0\x02hi\
            \x02\0\0\0\x07\0\0\0\x03\xcd\x40\0\
            \x03\0\0\0\x07\0\0\0\x01\xc3\
            \x04\0\0\0\x07\0\0\0\x06\xa5clean\
            \x04\0\0\0\x07\0\0\0\x09\x81\xa5reset\xa1x";
        let (mut rest, mut written, mut frames) = (&bytes[..], Vec::new(), Vec::new());
        while let Some((stream, frame)) = Frame::take(&mut rest).unwrap() {
            frame.write(stream, &mut written);
            frames.push(frame);
        }
        assert_eq!(written, bytes);
        assert!(matches!(
            frames[..],
            [
                Frame::Data(b"hi"),
                Frame::Credit(16_384),
                Frame::End { is_truncated: true },
                Frame::Close(Close::Clean),
                Frame::Close(Close::Reset(_)),
            ]
        ));
    }
}
