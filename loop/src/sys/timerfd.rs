use super::{check, own};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::{io, ptr};

const SECOND: u64 = 1_000_000_000;
const ZERO: libc::timespec = libc::timespec {
    tv_sec: 0,
    tv_nsec: 0,
};

/// An alarm on the monotonic clock. Setting it clears the last expiry, so it is never read.
pub(crate) struct TimerFd(OwnedFd);

impl TimerFd {
    pub(crate) fn new() -> io::Result<Self> {
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: the call takes no pointer and returns a new descriptor.
        unsafe { own(libc::timerfd_create(libc::CLOCK_MONOTONIC, flags)) }.map(Self)
    }

    /// Expires once, when [`monotonic_nanos`] reaches `at`.
    pub(crate) fn set(&self, at: u64) -> io::Result<()> {
        let at = at.max(1); // Zero would disarm.
        let it_value = libc::timespec {
            tv_sec: (at / SECOND).min(i32::MAX as u64) as _,
            tv_nsec: (at % SECOND) as _,
        };
        let setting = libc::itimerspec {
            it_interval: ZERO,
            it_value,
        };
        let fd = self.0.as_raw_fd();
        // SAFETY: the descriptor is open, `setting` outlives the call, and the last may be null.
        check(unsafe {
            libc::timerfd_settime(fd, libc::TFD_TIMER_ABSTIME, &setting, ptr::null_mut())
        })?;
        Ok(())
    }
}

impl AsFd for TimerFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Reads the clock that [`TimerFd`] runs on.
#[inline]
pub(crate) fn monotonic_nanos() -> u64 {
    let mut now = ZERO;
    // SAFETY: `now` is writable. With this clock and a valid pointer the call cannot fail.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as u64 * SECOND + now.tv_nsec as u64
}
