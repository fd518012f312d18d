//! Making sockets, with the options that all of a server's have.

use socket2::{SockAddr, Socket, TcpKeepalive, Type};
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

/// A leading `@` makes it abstract.
pub(crate) fn unix_address(path: &Path) -> io::Result<SockAddr> {
    match path.as_os_str().as_bytes().strip_prefix(b"@") {
        Some(name) => SockAddr::unix(OsStr::from_bytes(&[b"\0", name].concat())),
        None => SockAddr::unix(path),
    }
}

/// A socket to bind or connect to `address`. Those that it accepts inherit its options.
pub(crate) fn stream(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
    if !address.is_unix() {
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&KEEPALIVE)?;
    }
    Ok(socket)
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
