use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub(crate) use epoll::{Event, EventData};

/// An epoll instance. The calls go through rustix, which inlines them. libc's wrappers add a call
/// and bookkeeping for thread cancellation, which shows in a turn that serves one request.
pub(crate) struct Epoll(OwnedFd);

impl Epoll {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(epoll::CreateFlags::CLOEXEC)?))
    }

    /// Adds `fd`, or changes its token and events.
    pub(crate) fn set(&self, fd: BorrowedFd, token: u64, events: u32) -> io::Result<()> {
        let (data, flags) = (
            EventData::new_u64(token),
            epoll::EventFlags::from_bits_retain(events),
        );
        Ok(match epoll::add(&self.0, fd, data, flags) {
            Err(rustix::io::Errno::EXIST) => epoll::modify(&self.0, fd, data, flags),
            added => added,
        }?)
    }

    pub(crate) fn delete(&self, fd: BorrowedFd) -> io::Result<()> {
        Ok(epoll::delete(&self.0, fd)?)
    }

    /// Replaces the contents of `events`, up to its capacity. If `block`, waits for the first.
    #[inline]
    pub(crate) fn wait(&self, events: &mut Vec<Event>, block: bool) -> io::Result<()> {
        events.clear();
        epoll::wait(
            &self.0,
            spare_capacity(events),
            (!block).then_some(&Timespec::default()),
        )?;
        Ok(())
    }

    /// Like [`wait`](Self::wait), but adds to `events`, and at most `MAX`.
    pub(crate) fn wait_for_more<const MAX: usize>(
        &self,
        events: &mut Vec<Event>,
        block: bool,
    ) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); MAX];
        let timeout = Timespec::default();
        let (found, _) = epoll::wait(&self.0, &mut buffer, (!block).then_some(&timeout))?;
        events.extend_from_slice(found);
        Ok(())
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
