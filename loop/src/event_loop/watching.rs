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

    pub(super) fn report_ready(&mut self, handler: &mut H) -> bool {
        let mut any = false;
        while let Some((token, ready)) = self.poller.next_ready() {
            handler.on_ready(self, token, ready);
            any = true;
        }
        any
    }
}
