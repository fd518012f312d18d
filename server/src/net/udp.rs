//! One worker's UDP socket, and the datagrams that wait to leave it.

use crate::net::listener_id::ListenerId;
use crate::sys::{self, BATCH, Ends, Inbox, IntOption, Outgoing};
use socket2::Socket;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;

/// The most bytes that may wait for room in the kernel, counting `OVERHEAD` for each burst.
const QUEUE_LIMIT: usize = 16 << 20;
const OVERHEAD: usize = size_of::<Burst>();
/// An empty queue keeps no more memory than this.
const KEPT_CAPACITY: usize = 256 << 10;
/// Limits for `UDP_SEGMENT`: each segment must fit the path's MTU, and the kernel takes at most 64.
const MAX_SEGMENT_LEN: usize = 1200;
const MAX_SEGMENTS: usize = 48;

/// Where a datagram came from, and so where an answer goes. Any worker can send to a `UdpPeer`.
///
/// ```
/// # use doctest::*;
/// # struct Echo;
/// # impl Service for Echo {
/// # type Session = ();
/// # type Event = ();
/// # fn on_open(&mut self, _: &mut Conn<Self>) -> Result { Ok(()) }
/// # fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> Result { Ok(()) }
/// fn on_datagram(&mut self, worker: &mut Worker<Self>, from: UdpPeer, datagram: &[u8]) -> Result {
///     Ok(worker.send_to(&from, datagram)?)
/// }
/// # }
///
/// let server = TestServer::new("[[listen]]\naddress = 'udp:127.0.0.1:7000'".parse()?, |_| Ok(Echo))?;
/// let client = server.udp_client("main");
/// client.send("hello");
/// assert_eq!(client.receive(), Some(b"hello".to_vec()));
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UdpPeer {
    pub(crate) ends: Ends,
    pub(crate) listener: ListenerId,
    /// The key of the socket that answers this peer. A listener's is the same on all workers.
    pub(crate) socket: u32,
}

impl UdpPeer {
    /// A peer from which no datagram has come. The kernel chooses the local address for what is
    /// sent to this peer.
    pub(crate) fn new(peer: SocketAddr, listener: ListenerId, socket: u32) -> Self {
        Self {
            ends: Ends { peer, local: None },
            listener,
            socket,
        }
    }

    /// The peer's IP address and port. A sender can forge both.
    pub fn address(&self) -> SocketAddr {
        self.ends.peer
    }

    /// The listener that the peer talks to. For an outbound socket, this equals no listener's id.
    pub fn listener(&self) -> ListenerId {
        self.listener
    }
}

/// For the state and the sessions that an [upgrade](crate::Upgrade) keeps. An outbound socket goes to
/// the new process if one of its peers is saved.
#[cfg(feature = "upgrade")]
impl serde::Serialize for UdpPeer {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        crate::saved::ids::note_udp_socket(self.socket);
        let saved = crate::saved::records::UdpPeer {
            address: self.ends.peer.to_string(),
            local: self.ends.local.map(|ip| ip.to_string()),
            listener: self.listener.first_index(),
            socket: self.socket,
        };
        saved.serialize(serializer)
    }
}

/// Sending to the result fails if the peer's socket has not come along in an upgrade.
#[cfg(feature = "upgrade")]
impl<'de> serde::Deserialize<'de> for UdpPeer {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde::de::Error;
        /// The key of a listener's socket, which no server has that many of.
        const NO_SOCKET: u32 = i32::MAX as u32;
        let saved = crate::saved::records::UdpPeer::deserialize(deserializer)?;
        let (listener, socket) = crate::saved::ids::with_translation(|ids| {
            let listener = ids.and_then(|ids| *ids.listeners.get(usize::from(saved.listener))?);
            let socket = ids.and_then(|ids| match &ids.udp_sockets {
                Some(keys) => keys.get(&saved.socket).copied(),
                None => Some(saved.socket),
            });
            (listener, socket)
        });
        Ok(Self {
            ends: Ends {
                peer: saved.address.parse().map_err(Error::custom)?,
                local: (saved.local.map(|ip| ip.parse()).transpose()).map_err(Error::custom)?,
            },
            listener: listener.map_or(ListenerId::NONE, ListenerId::from_first_index),
            socket: socket.unwrap_or(NO_SOCKET),
        })
    }
}

/// Consecutive datagrams with the same addresses and length. The kernel takes them as one packet,
/// and splits that packet into datagrams (`UDP_SEGMENT`).
struct Burst {
    ends: Ends,
    len: usize,
    count: usize,
}

/// Which datagrams a worker takes from a socket, so that each reaches exactly one worker.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reads {
    All,
    /// The kernel copies a broadcast or multicast to every socket of a `SO_REUSEPORT` group, so all
    /// but the first socket ignore those.
    Unicast,
    /// Another worker reads the socket, and this one only sends through it.
    Nothing,
}

pub(crate) struct UdpSocket {
    socket: Arc<Socket>,
    /// The index of the socket that answers this one's peers, which is the same on all workers.
    route: u32,
    listener: ListenerId,
    address: SocketAddr,
    is_dual_stack: bool,
    reads: Reads,
    bursts: VecDeque<Burst>,
    /// The payloads of `bursts`, from the offset `sent` on.
    bytes: Vec<u8>,
    sent: usize,
    /// False if the kernel or a device cannot cut a packet into datagrams.
    can_segment: bool,
}

