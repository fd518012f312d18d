//! What the output queue sends to: a socket, directly or through filters.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;

/// How much of a file is read at once to be copied.
const PIECE: usize = 64 << 10;

/// Each call returns the number of bytes that were taken.
pub(super) trait Transmit {
    /// `more` says that a file follows at once.
    fn send(&mut self, slices: &[IoSlice], more: bool) -> io::Result<usize>;
    fn send_file(&mut self, file: &File, offset: u64, len: usize) -> io::Result<usize>;

    /// Reads a piece of a file and sends that, for where `sendfile` cannot be used.
    fn send_copy(&mut self, file: &File, offset: u64, len: usize) -> io::Result<usize> {
        let mut piece = vec![0; len.min(PIECE)];
        match file.read_at(&mut piece, offset)? {
            0 => Err(file_too_short()),
            n => self.send(&[IoSlice::new(&piece[..n])], false),
        }
    }
}

pub(super) fn file_too_short() -> io::Error {
    io::Error::new(
        io::ErrorKind::UnexpectedEof,
        "a file ended before the range that was to be sent",
    )
}

/// The slices, cut off after `count` bytes.
pub(super) fn first_bytes<'a>(slices: &'a [IoSlice], count: usize) -> Vec<IoSlice<'a>> {
    let shorten = |left: &mut usize, slice: &'a IoSlice| {
        let part = &slice[..slice.len().min(*left)];
        *left -= part.len();
        (!part.is_empty()).then(|| IoSlice::new(part))
    };
    slices.iter().scan(count, shorten).collect()
}
