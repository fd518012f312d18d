use super::own;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// A doorbell. Watched edge-triggered, each ring is an event, so it is never read.
pub(crate) struct EventFd(OwnedFd);

impl EventFd {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer and returns a new descriptor.
        unsafe { own(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK)) }.map(Self)
    }

    /// Cannot fail before the counter overflows, which takes 2^64 rings.
    pub(crate) fn ring(&self) {
        // SAFETY: the descriptor is open, and the call takes no pointer.
        unsafe { libc::eventfd_write(self.0.as_raw_fd(), 1) };
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
