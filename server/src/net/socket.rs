//! A connection's socket: the kernel's, a stream of a TLS relay or, in a test server, one in memory.

use crate::net::address::Address;
use crate::net::sockets;
use crate::sys;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::time::Duration;

pub(crate) use super::readiness::{Readiness, Waker};

/// Behaves as a connected, edge-triggered TCP socket does.
pub(crate) trait MemorySocket: Send {
    fn receive(&self, buffer: &mut [u8], peek: bool) -> Result<usize, Errno>;
    fn send(&self, slices: &[IoSlice]) -> Result<usize, Errno>;
    fn unacknowledged(&self) -> usize;
    fn end_output(&self);
    fn reset_on_close(&self);
    fn local(&self) -> Address;
    /// `waker` is called at once if the socket is ready already.
    fn set_waker(&self, waker: Waker);
    /// As with descriptors, the socket closes when the last duplicate is dropped.
    #[cfg(all(feature = "testing", feature = "upgrade"))]
    fn duplicate(&self) -> Socket;
}

#[cfg(feature = "testing")]
type AnyMemorySocket = Box<dyn MemorySocket>;

/// This type has no values, so without the feature a `Socket` costs no more than a descriptor.
#[cfg(not(feature = "testing"))]
pub(crate) enum AnyMemorySocket {}

#[cfg(not(feature = "testing"))]
impl std::ops::Deref for AnyMemorySocket {
    type Target = dyn MemorySocket;

    fn deref(&self) -> &Self::Target {
        match *self {}
    }
}

pub(crate) enum Socket {
    Kernel(socket2::Socket),
    #[cfg_attr(not(feature = "testing"), expect(dead_code))]
    Memory(AnyMemorySocket),
    #[cfg(feature = "upgrade")]
    Relayed(super::relay::RelayedSocket),
    /// An outbound connection has yet to have an address to try.
    Absent,
}

impl Socket {
    #[inline]
    pub(crate) fn kernel(&self) -> Option<&socket2::Socket> {
        match self {
            Self::Kernel(socket) => Some(socket),
            _ => None,
        }
    }

    #[inline(always)]
    pub(crate) fn receive(&self, buffer: &mut [u8], flags: RecvFlags) -> Result<usize, Errno> {
        match self {
            Self::Kernel(socket) => net::recv(socket, buffer, flags).map(|(n, _)| n),
            Self::Memory(socket) => socket.receive(buffer, flags == RecvFlags::PEEK),
            #[cfg(feature = "upgrade")]
            Self::Relayed(socket) => socket.receive(buffer, flags == RecvFlags::PEEK),
            Self::Absent => Err(Errno::NOTCONN),
        }
    }

    #[inline(always)]
    pub(crate) fn send(&self, slices: &[IoSlice], flags: SendFlags) -> Result<usize, Errno> {
        match (self, slices) {
            (Self::Kernel(socket), [only]) => net::send(socket, only, flags),
            (Self::Kernel(socket), _) => {
                net::sendmsg(socket, slices, &mut Default::default(), flags)
            }
            (Self::Memory(socket), _) => socket.send(slices),
            #[cfg(feature = "upgrade")]
            (Self::Relayed(socket), _) => socket.send(slices),
            (Self::Absent, _) => Err(Errno::NOTCONN),
        }
    }

    /// Whether another process has the true socket.
    #[inline]
    pub(crate) fn is_relayed(&self) -> bool {
        !matches!(self, Self::Kernel(_) | Self::Memory(_) | Self::Absent)
    }

    /// False while the socket is connecting.
    pub(crate) fn has_connected(&self) -> io::Result<bool> {
        self.kernel().map_or(Ok(true), sockets::has_connected)
    }

    pub(crate) fn local(&self) -> io::Result<Address> {
        match self {
            Self::Kernel(socket) => Ok(Address::of_stream(&socket.local_addr()?)),
            Self::Memory(socket) => Ok(socket.local()),
            _ => Err(Errno::NOTCONN.into()),
        }
    }

    /// The path of a Unix socket: the one that it has connected to, or else its listener's.
    pub(crate) fn unix_name(&self, is_outbound: bool) -> Address {
        let name = self.kernel().and_then(|socket| match is_outbound {
            true => socket.peer_addr().ok(),
            false => socket.local_addr().ok(),
        });
        name.map_or(Address::Unix(Default::default()), |name| {
            Address::of_stream(&name)
        })
    }

    /// Bytes that have been sent, and that the peer has not acknowledged.
    pub(crate) fn unacknowledged(&self) -> usize {
        match self {
            Self::Kernel(socket) => sys::send_queue_len(socket.as_fd()).unwrap_or(0),
            Self::Memory(socket) => socket.unacknowledged(),
            _ => 0,
        }
    }

    /// Sends FIN. That fails only on a broken socket, which an event reports too.
    pub(crate) fn end_output(&self) {
        match self {
            Self::Kernel(socket) => _ = socket.shutdown(Shutdown::Write),
            Self::Memory(socket) => socket.end_output(),
            #[cfg(feature = "upgrade")]
            Self::Relayed(socket) => socket.end_output(),
            Self::Absent => {}
        }
    }

    /// Makes the coming close a reset, which frees the kernel's backlog as well.
    pub(crate) fn reset_on_close(&self) {
        match self {
            Self::Kernel(socket) => _ = socket.set_linger(Some(Duration::ZERO)),
            Self::Memory(socket) => socket.reset_on_close(),
            #[cfg(feature = "upgrade")]
            Self::Relayed(socket) => socket.fail_on_close(crate::saved::records::Close::Reset(
                "connection reset".into(),
            )),
            Self::Absent => {}
        }
    }
}
