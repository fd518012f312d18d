//! Making sockets, with the options that all of a server's sockets have.

use crate::net::address::Address;
use crate::sys::IntOption;
use socket2::{SockAddr, Socket, Type};
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The seconds of silence before the first probe, the seconds between probes, and their number.
/// Together they find a vanished peer in about two minutes.
pub(super) const KEEPALIVE: [(IntOption, i32); 3] = [
    (IntOption::TCP_KEEPIDLE, 60),
    (IntOption::TCP_KEEPINTVL, 10),
    (IntOption::TCP_KEEPCNT, 6),
];

/// The kernel lowers this to `net.core.somaxconn`.
pub(crate) const BACKLOG: i32 = i32::MAX;
/// The kernel lowers this to `net.core.rmem_max`.
pub(super) const UDP_BUFFER: usize = 4 << 20;

/// A path with a leading `@` names an abstract socket.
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

/// The sockets that a listener accepts inherit these options.
fn set_tcp_options(socket: &Socket) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)?;
    KEEPALIVE
        .iter()
        .try_for_each(|(option, value)| option.set(socket, *value))
}

/// Makes a TCP listener or a UDP socket, bound to `address`.
pub(crate) fn listen(address: &Address, reuse_port: bool) -> io::Result<Socket> {
    let socket = bind(address, reuse_port)?;
    if matches!(address, Address::Tcp(_)) {
        socket.listen(BACKLOG)?;
    }
    Ok(socket)
}

/// Like [`listen`], but a TCP socket gets no clients yet.
pub(crate) fn bind(address: &Address, reuse_port: bool) -> io::Result<Socket> {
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
    Ok(socket)
}

/// Sets the options of a listener that this process or an earlier one has made.
pub(crate) fn prepare_listener(socket: &Socket, address: &Address) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    match address {
        Address::Tcp(_) => set_tcp_options(socket),
        Address::Udp(address) => {
            report_destinations(socket, *address)?;
            socket.set_recv_buffer_size(UDP_BUFFER)
        }
        Address::Unix(_) => Ok(()),
    }
}

/// Makes a UDP socket on a wildcard address report which local address each datagram was sent to.
pub(super) fn report_destinations(socket: &Socket, address: SocketAddr) -> io::Result<()> {
    if !address.ip().to_canonical().is_unspecified() {
        return Ok(());
    }
    if address.is_ipv6() {
        IntOption::IPV6_RECVPKTINFO.set(socket, 1)?;
    }
    IntOption::IP_PKTINFO.set(socket, 1) // A dual-stack socket needs both options.
}

/// Makes a TCP listener refuse new clients, while those in its queue can still be accepted.
///
/// The listener is bound to an interface that does not exist. Unlike a packet filter, that needs no
/// privilege.
pub(crate) fn refuse_new_clients(listener: &Socket) -> io::Result<()> {
    listener.bind_device_by_index_v4(NonZeroU32::new(i32::MAX as u32)) // On Linux, for IPv6 too.
}

/// Begins a non-blocking connect.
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
        // The peer may have accepted, answered and reset already, and its answer must be delivered.
        return match rustix::net::recv(socket, &mut [0], rustix::net::RecvFlags::PEEK) {
            Ok(_) => Ok(true),
            Err(rustix::io::Errno::AGAIN) => Ok(false),
            Err(error) => Err(error.into()),
        };
    };
    // With nobody listening on a local port, the kernel may pick that very port as the source.
    if !peer.is_unix() && socket.local_addr()? == peer {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    #[test]
    fn a_listener_refuses_new_clients_and_keeps_its_backlog() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let mut waiting = TcpStream::connect(address).unwrap();
        refuse_new_clients(&socket2::SockRef::from(&listener)).unwrap();
        let refusal = TcpStream::connect(address).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
        listener.accept().unwrap().0.write_all(b"hi").unwrap();
        waiting.read_exact(&mut [0; 2]).unwrap();
    }
}
