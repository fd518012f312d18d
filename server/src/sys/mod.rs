//! The system calls that std and socket2 don't offer. All `unsafe` lives here.
#![allow(unsafe_code)]

mod datagrams;
mod hooks;
mod inheritance;
mod signals;

pub(crate) use datagrams::{
    BATCH, Ends, Inbox, Outgoing, can_segment, report_destinations, send_datagrams,
};
pub(crate) use hooks::{count_signal, has_default_action, on_abort_in_panic, run_before_main};
pub(crate) use inheritance::{inherit, pass_on};
pub(crate) use signals::{block_signals, without_sigpipe};

use rustix::io::Errno;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// Turns a syscall's `-1` into the error that `errno` holds.
#[inline]
fn check(result: impl TryInto<usize>) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

pub(crate) fn peer_credentials(socket: &impl AsRawFd) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let (fd, mut len) = (socket.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: `peer` has room for `len` bytes.
    check(unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut len,
        )
    })?;
    Ok(peer)
}

/// Returns how much it read, and whether descriptors came with that, which the kernel closes.
/// Unlike the usual wrappers it asks for no address, which the kernel would have to copy.
#[inline(always)]
pub(crate) fn receive_past_descriptors(
    socket: &impl AsRawFd,
    buffer: &mut [u8],
) -> Result<(usize, bool), Errno> {
    let mut room = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    // SAFETY: all zeros is a valid header, which then points to `buffer` alone.
    let (len, flags) = unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut room, 1);
        (
            check(libc::recvmsg(socket.as_raw_fd(), &mut message, 0)),
            message.msg_flags,
        )
    };
    let len = len.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
    Ok((len, flags & libc::MSG_CTRUNC != 0))
}

/// `SIOCOUTQ`: bytes that are unsent or unacknowledged.
pub(crate) fn send_queue_len(socket: BorrowedFd) -> io::Result<usize> {
    let mut len: libc::c_int = 0;
    // SAFETY: this request writes one `int`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut len) })?;
    Ok(len as usize)
}

fn open_file_limits() -> io::Result<libc::rlimit> {
    let mut limits = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limits` is writable.
    check(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limits) })?;
    Ok(limits)
}

pub(crate) fn open_file_limit() -> io::Result<usize> {
    Ok(open_file_limits()?
        .rlim_cur
        .try_into()
        .unwrap_or(usize::MAX))
}

/// Raises the soft limit to the hard one.
pub(crate) fn raise_open_file_limit() -> io::Result<()> {
    let hard = open_file_limits()?.rlim_max;
    let limits = libc::rlimit {
        rlim_cur: hard,
        rlim_max: hard,
    };
    // SAFETY: `limits` outlives the call.
    check(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limits) }).map(drop)
}

pub(crate) fn physical_memory() -> io::Result<usize> {
    // SAFETY: the calls take no pointer.
    let (pages, size) = unsafe {
        (
            libc::sysconf(libc::_SC_PHYS_PAGES),
            libc::sysconf(libc::_SC_PAGESIZE),
        )
    };
    Ok(check(pages)?.saturating_mul(check(size)?))
}

/// The core that this thread runs on.
pub(crate) fn current_core() -> Option<usize> {
    // SAFETY: the call takes no arguments.
    check(unsafe { libc::sched_getcpu() }).ok()
}

/// Runs `f` when `main` returns or any thread calls `process::exit`.
pub(crate) fn at_exit(f: extern "C" fn()) {
    // SAFETY: `f` is a safe function, and cannot unwind out of its C ABI.
    unsafe { libc::atexit(f) };
}

/// While this lives, the thread that made it doesn't preempt another when it wakes. It keeps its
/// share of the core. A thread with a scheduling policy of the operator's choice is left alone.
pub(crate) struct SchedBatchGuard(());

impl SchedBatchGuard {
    pub(crate) fn begin() -> Option<Self> {
        // SAFETY: the call takes no pointer.
        let is_ordinary = unsafe { libc::sched_getscheduler(0) } == libc::SCHED_OTHER;
        (is_ordinary && set_policy(libc::SCHED_BATCH)).then(|| Self(()))
    }

    /// Runs `start` without it, as threads and processes would inherit it.
    pub(crate) fn suspend<R>(this: &mut Option<Self>, start: impl FnOnce() -> R) -> R {
        let was_on = this.take().is_some();
        let result = start();
        *this = was_on.then(Self::begin).flatten();
        result
    }
}

impl Drop for SchedBatchGuard {
    fn drop(&mut self) {
        set_policy(libc::SCHED_OTHER);
    }
}

fn set_policy(policy: libc::c_int) -> bool {
    // SAFETY: all zeros is a valid `sched_param`, which outlives the call.
    unsafe { libc::sched_setscheduler(0, policy, &std::mem::zeroed()) == 0 }
}
