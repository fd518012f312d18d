//! The options of a socket that systemd has made.
//!
//! Such a socket must work like one that the server has made, and keep what its owner has chosen.
//! So the server's preferences apply only where an option still has the kernel's default.

use super::address::Address;
use super::sockets::{self, KEEPALIVE, UDP_BUFFER};
use crate::sys::{self, IntOption};
use socket2::{Domain, Socket, Type};
use std::cell::Cell;
use std::io::{self, ErrorKind};

/// Options that the server's reads and writes rely on, with their defaults. Other values would
/// hold back input or output, or fill the socket's error queue, which nothing reads.
const REQUIRED: [(IntOption, i32); 7] = [
    (IntOption::SO_RCVLOWAT, 1),
    (IntOption::SO_PEEK_OFF, -1),
    (IntOption::SO_TIMESTAMPING, 0),
    (IntOption::IP_RECVERR, 0),
    (IntOption::IPV6_RECVERR, 0),
    (IntOption::TCP_CORK, 0),
    (IntOption::UDP_CORK, 0),
];

/// What a [`sibling`] copies, besides the buffer sizes, the device, the congestion control and the
/// backlog. Setting `IP_TOS` changes the priority, so that comes later.
const COPIED: [IntOption; 33] = [
    IntOption::IP_FREEBIND,
    IntOption::IP_MINTTL,
    IntOption::IP_MTU_DISCOVER,
    IntOption::IP_MULTICAST_LOOP,
    IntOption::IP_MULTICAST_TTL,
    IntOption::IP_PKTINFO,
    IntOption::IP_TOS,
    IntOption::IP_TRANSPARENT,
    IntOption::IP_TTL,
    IntOption::IPV6_MINHOPCOUNT,
    IntOption::IPV6_MTU_DISCOVER,
    IntOption::IPV6_MULTICAST_HOPS,
    IntOption::IPV6_MULTICAST_LOOP,
    IntOption::IPV6_RECVPKTINFO,
    IntOption::IPV6_TCLASS,
    IntOption::IPV6_UNICAST_HOPS,
    IntOption::IPV6_V6ONLY,
    IntOption::SO_BROADCAST,
    IntOption::SO_BUSY_POLL,
    IntOption::SO_KEEPALIVE,
    IntOption::SO_MARK,
    IntOption::SO_OOBINLINE,
    IntOption::SO_PRIORITY,
    IntOption::TCP_DEFER_ACCEPT,
    IntOption::TCP_FASTOPEN,
    IntOption::TCP_KEEPCNT,
    IntOption::TCP_KEEPIDLE,
    IntOption::TCP_KEEPINTVL,
    IntOption::TCP_MAXSEG,
    IntOption::TCP_NODELAY,
    IntOption::TCP_NOTSENT_LOWAT,
    IntOption::TCP_USER_TIMEOUT,
    IntOption::UDP_GRO,
];

/// Makes a listener or a UDP socket ready for the server.
pub(crate) fn prepare(socket: &Socket, address: &Address) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    match address {
        Address::Tcp(_) => prepare_tcp(socket),
        Address::Udp(address) => {
            restore_required(socket)?;
            sockets::report_destinations(socket, *address)?;
            // A Unix socket has the same default, and can be made where IP sockets are forbidden.
            let fresh = Socket::new(Domain::UNIX, Type::DGRAM, None);
            match has_default(socket, &fresh, IntOption::SO_RCVBUF) {
                true => socket.set_recv_buffer_size(UDP_BUFFER),
                false => Ok(()),
            }
        }
        Address::Unix(_) => restore_required(socket),
    }
}

fn prepare_tcp(socket: &Socket) -> io::Result<()> {
    restore_required(socket)?;
    // With `SO_LINGER`, closing would block the worker, or discard output that the kernel holds.
    socket.set_linger(None)?;
    socket.set_tcp_nodelay(true)?;
    // An owner who has turned keepalive on has also chosen its timing, if only the system's.
    if !socket.keepalive()? {
        let fresh = Socket::new(socket.domain()?, Type::STREAM, None);
        for (option, value) in KEEPALIVE {
            if has_default(socket, &fresh, option) {
                option.set(socket, value)?;
            }
        }
        socket.set_keepalive(true)?;
    }
    Ok(())
}

