//! The addresses of listeners and peers.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6, ToSocketAddrs};
use std::{fmt, io, option};

/// One end of a connection. It can be passed to `TcpStream::connect`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Address {
    /// An IP address and a TCP port.
    Tcp(SocketAddr),
}

impl Address {
    /// Its IP address and port, if it has them.
    pub fn socket_addr(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(address) => Some(*address),
        }
    }
}

/// As the settings spell it.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
        }
    }
}

impl ToSocketAddrs for Address {
    type Iter = option::IntoIter<SocketAddr>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        Ok(self.socket_addr().into_iter())
    }
}

/// A peer's address in 22 bytes without alignment, where a `SocketAddr` takes 32.
#[derive(Clone, Copy)]
pub(crate) struct PackedAddress {
    /// IPv4 is mapped into IPv6. No listener serves both, so no real peer looks like that.
    pub(crate) ip: Ipv6Addr,
    port: [u8; 2],
    scope: [u8; 4],
}

impl PackedAddress {
    pub(crate) fn new(address: SocketAddr) -> Self {
        let (ip, scope) = match address {
            SocketAddr::V4(v4) => (v4.ip().to_ipv6_mapped(), 0),
            SocketAddr::V6(v6) => (*v6.ip(), v6.scope_id()),
        };
        Self {
            ip,
            port: address.port().to_ne_bytes(),
            scope: scope.to_ne_bytes(),
        }
    }

    pub(crate) fn unpack(self) -> Address {
        let port = u16::from_ne_bytes(self.port);
        Address::Tcp(match self.ip.to_canonical() {
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, u32::from_ne_bytes(self.scope)).into(),
            ip => SocketAddr::new(ip, port),
        })
    }
}
