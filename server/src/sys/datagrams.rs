//! `recvmmsg` and `sendmmsg`, with the local address of each datagram.

use super::check::check;
use super::control_messages::{CoalescedSize, ControlBuffer, SegmentSize};
use libc::{c_int, in_pktinfo, in6_pktinfo, iovec, mmsghdr, sockaddr_in, sockaddr_in6};
use socket2::{Domain, Socket, Type};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::{array, io, mem, ptr};

/// Datagrams per call.
pub(crate) const BATCH: usize = 32;
/// Room for the largest datagram, and a little more so that the buffers don't share cache sets.
const STRIDE: usize = (64 << 10) + 256;
/// Room for a source address and a segment size.
const CONTROLS_OUT: usize = 64;
/// Room for the control messages that are read here, and for all that the kernel may put before
/// them if the socket's owner has asked for timestamps, marks and the like.
const CONTROLS_IN: usize = 384;

/// The addresses of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ends {
    pub(crate) peer: SocketAddr,
    /// The address to answer from. Known only on a socket with `IP_PKTINFO` or `IPV6_RECVPKTINFO`.
    pub(crate) local: Option<IpAddr>,
}

#[repr(C)]
union RawAddress {
    v4: sockaddr_in,
    v6: sockaddr_in6,
}

/// What a message header points to, besides the payload.
struct MessageParts<const CONTROLS: usize> {
    /// Every byte is initialised, whichever variant was written last.
    peer: RawAddress,
    payload: iovec,
    controls: ControlBuffer<CONTROLS>,
}

impl<const CONTROLS: usize> MessageParts<CONTROLS> {
    #[inline]
    fn new() -> Self {
        // SAFETY: all zeros is a valid address and a valid `iovec`.
        let (peer, payload) = unsafe { (mem::zeroed(), mem::zeroed()) };
        Self {
            peer,
            payload,
            controls: ControlBuffer::new(),
        }
    }

    fn header(&mut self, peer_len: usize, controls_len: usize) -> mmsghdr {
        // SAFETY: all zeros is a valid header.
        let mut header: mmsghdr = unsafe { mem::zeroed() };
        let message = &mut header.msg_hdr;
        (message.msg_name, message.msg_namelen) = ((&raw mut self.peer).cast(), peer_len as _);
        (message.msg_iov, message.msg_iovlen) = (&raw mut self.payload, 1);
        (message.msg_control, message.msg_controllen) =
            (self.controls.as_mut_ptr(), controls_len as _);
        header
    }

    /// Returns the length of the raw address.
    fn set_peer(&mut self, address: SocketAddr) -> usize {
        match address {
            SocketAddr::V4(v4) => {
                self.peer.v4 = sockaddr_in {
                    sin_family: libc::AF_INET as _,
                    sin_port: v4.port().to_be(),
                    sin_addr: to_in_addr(*v4.ip()),
                    sin_zero: [0; 8],
                };
                size_of::<sockaddr_in>()
            }
            SocketAddr::V6(v6) => {
                self.peer.v6 = sockaddr_in6 {
                    sin6_family: libc::AF_INET6 as _,
                    sin6_port: v6.port().to_be(),
                    sin6_flowinfo: 0,
                    sin6_addr: to_in6_addr(*v6.ip()),
                    sin6_scope_id: v6.scope_id(),
                };
                size_of::<sockaddr_in6>()
            }
        }
    }

    /// Returns the length of the control messages.
    fn set_source(&mut self, ip: IpAddr) -> usize {
        match ip {
            IpAddr::V4(ip) => {
                let ip = to_in_addr(ip);
                self.controls.write(
                    0,
                    in_pktinfo {
                        ipi_ifindex: 0,
                        ipi_spec_dst: ip,
                        ipi_addr: ip,
                    },
                )
            }
            IpAddr::V6(ip) => self.controls.write(
                0,
                in6_pktinfo {
                    ipi6_addr: to_in6_addr(ip),
                    ipi6_ifindex: 0,
                },
            ),
        }
    }

    /// An IPv4 peer has an IPv4 address, also on a dual-stack socket.
    fn peer(&self) -> SocketAddr {
        // SAFETY: the address is initialised, and any bytes are valid for both variants.
        let (v4, v6) = unsafe { (self.peer.v4, self.peer.v6) };
        if c_int::from(v4.sin_family) == libc::AF_INET {
            return (from_in_addr(v4.sin_addr), u16::from_be(v4.sin_port)).into();
        }
        let (ip, port) = (
            Ipv6Addr::from(v6.sin6_addr.s6_addr),
            u16::from_be(v6.sin6_port),
        );
        match ip.to_ipv4_mapped() {
            Some(ip) => (ip, port).into(),
            None => SocketAddrV6::new(ip, port, 0, v6.sin6_scope_id).into(),
        }
    }

    /// The address to answer from, and whether the datagram was a broadcast or multicast.
    fn destination(&self, controls_len: usize) -> (Option<IpAddr>, bool) {
        let target: IpAddr = if let Some(info) = self.controls.find::<in_pktinfo>(controls_len) {
            let (local, target) = (from_in_addr(info.ipi_spec_dst), from_in_addr(info.ipi_addr));
            // The local address is missing if the datagram was queued before `IP_PKTINFO` was set.
            if !local.is_unspecified() {
                return (Some(local.into()), local != target);
            }
            target.into()
        } else if let Some(info) = self.controls.find::<in6_pktinfo>(controls_len) {
            Ipv6Addr::from(info.ipi6_addr.s6_addr).to_canonical()
        } else {
            return (None, false);
        };
        let is_for_group = is_group_address(target);
        ((!is_for_group).then_some(target), is_for_group)
    }
}

