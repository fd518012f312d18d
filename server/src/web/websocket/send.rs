//! Writing frames to a connection.

use super::close_code::CloseCode;
use super::frame::{self, MAX_CONTROL, Opcode};
use super::{mask, random};
use crate::conn::Stream;

/// A client masks this many bytes at a time, on the stack. A multiple of the key's length.
const MASKED_PART: usize = 1024;

#[inline(always)]
pub(super) fn frame(stream: &mut Stream, is_client: bool, opcode: Opcode, payload: &[u8]) {
    if is_client {
        return masked_frame(stream, opcode, payload);
    }
    frame::write_header(
        opcode,
        payload.len(),
        false,
        #[inline(always)]
        |header| stream.write_pair(header, payload),
    );
}

#[inline(never)]
fn masked_frame(stream: &mut Stream, opcode: Opcode, payload: &[u8]) {
    let (key, mut masked) = (random::bytes(), [0; MASKED_PART]);
    frame::write_header(opcode, payload.len(), true, |header| {
        stream.write_pair(header, &key)
    });
    for part in payload.chunks(MASKED_PART) {
        mask::copy(key, part, &mut masked);
        stream.write(&masked[..part.len()]);
    }
}

/// Sends a Close frame, and ends the output. So the engine drops whatever is written or published
/// to the connection afterwards.
#[cold]
pub(super) fn close(stream: &mut Stream, is_client: bool, code: CloseCode, reason: &str) {
    let fits = |&len: &usize| reason.is_char_boundary(len);
    let len = (0..=MAX_CONTROL - 2).rfind(fits).unwrap_or_default();
    let payload = match CloseCode::new(code.into()) {
        Some(_) => [&u16::from(code).to_be_bytes(), &reason.as_bytes()[..len]].concat(),
        None => Vec::new(),
    };
    frame(stream, is_client, Opcode::Close, &payload);
    stream.shutdown_write();
}
