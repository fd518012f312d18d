//! Binding the listening sockets.

use super::entrance::ListenerId;
use super::socket_file::SocketFile;
use crate::address::Address;
use crate::error::Error;
use crate::udp::UdpSocket;
use crate::{sockets, sys};
use coreloop_config::{Listen, Target};
use socket2::{Domain, Socket, Type};
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;

/// The kernel lowers both to its maximum.
const BACKLOG: i32 = i32::MAX;
const UDP_BUFFER: usize = 4 << 20;

pub(crate) struct Listener {
    pub(super) socket: Socket,
    /// The index of its settings.
    pub(super) entrance: u8,
}

/// All of a server's listening sockets.
pub(crate) struct Listeners {
    pub(crate) addresses: Vec<Address>,
    /// For each thread that accepts, one socket per address.
    pub(crate) streams: Vec<Vec<Listener>>,
    /// The same for each worker.
    pub(crate) datagrams: Vec<Vec<UdpSocket>>,
    pub(crate) files: Vec<SocketFile>,
}

impl Listeners {
    /// Several sockets on one port make a `SO_REUSEPORT` group.
    pub(crate) fn bind(listen: &[Listen], acceptors: usize, workers: usize) -> Result<Self, Error> {
        let mut this = Self {
            addresses: Vec::new(),
            streams: (0..acceptors).map(|_| Vec::new()).collect(),
            datagrams: (0..workers).map(|_| Vec::new()).collect(),
            files: Vec::new(),
        };
        for (index, Listen { address, mode, .. }) in listen.iter().enumerate() {
            let bound = match address.parse()? {
                Target::Tcp(host) => {
                    bind_host(&host, |address| this.bind_tcp(address, index as u8))
                }
                Target::Udp(host) => bind_host(&host, |address| {
                    this.bind_udp(address, ListenerId::of(listen, index))
                }),
                Target::Unix(path) => this.bind_unix(&path, *mode, index as u8),
            };
            bound.map_err(Error::cannot(format_args!("listen on {address}")))?;
        }
        Ok(this)
    }

    fn bind_tcp(&mut self, address: SocketAddr, entrance: u8) -> io::Result<u16> {
        let (address, sockets) = bind_group(address, self.streams.len(), || {
            let socket = sockets::stream(&address.into())?;
            socket.set_reuse_address(true)?;
            Ok(socket)
        })?;
        self.listen(sockets, entrance, Address::Tcp(address))?;
        Ok(address.port())
    }

    fn bind_udp(&mut self, address: SocketAddr, id: ListenerId) -> io::Result<u16> {
        let (address, sockets) = bind_group(address, self.datagrams.len(), || {
            let socket = Socket::new(
                Domain::for_address(address),
                Type::DGRAM.nonblocking(),
                None,
            )?;
            socket.set_recv_buffer_size(UDP_BUFFER)?;
            if address.ip().is_unspecified() {
                sys::report_destinations(&socket, address.is_ipv6())?;
            }
            Ok(socket)
        })?;
        for (set, socket) in self.datagrams.iter_mut().zip(sockets) {
            set.push(UdpSocket::new(socket, id, address));
        }
        self.addresses.push(Address::Udp(address));
        Ok(address.port())
    }

    /// Unix sockets have no groups, so all who accept share one.
    fn bind_unix(&mut self, path: &Path, mode: Option<u32>, entrance: u8) -> io::Result<()> {
        let address = sockets::unix_address(path)?;
        let socket = sockets::stream(&address)?;
        match address.as_pathname() {
            Some(path) => self.files.push(SocketFile::bind(&socket, path, mode)?),
            None => socket.bind(&address)?,
        }
        let shared = self
            .streams
            .iter()
            .map(|_| socket.try_clone())
            .collect::<io::Result<_>>()?;
        self.listen(shared, entrance, Address::Unix(path.into()))
    }

    fn listen(&mut self, sockets: Vec<Socket>, entrance: u8, address: Address) -> io::Result<()> {
        for (set, socket) in self.streams.iter_mut().zip(sockets) {
            socket.listen(BACKLOG)?;
            set.push(Listener { socket, entrance });
        }
        self.addresses.push(address);
        Ok(())
    }
}

/// Binds each address of a name that this machine has: `localhost` may list `::1` in vain.
/// `bind` returns the port that it got.
fn bind_host(host: &str, mut bind: impl FnMut(SocketAddr) -> io::Result<u16>) -> io::Result<()> {
    let mut addresses: Vec<_> = host.to_socket_addrs()?.collect();
    addresses.sort();
    addresses.dedup();
    let is_absent = |error: &io::Error| {
        matches!(
            error.raw_os_error(),
            Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT)
        )
    };
    let mut port = Err(io::ErrorKind::AddrNotAvailable.into());
    for mut address in addresses {
        if let Ok(port) = port {
            address.set_port(port);
        }
        match bind(address) {
            Err(error) if !is_absent(&error) => return Err(error),
            bound => port = port.or(bound),
        }
    }
    port.map(drop)
}

fn bind_group(
    address: SocketAddr,
    count: usize,
    make: impl Fn() -> io::Result<Socket>,
) -> io::Result<(SocketAddr, Vec<Socket>)> {
    let bound = |address: SocketAddr, reuse_port| {
        let socket = make()?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.set_reuse_port(reuse_port)?;
        socket.bind(&address.into()).map(|()| socket)
    };
    // Never with SO_REUSEPORT, which would join another server's group instead of failing.
    let first = bound(address, false)?;
    let address = first.local_addr()?.as_socket().unwrap_or(address);
    if count == 1 {
        return Ok((address, vec![first]));
    }
    first.set_reuse_port(true)?;
    let others = (1..count).map(|_| bound(address, true));
    Ok((
        address,
        [Ok(first)]
            .into_iter()
            .chain(others)
            .collect::<io::Result<_>>()?,
    ))
}
