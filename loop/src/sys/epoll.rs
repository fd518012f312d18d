use super::{check, own};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

pub(crate) type Event = libc::epoll_event;

pub(crate) struct Epoll(OwnedFd);

impl Epoll {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer and returns a new descriptor.
        unsafe { own(libc::epoll_create1(libc::EPOLL_CLOEXEC)) }.map(Self)
    }

    /// Applies one of the `EPOLL_CTL_*` operations to `fd`.
    pub(crate) fn control(
        &self,
        op: libc::c_int,
        fd: BorrowedFd,
        token: u64,
        events: u32,
    ) -> io::Result<()> {
        let mut event = Event { events, u64: token };
        // SAFETY: both descriptors are open, and `event` outlives the call.
        check(unsafe { libc::epoll_ctl(self.0.as_raw_fd(), op, fd.as_raw_fd(), &mut event) })?;
        Ok(())
    }

    /// Replaces the contents of `events`, up to its capacity. If `block`, waits for the first.
    #[inline]
    pub(crate) fn wait(&self, events: &mut Vec<Event>, block: bool) -> io::Result<()> {
        events.clear();
        let room = events.capacity() as libc::c_int;
        let timeout = if block { -1 } else { 0 };
        // SAFETY: the kernel writes at most `room` events, which the vector has space for.
        let count = check(unsafe {
            libc::epoll_wait(self.0.as_raw_fd(), events.as_mut_ptr(), room, timeout)
        })?;
        // SAFETY: the kernel has initialised that many.
        unsafe { events.set_len(count as usize) };
        Ok(())
    }
}
