//! The result of a libc call.

use std::io;

/// Turns a syscall's `-1` into the error that `errno` holds.
#[inline]
pub(super) fn check(result: impl TryInto<usize>) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}
