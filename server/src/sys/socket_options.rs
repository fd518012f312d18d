//! Socket options, by their numbers.

use super::check::check;
use libc::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

/// A socket option whose value is an `int`, as a level and a name.
///
/// Some options take a pointer, which an `int` could forge on a 32-bit machine. So only the
/// constants below can be named.
#[derive(Clone, Copy)]
pub(crate) struct IntOption {
    level: c_int,
    name: c_int,
    label: &'static str,
}

macro_rules! int_options {
    ($($level:ident: $($name:ident),+;)+) => {
        impl IntOption {
            $($(pub(crate) const $name: Self = Self {
                level: libc::$level,
                name: libc::$name,
                label: stringify!($name),
            };)+)+
        }
    };
}

int_options! {
    SOL_SOCKET: SO_BROADCAST, SO_BUSY_POLL, SO_KEEPALIVE, SO_MARK, SO_OOBINLINE, SO_PEEK_OFF,
        SO_PRIORITY, SO_RCVBUF, SO_RCVBUFFORCE, SO_RCVLOWAT, SO_SNDBUF,
        SO_SNDBUFFORCE, SO_TIMESTAMPING;
    IPPROTO_IP: IP_FREEBIND, IP_MINTTL, IP_MTU_DISCOVER, IP_MULTICAST_LOOP, IP_MULTICAST_TTL,
        IP_PKTINFO, IP_RECVERR, IP_TOS, IP_TRANSPARENT, IP_TTL;
    IPPROTO_IPV6: IPV6_MINHOPCOUNT, IPV6_MTU_DISCOVER, IPV6_MULTICAST_HOPS, IPV6_MULTICAST_LOOP,
        IPV6_RECVERR, IPV6_RECVPKTINFO, IPV6_TCLASS, IPV6_UNICAST_HOPS, IPV6_V6ONLY;
    IPPROTO_TCP: TCP_CORK, TCP_DEFER_ACCEPT, TCP_FASTOPEN, TCP_KEEPCNT, TCP_KEEPIDLE,
        TCP_KEEPINTVL, TCP_MAXSEG, TCP_NODELAY, TCP_NOTSENT_LOWAT, TCP_USER_TIMEOUT;
    SOL_UDP: UDP_CORK, UDP_GRO, UDP_SEGMENT;
}

impl IntOption {
    pub(crate) fn label(self) -> &'static str {
        self.label
    }

    pub(crate) fn get(self, socket: &impl AsFd) -> io::Result<c_int> {
        // SAFETY: each of the options above gives an `int`.
        unsafe { get(socket, self.level, self.name) }
    }

    pub(crate) fn set(self, socket: &impl AsFd, value: c_int) -> io::Result<()> {
        let (fd, len) = (socket.as_fd().as_raw_fd(), size_of_val(&value) as _);
        let value = (&raw const value).cast();
        // SAFETY: the pointer is good for `len` bytes, and none of the options above reads more.
        check(unsafe { libc::setsockopt(fd, self.level, self.name, value, len) }).map(drop)
    }
}

/// rustix's wrapper cannot hold the process id zero, which a peer in another namespace has.
pub(crate) fn peer_credentials(socket: &impl AsFd) -> io::Result<libc::ucred> {
    // SAFETY: this option gives a `ucred`, which holds only integers.
    unsafe { get(socket, libc::SOL_SOCKET, libc::SO_PEERCRED) }
}

/// The connections that wait in a TCP listener to be accepted.
pub(crate) struct AcceptQueue {
    pub(crate) len: u32,
    pub(crate) backlog: u32,
}

pub(crate) fn accept_queue(listener: &impl AsFd) -> io::Result<AcceptQueue> {
    // SAFETY: this option gives a `tcp_info`, which holds only integers.
    let info: libc::tcp_info = unsafe { get(listener, libc::IPPROTO_TCP, libc::TCP_INFO) }?;
    // A listener has no use for these two fields, so Linux reports its queue in them.
    Ok(AcceptQueue {
        len: info.tcpi_unacked,
        backlog: info.tcpi_sacked,
    })
}

/// # Safety
///
/// Any bytes are a valid `T`, and the option writes to nothing but its value.
unsafe fn get<T>(socket: &impl AsFd, level: c_int, name: c_int) -> io::Result<T> {
    let (fd, mut len) = (
        socket.as_fd().as_raw_fd(),
        size_of::<T>() as libc::socklen_t,
    );
    // SAFETY: `value` has room for `len` bytes, and the caller promises the rest.
    unsafe {
        let mut value: T = std::mem::zeroed();
        check(libc::getsockopt(
            fd,
            level,
            name,
            (&raw mut value).cast(),
            &mut len,
        ))?;
        Ok(value)
    }
}
