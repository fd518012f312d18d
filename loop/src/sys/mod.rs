//! Safe types over the kernel's objects and over raw memory. All `unsafe` lives here.
#![allow(unsafe_code)]

mod epoll;
mod eventfd;
mod task;
mod tasks;
mod timerfd;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

pub(crate) use epoll::{Epoll, Event, EventData};
pub(crate) use eventfd::EventFd;
pub(crate) use task::Task;
pub(crate) use tasks::Tasks;
pub(crate) use timerfd::{TimerFd, monotonic_nanos};

/// Turns a syscall's `-1` into the error that `errno` holds.
fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// Takes ownership of the descriptor that a syscall has just returned.
///
/// # Safety
///
/// `result` is `-1` or an open descriptor that nothing else owns.
unsafe fn own(result: libc::c_int) -> io::Result<OwnedFd> {
    // SAFETY: `check` rules out `-1`, and the caller vouches for the rest.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Starts to bring `items` into the cache.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(crate) fn prefetch<T>(items: &[T]) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..=size_of_val(items) / 64 {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch reads nothing and cannot fault, and every x86-64 has SSE.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(items.as_ptr().cast::<i8>().wrapping_add(64 * line)) };
    }
}
