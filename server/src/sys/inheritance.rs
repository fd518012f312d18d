//! Descriptors that cross an `exec`.

use super::check;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Takes a descriptor that the process's parent says it has passed, and hides it from children.
/// Call this once for each: the process must have no other owner for it.
pub(crate) fn inherit(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and fails if `fd` is not open.
    check(unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) })?;
    // SAFETY: it is open, and was meant for this owner.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Keeps `fds` open in the child, and in no other. They must stay open until it is spawned.
pub(crate) fn pass_on(command: &mut Command, fds: Vec<RawFd>) {
    // SAFETY: the call takes no pointer.
    let keep = |&fd: &RawFd| check(unsafe { libc::fcntl(fd, libc::F_SETFD, 0) }).map(drop);
    // SAFETY: between `fork` and `exec` this allocates nothing, and calls only `fcntl`.
    unsafe { command.pre_exec(move || fds.iter().try_for_each(keep)) };
}
