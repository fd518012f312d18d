//! What the codecs with a length have in common.

use crate::conn::{FrameTooLarge, Input};
use crate::error::Result;

/// Takes the `len` bytes that a header of `header_len` bytes, already taken, has announced.
#[inline]
pub(super) fn take_payload<'a>(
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

#[inline]
pub(super) fn check_header(header: &[u8], len: usize) -> Result {
    match header.len() {
        right if right == len => Ok(()),
        wrong => Err(format!("a header has {wrong} bytes instead of {len}").into()),
    }
}
