//! Binding the listening sockets.

use crate::address::Address;
use crate::error::Error;
use coreloop_config::Listen;
use socket2::{Domain, Socket, TcpKeepalive, Type};
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

/// Finds a vanished peer in about two minutes. Accepted sockets inherit it.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

/// Stands for the listeners of one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ListenerId(u8);

impl ListenerId {
    /// The settings allow 256 listeners.
    pub(crate) fn find(listen: &[Listen], name: &str) -> Option<Self> {
        listen
            .iter()
            .position(|listen| listen.name == name)
            .map(|first| Self(first as u8))
    }
}

pub(crate) struct Listener {
    pub(super) socket: Socket,
    pub(super) id: ListenerId,
}

/// All of a server's listening sockets.
pub(crate) struct Listeners {
    pub(crate) addresses: Vec<Address>,
    /// For each thread that accepts, one socket per address.
    pub(crate) sets: Vec<Vec<Listener>>,
}

impl Listeners {
    /// More than one set makes a `SO_REUSEPORT` group of each address.
    pub(crate) fn bind(listen: &[Listen], sets: usize) -> Result<Self, Error> {
        let mut listeners = Self {
            addresses: Vec::new(),
            sets: (0..sets).map(|_| Vec::new()).collect(),
        };
        for Listen { name, address, .. } in listen {
            let id = ListenerId::find(listen, name).expect("the name is from this list");
            listeners
                .bind_host(address, id)
                .map_err(Error::cannot(format_args!("listen on {address}")))?;
        }
        Ok(listeners)
    }

    /// Binds each address of a name that this machine has: `localhost` may list `::1` in vain.
    fn bind_host(&mut self, host: &str, id: ListenerId) -> io::Result<()> {
        let mut addresses: Vec<_> = host.to_socket_addrs()?.collect();
        addresses.sort();
        addresses.dedup();
        let mut port = Err(io::ErrorKind::AddrNotAvailable.into());
        for mut address in addresses {
            if let Ok(port) = port {
                address.set_port(port);
            }
            match self.bind_address(address, id) {
                Err(error)
                    if !matches!(
                        error.raw_os_error(),
                        Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT)
                    ) =>
                {
                    return Err(error);
                }
                bound => port = port.or(bound),
            }
        }
        port.map(drop)
    }

    fn bind_address(&mut self, address: SocketAddr, id: ListenerId) -> io::Result<u16> {
        // Never with SO_REUSEPORT, which would join another server's group instead of failing.
        let first = bound(address, false)?;
        let address = first.local_addr()?.as_socket().unwrap_or(address);
        let sockets = match self.sets.len() {
            1 => vec![first],
            sets => (0..sets)
                .map(|_| bound(address, true))
                .collect::<io::Result<_>>()?,
        };
        for (set, socket) in self.sets.iter_mut().zip(sockets) {
            socket.listen(i32::MAX)?; // The kernel lowers it to its maximum.
            set.push(Listener { socket, id });
        }
        self.addresses.push(Address::Tcp(address));
        Ok(address.port())
    }
}

fn bound(address: SocketAddr, reuse_port: bool) -> io::Result<Socket> {
    let socket = Socket::new(
        Domain::for_address(address),
        Type::STREAM.nonblocking(),
        None,
    )?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(reuse_port)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    socket.bind(&address.into())?;
    Ok(socket)
}