fn to_in_addr(ip: Ipv4Addr) -> libc::in_addr {
    libc::in_addr {
        s_addr: u32::from_ne_bytes(ip.octets()),
    }
}

fn to_in6_addr(ip: Ipv6Addr) -> libc::in6_addr {
    libc::in6_addr {
        s6_addr: ip.octets(),
    }
}

fn from_in_addr(address: libc::in_addr) -> Ipv4Addr {
    address.s_addr.to_ne_bytes().into()
}

/// Whether `ip` is a multicast or broadcast address. For IPv4 this may take three system calls.
pub(crate) fn is_group_address(ip: IpAddr) -> bool {
    // Only the kernel knows a subnet's broadcast address, and refuses to connect a socket to it
    // without `SO_BROADCAST`. Connecting a UDP socket sends nothing.
    let is_subnet_broadcast = || {
        Socket::new(Domain::IPV4, Type::DGRAM, None).is_ok_and(|socket| {
            let connected = socket.connect(&SocketAddr::new(ip, 0).into());
            connected.is_err_and(|error| error.raw_os_error() == Some(libc::EACCES))
        })
    };
    ip.is_multicast() || ip == Ipv4Addr::BROADCAST || ip.is_ipv4() && is_subnet_broadcast()
}

/// The buffers for one batch of datagrams. Only the pages that datagrams have reached take memory.
pub(crate) struct Inbox {
    bytes: Vec<u8>,
    parts: Box<[MessageParts<CONTROLS_IN>; BATCH]>,
    /// The datagrams of the last batch, each with its place in `bytes`.
    received: Vec<(Ends, Range<usize>)>,
    was_filled: bool,
}

impl Inbox {
    pub(crate) fn new() -> Self {
        Self {
            bytes: vec![0; BATCH * STRIDE],
            parts: Box::new(array::from_fn(|_| MessageParts::new())),
            received: Vec::with_capacity(BATCH),
            was_filled: false,
        }
    }

    /// Reads a batch in place of the last one. Broadcasts and multicasts are left out unless
    /// `with_groups` is set.
    pub(crate) fn receive(&mut self, socket: &Socket, with_groups: bool) -> io::Result<()> {
        self.received.clear();
        self.was_filled = false;
        let mut buffers = self.bytes.chunks_exact_mut(STRIDE);
        let mut headers = self.parts.each_mut().map(|parts| {
            let buffer = buffers.next().unwrap_or_default();
            parts.payload = iovec {
                iov_len: buffer.len(),
                iov_base: buffer.as_mut_ptr().cast(),
            };
            parts.header(size_of::<RawAddress>(), CONTROLS_IN)
        });
        // SAFETY: each header points to its own parts and buffer, with their true lengths.
        let count = check(unsafe {
            libc::recvmmsg(
                socket.as_raw_fd(),
                headers.as_mut_ptr(),
                BATCH as _,
                0,
                ptr::null_mut(),
            )
        })?;
        self.was_filled = count == BATCH;
        for (index, (header, parts)) in headers[..count].iter().zip(&*self.parts).enumerate() {
            let controls_len: usize = header.msg_hdr.msg_controllen as _;
            let (local, is_for_group) = parts.destination(controls_len);
            if is_for_group && !with_groups {
                continue;
            }
            let ends = Ends {
                peer: parts.peer(),
                local,
            };
            let (start, end) = (index * STRIDE, index * STRIDE + header.msg_len as usize);
            match parts.controls.find(controls_len) {
                Some(CoalescedSize(size @ 1..)) => {
                    let datagram = |at| (ends, at..end.min(at + size as usize));
                    self.received
                        .extend((start..end).step_by(size as usize).map(datagram));
                }
                _ => self.received.push((ends, start..end)),
            }
        }
        Ok(())
    }

    /// The datagrams of the last batch.
    #[inline]
    pub(crate) fn datagrams(&self) -> impl Iterator<Item = (Ends, &[u8])> {
        self.received
            .iter()
            .map(|(ends, range)| (*ends, &self.bytes[range.clone()]))
    }

    /// Whether the last batch used every buffer, so that the socket may hold more.
    pub(crate) fn was_filled(&self) -> bool {
        self.was_filled
    }
}

/// One datagram, or several that the kernel is to cut apart at each `segment` bytes.
pub(crate) struct Outgoing<'a> {
    pub(crate) ends: Ends,
    pub(crate) bytes: &'a [u8],
    pub(crate) segment: Option<u16>,
}

/// Sends at most `BATCH` messages, and returns how many. Fails only if the first cannot be sent.
pub(crate) fn send_datagrams<'a>(
    socket: &Socket,
    messages: impl Iterator<Item = Outgoing<'a>>,
) -> io::Result<usize> {
    let mut parts = [const { mem::MaybeUninit::<MessageParts<CONTROLS_OUT>>::uninit() }; BATCH];
    let mut headers = [mem::MaybeUninit::<mmsghdr>::uninit(); BATCH];
    let mut count = 0;
    for ((parts, header), message) in parts.iter_mut().zip(&mut headers).zip(messages) {
        let parts = parts.write(MessageParts::new());
        parts.payload = iovec {
            iov_base: message.bytes.as_ptr().cast_mut().cast(),
            iov_len: message.bytes.len(),
        };
        let mut controls_len = message.ends.local.map_or(0, |ip| parts.set_source(ip));
        if let Some(size) = message.segment {
            controls_len = parts.controls.write(controls_len, SegmentSize(size));
        }
        let peer_len = parts.set_peer(message.ends.peer);
        header.write(parts.header(peer_len, controls_len));
        count += 1;
    }
    // SAFETY: the first `count` headers are written, and point to parts and bytes that outlive the
    // call, which writes to the headers alone.
    check(unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr().cast(), count, 0) })
}
