//! What a connection's bytes travel through: a socket or, in a test, a cable in memory.

use crate::net::address::Address;
use crate::net::sockets;
use crate::sys;
use coreloop_loop::Ready;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use socket2::Socket;
use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::time::Duration;

/// What an event says about a channel.
#[derive(Clone, Copy, Default)]
pub(crate) struct Readiness {
    pub(crate) readable: bool,
    pub(crate) writable: bool,
    /// Something else than data waits: the end, an error or urgent data.
    pub(crate) unusual: bool,
    pub(crate) broken: bool,
}

impl From<Ready> for Readiness {
    #[inline]
    fn from(ready: Ready) -> Self {
        Self {
            readable: ready.is_readable(),
            writable: ready.is_writable(),
            unusual: ready.is_read_closed() || ready.is_error() || ready.is_priority(),
            broken: ready.is_error(),
        }
    }
}

pub(crate) type Waker = Box<dyn Fn(Readiness) + Send>;

/// Behaves as a connected, edge-triggered TCP socket does.
pub(crate) trait MemorySocket: Send {
    fn receive(&self, buffer: &mut [u8], peek: bool) -> Result<usize, Errno>;
    fn send(&self, slices: &[IoSlice]) -> Result<usize, Errno>;
    fn unacknowledged(&self) -> usize;
    fn end_output(&self);
    fn reset_on_close(&self);
    fn local(&self) -> Address;
    /// It is called at once if the cable is ready already.
    fn set_waker(&self, waker: Waker);
}

#[cfg(feature = "testing")]
type AnyCable = Box<dyn MemorySocket>;

/// It has no values, so a channel is as small and as quick as a socket.
#[cfg(not(feature = "testing"))]
pub(crate) enum AnyCable {}

#[cfg(not(feature = "testing"))]
impl std::ops::Deref for AnyCable {
    type Target = dyn MemorySocket;

    fn deref(&self) -> &Self::Target {
        match *self {}
    }
}

pub(crate) enum Channel {
    Socket(Socket),
    #[cfg_attr(not(feature = "testing"), expect(dead_code))]
    MemorySocket(AnyCable),
    /// An outbound connection has yet to have an address to try.
    Absent,
}

impl Channel {
    #[inline]
    pub(crate) fn socket(&self) -> Option<&Socket> {
        match self {
            Self::Socket(socket) => Some(socket),
            _ => None,
        }
    }

    #[inline(always)]
    pub(crate) fn receive(&self, buffer: &mut [u8], flags: RecvFlags) -> Result<usize, Errno> {
        match self {
            Self::Socket(socket) => net::recv(socket, buffer, flags).map(|(n, _)| n),
            Self::MemorySocket(cable) => cable.receive(buffer, flags == RecvFlags::PEEK),
            Self::Absent => Err(Errno::NOTCONN),
        }
    }

    #[inline(always)]
    pub(crate) fn send(&self, slices: &[IoSlice], flags: SendFlags) -> Result<usize, Errno> {
        match (self, slices) {
            (Self::Socket(socket), [only]) => net::send(socket, only, flags),
            (Self::Socket(socket), _) => {
                net::sendmsg(socket, slices, &mut Default::default(), flags)
            }
            (Self::MemorySocket(cable), _) => cable.send(slices),
            (Self::Absent, _) => Err(Errno::NOTCONN),
        }
    }

    /// False while it is connecting.
    pub(crate) fn has_connected(&self) -> io::Result<bool> {
        self.socket().map_or(Ok(true), sockets::has_connected)
    }

    pub(crate) fn local(&self) -> io::Result<Address> {
        match self {
            Self::Socket(socket) => Ok(Address::of_stream(&socket.local_addr()?)),
            Self::MemorySocket(cable) => Ok(cable.local()),
            Self::Absent => Err(Errno::NOTCONN.into()),
        }
    }

    /// Bytes that have been sent, and that the peer has not acknowledged.
    pub(crate) fn unacknowledged(&self) -> usize {
        match self {
            Self::Socket(socket) => sys::send_queue_len(socket.as_fd()).unwrap_or(0),
            Self::MemorySocket(cable) => cable.unacknowledged(),
            Self::Absent => 0,
        }
    }

    /// Sends FIN. It fails only on a broken socket, which an event reports too.
    pub(crate) fn end_output(&self) {
        match self {
            Self::Socket(socket) => _ = socket.shutdown(Shutdown::Write),
            Self::MemorySocket(cable) => cable.end_output(),
            Self::Absent => {}
        }
    }

    /// Makes the coming close a reset, which frees the kernel's backlog as well.
    pub(crate) fn reset_on_close(&self) {
        match self {
            Self::Socket(socket) => _ = socket.set_linger(Some(Duration::ZERO)),
            Self::MemorySocket(cable) => cable.reset_on_close(),
            Self::Absent => {}
        }
    }
}