impl UdpSocket {
    pub(crate) fn new(
        socket: Arc<Socket>,
        listener: ListenerId,
        address: SocketAddr,
        route: u32,
        reads: Reads,
    ) -> Self {
        Self {
            // A kernel that lacks the option would send a whole burst as one datagram. Zero also
            // clears a size that the socket's owner has set, which would cut the server's
            // datagrams.
            can_segment: IntOption::UDP_SEGMENT.set(&socket, 0).is_ok(),
            is_dual_stack: address.ip() == Ipv6Addr::UNSPECIFIED
                && socket.only_v6().is_ok_and(|only| !only),
            socket,
            route,
            listener,
            address,
            reads,
            bursts: VecDeque::new(),
            bytes: Vec::new(),
            sent: 0,
        }
    }

    pub(crate) fn socket(&self) -> &Socket {
        &self.socket
    }

    pub(crate) fn listener(&self) -> ListenerId {
        self.listener
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// False if another worker reads the socket. This worker must then only send through it.
    pub(crate) fn is_read_here(&self) -> bool {
        self.reads != Reads::Nothing
    }

    /// Whether the socket has the IP version of `peer`.
    pub(crate) fn can_reach(&self, peer: SocketAddr) -> bool {
        self.is_dual_stack || self.address.is_ipv4() == peer.is_ipv4()
    }

    /// Switches to the socket of `other`, which has the same address. Queued datagrams stay.
    pub(crate) fn switch_to(&mut self, other: Self) {
        (self.socket, self.reads) = (other.socket, other.reads);
    }

    /// Reads one batch into `inbox`.
    pub(crate) fn receive<'a>(
        &self,
        inbox: &'a mut Inbox,
    ) -> io::Result<impl Iterator<Item = (UdpPeer, &'a [u8])> + use<'a>> {
        inbox.receive(&self.socket, self.reads == Reads::All)?;
        let (listener, socket) = (self.listener, self.route);
        let with_peer = move |(ends, bytes)| {
            (
                UdpPeer {
                    ends,
                    listener,
                    socket,
                },
                bytes,
            )
        };
        Ok(inbox.datagrams().map(with_peer))
    }

    pub(crate) fn has_output(&self) -> bool {
        !self.bursts.is_empty()
    }

    /// Whether enough is queued to fill a `sendmmsg` call.
    pub(crate) fn has_batch(&self) -> bool {
        self.bursts.len() > BATCH || self.bytes.len() - self.sent >= KEPT_CAPACITY / 4
    }

    #[inline]
    pub(crate) fn queue(&mut self, ends: Ends, bytes: &[u8]) -> io::Result<()> {
        let len = bytes.len();
        check_size(ends.peer, len)?;
        if self.bytes.len() - self.sent + self.bursts.len() * OVERHEAD >= QUEUE_LIMIT {
            return Err(io::Error::new(
                ErrorKind::WouldBlock,
                "16 MiB of datagrams wait for the network",
            ));
        }
        let can_join = self.can_segment && (1..=MAX_SEGMENT_LEN).contains(&len);
        match self.bursts.back_mut() {
            Some(burst)
                if can_join
                    && (burst.len, burst.ends) == (len, ends)
                    && burst.count < MAX_SEGMENTS =>
            {
                burst.count += 1
            }
            _ => self.bursts.push_back(Burst {
                ends,
                len,
                count: 1,
            }),
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Sends until the kernel has no room. `refused` gets the peer and the error of each datagram
    /// that the kernel refuses.
    pub(crate) fn flush(&mut self, mut refused: impl FnMut(SocketAddr, io::Error)) {
        while let Some(first) = self.bursts.front() {
            let mut rest = &self.bytes[self.sent..];
            let messages = self.bursts.iter().map(|burst| Outgoing {
                ends: burst.ends,
                bytes: rest
                    .split_off(..burst.len * burst.count)
                    .unwrap_or_default(),
                segment: (burst.count > 1).then_some(burst.len as u16),
            });
            let done = match sys::send_datagrams(&self.socket, messages) {
                Ok(done) => done,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if first.count > 1 => {
                    self.can_segment &= error.raw_os_error() != Some(libc::EIO);
                    self.split_first();
                    0
                }
                Err(error) => {
                    refused(first.ends.peer, error);
                    1
                }
            };
            self.sent += self
                .bursts
                .drain(..done)
                .map(|burst| burst.len * burst.count)
                .sum::<usize>();
        }
        if self.sent >= self.bytes.len() / 2 {
            self.bytes.drain(..std::mem::take(&mut self.sent));
        }
        if self.bursts.is_empty() {
            self.bytes.shrink_to(KEPT_CAPACITY);
            self.bursts.shrink_to(KEPT_CAPACITY / OVERHEAD);
        }
    }

    fn split_first(&mut self) {
        if let Some(burst) = self.bursts.pop_front() {
            (0..burst.count).for_each(|_| self.bursts.push_front(Burst { count: 1, ..burst }));
        }
    }
}

#[inline]
pub(crate) fn check_size(peer: SocketAddr, len: usize) -> io::Result<()> {
    let most = if peer.is_ipv4() { 65_507 } else { 65_527 };
    if len > most {
        let text = format!("a datagram has at most {most} bytes, not {len}");
        return Err(io::Error::new(ErrorKind::InvalidInput, text));
    }
    Ok(())
}
