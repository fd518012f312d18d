//! Making sockets, with the options that all of a server's have.

use crate::address::Address;
use crate::sys;
use socket2::{SockAddr, SockFilter, Socket, TcpKeepalive, Type};
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

/// Finds a vanished peer in about two minutes.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

/// The kernel lowers both to its maximum.
pub(crate) const BACKLOG: i32 = i32::MAX;
const UDP_BUFFER: usize = 4 << 20;

/// A leading `@` makes it abstract.
pub(crate) fn unix_address(path: &Path) -> io::Result<SockAddr> {
    match path.as_os_str().as_bytes().strip_prefix(b"@") {
        Some(name) => SockAddr::unix(OsStr::from_bytes(&[b"\0", name].concat())),
        None => SockAddr::unix(path),
    }
}

/// A socket to bind or connect to `address`.
pub(crate) fn stream(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
    if !address.is_unix() {
        set_tcp_options(&socket)?;
    }
    Ok(socket)
}

/// The sockets that a listener accepts inherit them.
fn set_tcp_options(socket: &Socket) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)
}

/// For TCP or UDP.
pub(crate) fn listen(address: &Address, reuse_port: bool) -> io::Result<Socket> {
    let is_tcp = matches!(address, Address::Tcp(_));
    let name = SockAddr::from(address.socket_addr().ok_or(ErrorKind::Unsupported)?);
    let socket = Socket::new(
        name.domain(),
        if is_tcp { Type::STREAM } else { Type::DGRAM },
        None,
    )?;
    if name.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(is_tcp)?;
    socket.set_reuse_port(reuse_port)?;
    prepare_listener(&socket, address)?;
    socket.bind(&name)?;
    if is_tcp {
        socket.listen(BACKLOG)?;
    }
    Ok(socket)
}

/// Sets what a socket needs, whoever has bound it.
pub(crate) fn prepare_listener(socket: &Socket, address: &Address) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    match address {
        Address::Tcp(_) => set_tcp_options(socket),
        Address::Udp(address) if address.ip().is_unspecified() => {
            sys::report_destinations(socket, address.is_ipv6())?;
            socket.set_recv_buffer_size(UDP_BUFFER)
        }
        Address::Udp(_) => socket.set_recv_buffer_size(UDP_BUFFER),
        Address::Unix(_) => Ok(()),
    }
}

/// Makes a TCP listener ignore new clients, while those in its queue can still be accepted. They
/// try again after a second, and are refused if it has closed by then.
pub(crate) fn ignore_newcomers(listener: &Socket) -> io::Result<()> {
    use libc::{BPF_ABS, BPF_B, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET};
    const TCP_FLAGS: u32 = 13;
    const SYN: u32 = 2;
    listener.attach_filter(&[
        SockFilter::new((BPF_LD | BPF_B | BPF_ABS) as u16, 0, 0, TCP_FLAGS),
        SockFilter::new((BPF_JMP | BPF_JSET) as u16, 0, 1, SYN),
        SockFilter::new(BPF_RET as u16, 0, 0, 0),
        SockFilter::new(BPF_RET as u16, 0, 0, u32::MAX),
    ])
}

/// Begins to connect.
pub(crate) fn connect(address: &SockAddr) -> io::Result<Socket> {
    let socket = stream(address)?;
    match socket.connect(address) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

/// False while [`connect`] is under way.
pub(crate) fn has_connected(socket: &Socket) -> io::Result<bool> {
    let Ok(peer) = socket.peer_addr() else {
        return socket.take_error()?.map_or(Ok(false), Err);
    };
    // With nobody listening on a local port, the kernel may pick that very port as the source.
    if !peer.is_unix() && socket.local_addr()? == peer {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    Ok(true)
}
