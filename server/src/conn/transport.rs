//! A socket, and what its edge-triggered events have said about it.

use crate::sys;
use coreloop_loop::{Interest, Ready};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use socket2::Socket;
use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

pub(crate) struct Transport {
    socket: Socket,
    readable: bool,
    writable: bool,
    /// Saves the `recv` that would only say "nothing more". It stops holding once something else
    /// than data waits in the socket: its end, an error or urgent data.
    short_read_drains: bool,
    broken: bool,
    watches_output: bool,
}

impl Transport {
    pub(super) fn new(socket: Socket) -> Self {
        Self {
            socket,
            readable: false,
            writable: true,
            short_read_drains: true,
            broken: false,
            watches_output: false,
        }
    }

    #[inline]
    pub(crate) fn note(&mut self, ready: Ready) {
        self.readable |= ready.is_readable();
        self.writable |= ready.is_writable();
        self.broken |= ready.is_error();
        self.short_read_drains &=
            !(ready.is_read_closed() || ready.is_error() || ready.is_priority());
    }

    /// What to watch a new socket for. Room to write is left out until it is lacking, since a
    /// socket would report it at once, and cost a turn.
    pub(crate) fn first_interest() -> Interest {
        Interest::READ | Interest::EDGE
    }

    /// What to watch it for from now on, if that has changed.
    #[inline]
    pub(crate) fn new_interest(&mut self) -> Option<Interest> {
        let is_new = !self.writable && !std::mem::replace(&mut self.watches_output, true);
        is_new.then(|| Self::first_interest() | Interest::WRITE)
    }

    /// Whether it waits for input, and nothing is wrong.
    #[inline]
    pub(super) fn is_at_rest(&self) -> bool {
        !self.readable & self.writable & !self.broken
    }

    /// Has the next read and write ask the kernel, even though no event has come.
    pub(crate) fn assume_ready(&mut self) {
        (self.readable, self.writable) = (true, true);
    }

    #[inline]
    pub(super) fn is_readable(&self) -> bool {
        self.readable
    }

    #[inline]
    pub(super) fn is_writable(&self) -> bool {
        self.writable
    }

    /// The error that an event announced.
    #[inline]
    pub(super) fn failure(&self) -> Option<io::Error> {
        let pending = || self.socket.take_error().ok().flatten();
        self.broken
            .then(|| pending().unwrap_or_else(|| ErrorKind::ConnectionReset.into()))
    }

    /// `None` if there is nothing to read, and zero at the end of input.
    #[inline(always)]
    pub(super) fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let received = unless_blocked(
            net::recv(&self.socket, &mut *buffer, RecvFlags::empty()).map(|(n, _)| n),
        )?;
        self.readable = received.is_some_and(|n| n == buffer.len() || !self.short_read_drains);
        Ok(received)
    }

    /// How much of `slices` the kernel took.
    #[inline(always)]
    pub(super) fn send(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        let result = match slices {
            [only] => net::send(&self.socket, only, SendFlags::NOSIGNAL),
            _ => net::sendmsg(
                &self.socket,
                slices,
                &mut Default::default(),
                SendFlags::NOSIGNAL,
            ),
        };
        let sent = unless_blocked(result)?.unwrap_or(0);
        self.writable = sent == slices.iter().map(|slice| slice.len()).sum();
        Ok(sent)
    }

    /// Bytes in the kernel that the peer has not acknowledged.
    pub(super) fn unacknowledged(&self) -> usize {
        sys::send_queue_len(self.socket.as_fd()).unwrap_or(0)
    }

    /// Sends FIN. It fails only on a broken socket, which an event reports too.
    pub(super) fn end_output(&self) {
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    /// Makes the coming close a reset, which frees the kernel's backlog as well.
    pub(super) fn reset_on_close(&self) {
        let _ = self.socket.set_linger(Some(Duration::ZERO));
    }
}

impl AsFd for Transport {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[inline]
fn unless_blocked(result: Result<usize, Errno>) -> io::Result<Option<usize>> {
    match result {
        Err(Errno::AGAIN) => Ok(None),
        other => Ok(Some(other?)),
    }
}
