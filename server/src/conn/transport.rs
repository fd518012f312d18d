//! A socket, and what its edge-triggered events have said about it.

use crate::sys;
use coreloop_loop::Ready;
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
}

impl Transport {
    pub(super) fn new(socket: Socket) -> Self {
        Self {
            socket,
            readable: false,
            writable: true,
            short_read_drains: true,
            broken: false,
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
    #[inline]
    pub(super) fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let received = unless_blocked(sys::receive(self.socket.as_fd(), buffer))?;
        self.readable = received.is_some_and(|n| n == buffer.len() || !self.short_read_drains);
        Ok(received)
    }

    /// How much of `slices` the kernel took.
    #[inline]
    pub(super) fn send(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        let result = match slices {
            [only] => sys::send(self.socket.as_fd(), only),
            _ => self
                .socket
                .send_vectored_with_flags(slices, libc::MSG_NOSIGNAL),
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
fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
