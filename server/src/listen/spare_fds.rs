//! Descriptors that are held in reserve, so that a listener can accept when the process has no
//! others left.

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use socket2::Socket;
use std::io;
use std::os::fd::OwnedFd;

/// By default there are none.
#[derive(Default)]
pub(super) struct SpareFds {
    /// Each is an open file of its own, so closing one also makes room under the system's limit.
    held: Vec<OwnedFd>,
    wanted: usize,
}

impl SpareFds {
    pub(super) fn new(wanted: usize) -> Self {
        let held = Vec::with_capacity(wanted);
        let mut spares = Self { held, wanted };
        spares.refill();
        spares
    }

    /// Opens the spares that are missing, as far as there is room.
    #[inline]
    pub(super) fn refill(&mut self) {
        while self.held.len() < self.wanted
            && let Ok(fd) = eventfd(0, EventfdFlags::CLOEXEC)
        {
            self.held.push(fd);
        }
    }

    /// Calls `accept`. While that fails for lack of descriptors, closes a spare and calls again,
    /// since another thread may take the descriptor first.
    #[inline]
    pub(super) fn accept<T>(
        &mut self,
        listener: &Socket,
        accept: impl Fn(&Socket) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut result = accept(listener);
        while !self.held.is_empty() && result.as_ref().is_err_and(is_out_of_fds) {
            // The kernel reports the lack of descriptors even if no client waits.
            if !has_client(listener)? {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            self.held.pop();
            result = accept(listener);
            if result.as_ref().is_err_and(|error| !is_out_of_fds(error)) {
                self.refill();
            }
        }
        result
    }
}

fn is_out_of_fds(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

fn has_client(listener: &Socket) -> io::Result<bool> {
    let mut fds = [PollFd::new(listener, PollFlags::IN)];
    Ok(poll(&mut fds, Some(&Timespec::default()))? > 0)
}
