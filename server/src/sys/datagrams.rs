//! `recvmmsg` and `sendmmsg`, with the local address of each datagram.

use super::check;
use libc::{c_int, cmsghdr, in_pktinfo, in6_pktinfo, iovec, mmsghdr, sockaddr_in, sockaddr_in6};
use socket2::Socket;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

/// Datagrams per call.
pub(crate) const BATCH: usize = 32;
/// Room for the largest datagram, and a little more so that they don't share cache sets.
const STRIDE: usize = (64 << 10) + 256;

/// The addresses of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ends {
    pub(crate) peer: SocketAddr,
    /// Known only on a socket that [reports it](report_destinations).
    pub(crate) local: Option<IpAddr>,
}

#[derive(Clone, Copy)]
#[repr(C)]
union Name {
    v4: sockaddr_in,
    v6: sockaddr_in6,
}

/// Room for a packet's addresses and a segment size, aligned as control messages need.
#[derive(Clone, Copy)]
#[repr(C)]
struct Controls([usize; 64 / size_of::<usize>()]);

/// What a message header points to, besides the bytes. All zeros is a valid one.
#[derive(Clone, Copy)]
struct Envelope {
    name: Name,
    controls: Controls,
    bytes: iovec,
}

impl Envelope {
    fn header(&mut self, name_len: usize, controls_len: usize) -> mmsghdr {
        // SAFETY: all zeros is a valid header.
        let mut header: mmsghdr = unsafe { mem::zeroed() };
        let message = &mut header.msg_hdr;
        (message.msg_name, message.msg_namelen) = ((&raw mut self.name).cast(), name_len as _);
        (message.msg_iov, message.msg_iovlen) = (&raw mut self.bytes, 1);
        (message.msg_control, message.msg_controllen) =
            ((&raw mut self.controls).cast(), controls_len as _);
        header
    }

    /// Returns its length.
    fn set_name(&mut self, address: SocketAddr) -> usize {
        match address {
            SocketAddr::V4(v4) => {
                let (sin_port, sin_addr) = (v4.port().to_be(), in_addr(*v4.ip()));
                self.name.v4 = sockaddr_in {
                    sin_family: libc::AF_INET as _,
                    sin_port,
                    sin_addr,
                    sin_zero: [0; 8],
                };
                size_of::<sockaddr_in>()
            }
            SocketAddr::V6(v6) => {
                self.name.v6 = sockaddr_in6 {
                    sin6_family: libc::AF_INET6 as _,
                    sin6_port: v6.port().to_be(),
                    sin6_flowinfo: 0,
                    sin6_addr: libc::in6_addr {
                        s6_addr: v6.ip().octets(),
                    },
                    sin6_scope_id: v6.scope_id(),
                };
                size_of::<sockaddr_in6>()
            }
        }
    }

    /// Writes a control message at `at`, and returns where the next would go.
    fn add_control<T>(&mut self, at: usize, (level, kind): (c_int, c_int), value: T) -> usize {
        // SAFETY: the macros only compute; the assertion shows that the message has room; and
        // `at` is a sum of such spaces, which keep the alignment.
        unsafe {
            let next = at + libc::CMSG_SPACE(size_of::<T>() as _) as usize;
            assert!(next <= size_of::<Controls>());
            let header = (&raw mut self.controls).byte_add(at).cast::<cmsghdr>();
            (*header).cmsg_len = libc::CMSG_LEN(size_of::<T>() as _) as _;
            ((*header).cmsg_level, (*header).cmsg_type) = (level, kind);
            libc::CMSG_DATA(header).cast::<T>().write_unaligned(value);
            next
        }
    }

    /// What the kernel has written. The only control message that is asked for is the first.
    fn ends(&self, has_control: bool) -> Ends {
        let header = (&raw const self.controls).cast::<cmsghdr>();
        // SAFETY: the name and the controls are initialised, any bytes are valid for the types
        // that they are read as, and the controls have room for a header and either value.
        unsafe {
            let (v4, v6, value) = (self.name.v4, self.name.v6, libc::CMSG_DATA(header));
            if c_int::from(v4.sin_family) == libc::AF_INET {
                let ip = |address: libc::in_addr| IpAddr::from(address.s_addr.to_ne_bytes());
                let local = has_control
                    .then(|| ip(value.cast::<in_pktinfo>().read_unaligned().ipi_spec_dst));
                return Ends {
                    peer: SocketAddr::new(ip(v4.sin_addr), u16::from_be(v4.sin_port)),
                    local,
                };
            }
            let local = has_control.then(|| {
                Ipv6Addr::from(
                    value
                        .cast::<in6_pktinfo>()
                        .read_unaligned()
                        .ipi6_addr
                        .s6_addr,
                )
            });
            let peer = SocketAddrV6::new(
                v6.sin6_addr.s6_addr.into(),
                u16::from_be(v6.sin6_port),
                0,
                v6.sin6_scope_id,
            );
            Ends {
                peer: peer.into(),
                local: local.filter(|ip| !ip.is_multicast()).map(Into::into),
            }
        }
    }
}

fn in_addr(ip: Ipv4Addr) -> libc::in_addr {
    libc::in_addr {
        s_addr: u32::from_ne_bytes(ip.octets()),
    }
}