fn restore_required(socket: &Socket) -> io::Result<()> {
    for (option, default) in REQUIRED {
        // Reading fails for an option of another protocol.
        if option.get(socket).is_ok_and(|value| value != default) {
            option.set(socket, default)?;
        }
    }
    Ok(())
}

/// Whether `option` is the same as on a `fresh` socket. True if none could be made.
fn has_default(socket: &Socket, fresh: &io::Result<Socket>, option: IntOption) -> bool {
    let is_same = |fresh| option.get(fresh).ok() == option.get(socket).ok();
    fresh.as_ref().ok().is_none_or(is_same)
}

/// The clients that were waiting in a TCP listener when it was [prepared](prepare). A connection
/// copies its listener's options during the handshake, so these still lack the server's.
#[derive(Default)]
pub(crate) struct EarlyClients(Cell<u32>);

impl EarlyClients {
    pub(crate) fn of(listener: &Socket) -> Self {
        Self(
            sys::accept_queue(listener)
                .map_or(0, |queue| queue.len)
                .into(),
        )
    }

    /// Call this with each socket that the listener accepts.
    #[inline]
    pub(crate) fn prepare(&self, accepted: &Socket) {
        if let Some(left) = self.0.get().checked_sub(1) {
            self.0.set(left);
            let _ = prepare_tcp(accepted); // A broken connection is found by its first read.
        }
    }
}

/// Makes another socket like `original`, in its `SO_REUSEPORT` group. Fails rather than make one
/// that lacks an option, as clients would then be treated differently by chance.
pub(crate) fn sibling(original: &Socket) -> io::Result<Socket> {
    let address = original.local_addr()?;
    // Without `SO_REUSEPORT`, the address must be in use.
    if copy(original)?.bind(&address).is_ok() {
        return Err(io::Error::other(
            "the socket is in another network namespace",
        ));
    }
    let socket = copy(original)?;
    let is_tcp = socket.r#type()? == Type::STREAM;
    // On UDP, `SO_REUSEADDR` would let the socket bind outside the group, and take all its traffic.
    socket.set_reuse_address(is_tcp)?;
    socket.set_reuse_port(true)?;
    socket.bind(&address).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => io::Error::other("the socket belongs to another user"),
        _ => error,
    })?;
    if is_tcp {
        let backlog = sys::accept_queue(original)?.backlog;
        socket.listen(backlog.try_into().unwrap_or(sockets::BACKLOG))?;
    }
    Ok(socket)
}

/// An unbound socket with the options of `original`.
fn copy(original: &Socket) -> io::Result<Socket> {
    let kind = original.r#type()?.nonblocking();
    let socket = Socket::new(original.domain()?, kind, original.protocol()?)?;
    let failed = |label| move |error| io::Error::other(format!("cannot copy its {label}: {error}"));
    // Only an option that differs is set, as some take a privilege or end the kernel's tuning.
    let missing = |option: IntOption| {
        let wanted = option.get(original).ok()?;
        (option.get(&socket).ok() != Some(wanted)).then_some(wanted)
    };
    for option in COPIED {
        if let Some(value) = missing(option) {
            option.set(&socket, value).map_err(failed(option.label()))?;
        }
    }
    for (size, beyond_limit) in [
        (IntOption::SO_RCVBUF, IntOption::SO_RCVBUFFORCE),
        (IntOption::SO_SNDBUF, IntOption::SO_SNDBUFFORCE),
    ] {
        for option in [size, beyond_limit] {
            if let Some(doubled) = missing(size) {
                // The kernel reports twice the size that was set.
                option
                    .set(&socket, doubled / 2)
                    .map_err(failed(size.label()))?;
            }
        }
    }
    if let Some(device) = original.device()? {
        socket
            .bind_device(Some(&device))
            .map_err(failed("SO_BINDTODEVICE"))?;
    }
    if let Ok(algorithm) = original.tcp_congestion()
        && algorithm != socket.tcp_congestion()?
    {
        socket
            .set_tcp_congestion(&algorithm)
            .map_err(failed("TCP_CONGESTION"))?;
    }
    Ok(socket)
}
