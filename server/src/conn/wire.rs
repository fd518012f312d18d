//! What output is sent to.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;

/// How much of a file is read at once to be copied.
const PIECE: usize = 64 << 10;

/// Where output goes. Both calls return how much was taken.
pub(super) trait Wire {
    /// `more` says that a file follows at once.
    fn send(&mut self, slices: &[IoSlice], more: bool) -> io::Result<usize>;
    fn send_file(&mut self, file: &File, offset: u64, len: usize) -> io::Result<usize>;

    /// For a wire that cannot send straight from a file.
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