/// Has the kernel say which local address each datagram was sent to.
pub(crate) fn report_destinations(socket: &impl AsRawFd, is_ipv6: bool) -> io::Result<()> {
    let (level, option) = match is_ipv6 {
        true => (libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO),
        false => (libc::IPPROTO_IP, libc::IP_PKTINFO),
    };
    set_option(socket, level, option, 1)
}

/// Whether the kernel knows `UDP_SEGMENT`. One that doesn't would send a run as one datagram.
pub(crate) fn can_segment(socket: &impl AsRawFd) -> bool {
    set_option(socket, libc::SOL_UDP, libc::UDP_SEGMENT, 0).is_ok()
}

fn set_option(socket: &impl AsRawFd, level: c_int, option: c_int, value: c_int) -> io::Result<()> {
    let (fd, len) = (socket.as_raw_fd(), size_of_val(&value) as _);
    // SAFETY: the pointer is good for `len` bytes.
    check(unsafe { libc::setsockopt(fd, level, option, (&raw const value).cast(), len) }).map(drop)
}

/// One batch of datagrams. Only the pages that they have reached take memory.
pub(crate) struct Inbox {
    bytes: Vec<u8>,
    envelopes: Box<[Envelope; BATCH]>,
    found: Vec<(usize, Ends)>,
}

impl Inbox {
    pub(crate) fn new() -> Self {
        // SAFETY: all zeros is a valid envelope.
        let envelopes = Box::new(unsafe { mem::zeroed() });
        Self {
            bytes: vec![0; BATCH * STRIDE],
            envelopes,
            found: Vec::with_capacity(BATCH),
        }
    }

    pub(crate) fn receive(
        &mut self,
        socket: &Socket,
    ) -> io::Result<impl ExactSizeIterator<Item = (Ends, &[u8])> + use<'_>> {
        let mut rooms = self.bytes.chunks_exact_mut(STRIDE);
        let mut headers = self.envelopes.each_mut().map(|envelope| {
            let room = rooms.next().unwrap_or_default();
            envelope.bytes = iovec {
                iov_len: room.len(),
                iov_base: room.as_mut_ptr().cast(),
            };
            envelope.header(size_of::<Name>(), size_of::<Controls>())
        });
        // SAFETY: each header points to its own envelope and room, with their true lengths.
        let count = check(unsafe {
            libc::recvmmsg(
                socket.as_raw_fd(),
                headers.as_mut_ptr(),
                BATCH as _,
                0,
                ptr::null_mut(),
            )
        })?;
        self.found.clear();
        for (header, envelope) in headers[..count].iter().zip(&*self.envelopes) {
            self.found.push((
                header.msg_len as usize,
                envelope.ends(header.msg_hdr.msg_controllen > 0),
            ));
        }
        Ok(self
            .found
            .iter()
            .zip(self.bytes.chunks_exact(STRIDE))
            .map(|(&(len, ends), room)| (ends, &room[..len])))
    }
}

/// One datagram, or several that the kernel is to cut apart.
pub(crate) struct Outgoing<'a> {
    pub(crate) ends: Ends,
    pub(crate) bytes: &'a [u8],
    pub(crate) segment: Option<u16>,
}

/// Returns how many of the first `BATCH` were sent. An error is that of the very first.
pub(crate) fn send_datagrams<'a>(
    socket: &impl AsRawFd,
    messages: impl Iterator<Item = Outgoing<'a>>,
) -> io::Result<usize> {
    let mut envelopes = [mem::MaybeUninit::<Envelope>::uninit(); BATCH];
    let mut headers = [mem::MaybeUninit::<mmsghdr>::uninit(); BATCH];
    let mut count = 0;
    for (
        (envelope, header),
        Outgoing {
            ends,
            bytes,
            segment,
        },
    ) in envelopes.iter_mut().zip(&mut headers).zip(messages)
    {
        // SAFETY: all zeros is a valid envelope.
        let envelope = envelope.write(unsafe { mem::zeroed() });
        envelope.bytes = iovec {
            iov_base: bytes.as_ptr().cast_mut().cast(),
            iov_len: bytes.len(),
        };
        let mut controls_len = match ends.local {
            Some(IpAddr::V4(ip)) => {
                let source = in_pktinfo {
                    ipi_ifindex: 0,
                    ipi_spec_dst: in_addr(ip),
                    ipi_addr: in_addr(ip),
                };
                envelope.add_control(0, (libc::IPPROTO_IP, libc::IP_PKTINFO), source)
            }
            Some(IpAddr::V6(ip)) => {
                let source = in6_pktinfo {
                    ipi6_addr: libc::in6_addr {
                        s6_addr: ip.octets(),
                    },
                    ipi6_ifindex: 0,
                };
                envelope.add_control(0, (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO), source)
            }
            None => 0,
        };
        if let Some(segment) = segment {
            controls_len =
                envelope.add_control(controls_len, (libc::SOL_UDP, libc::UDP_SEGMENT), segment);
        }
        let name_len = envelope.set_name(ends.peer);
        header.write(envelope.header(name_len, controls_len));
        count += 1;
    }
    // SAFETY: the first `count` headers are written, and point to envelopes and bytes that outlive
    // the call, which writes to the headers alone.
    check(unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr().cast(), count, 0) })
}
