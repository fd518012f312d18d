//! The first phase: ready descriptors.

use super::{Handler, Loop};
use crate::readiness::Interest;
use std::io;
use std::os::fd::AsFd;

impl<H: Handler> Loop<H> {
    /// Reports `fd` to [`Handler::on_ready`] under `token`. A second call changes the first.
    ///
    /// Make the descriptor non-blocking. The two highest tokens are refused, and so are regular
    /// files, which epoll cannot watch.
    pub fn watch(&mut self, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        self.poller.watch(fd.as_fd(), token, interest)
    }

    /// Stops reporting `fd`, in the rest of this turn too, so that `token` can be used again.
    ///
    /// Closing a descriptor also ends its watch, but only from the next turn on, and only if no
    /// duplicate of it is open.
    pub fn unwatch(&mut self, fd: impl AsFd, token: u64) -> io::Result<()> {
        self.poller.unwatch(fd.as_fd(), token)
    }

    /// Makes [`Interest::HIGH_PRIORITY`] count in later calls of [`watch`](Self::watch).
    ///
    /// From then on a turn reports at most 32 descriptors of each priority. While both priorities
    /// have ready descriptors, they take turns. That costs one more descriptor, and one more
    /// system call in most turns.
    ///
    /// ```
    /// use coreloop_loop::{Handler, Interest, Loop};
    /// use std::{io, net::TcpStream};
    ///
    /// fn watch_control<H: Handler>(lp: &mut Loop<H>, control: &TcpStream) -> io::Result<()> {
    ///     lp.enable_priorities()?;
    ///     lp.watch(control, 0, Interest::READ | Interest::HIGH_PRIORITY)
    /// }
    /// ```
    pub fn enable_priorities(&mut self) -> io::Result<()> {
        self.poller.enable_priorities()
    }

    /// Whether [`enable_priorities`](Self::enable_priorities) has succeeded.
    #[inline]
    pub fn has_priorities(&self) -> bool {
        self.poller.has_priorities()
    }

    pub(super) fn report_ready(&mut self, handler: &mut H) -> bool {
        let mut any = false;
        while let Some((token, ready)) = self.poller.next_ready() {
            handler.on_ready(self, token, ready);
            any = true;
        }
        any
    }
}
