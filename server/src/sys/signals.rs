//! A thread's signal mask.

use rustix::io::Errno;
use std::mem::MaybeUninit;
use std::{mem, ptr};

/// Keeps all signals away from this thread. A write to a broken pipe then fails with `EPIPE`.
pub(crate) fn block_signals() {
    let mut all = MaybeUninit::uninit();
    // SAFETY: the first call initialises the set that the second reads; the last may be null.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), ptr::null_mut());
    }
}

/// Runs `send`, which tries to send `len` bytes with a call that has no `MSG_NOSIGNAL`. SIGPIPE is
/// blocked only meanwhile, since child processes inherit the mask.
pub(crate) fn without_sigpipe(
    len: usize,
    send: impl FnOnce() -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    // SAFETY: all zeros is an empty set, and each call gets valid sets or an allowed null.
    let (pipe, before) = unsafe {
        let (mut pipe, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigaddset(&mut pipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &pipe, &mut before);
        (pipe, before)
    };
    let sent = send();
    // SAFETY: as above, and all zeros is a timeout that doesn't wait.
    unsafe {
        // A call that broke half-way raises the signal, and still returns a count.
        if sent != Ok(len) && sent != Err(Errno::AGAIN) {
            libc::sigtimedwait(&pipe, ptr::null_mut(), &mem::zeroed());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
    }
    sent
}
