//! The addresses of listeners and peers.

use socket2::{SockAddr, Socket, Type};
use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, ToSocketAddrs};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fmt, io, option};

/// Where a listener or a peer is. An address with a port can be passed to `TcpStream::connect`.
///
/// ```
/// # use doctest::*;
/// # let server = Server::new(any_port()).start(|_| Ok(App::default()))?;
/// let address: &Address = server.address();
/// assert!(address.socket_addr().is_some_and(|address| address.ip().is_loopback()));
/// std::net::TcpStream::connect(address)?;
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Address {
    /// An IP address and a TCP port.
    Tcp(SocketAddr),
    /// An IP address and a UDP port.
    Udp(SocketAddr),
    /// The path of a Unix socket, or `@` and the name of an abstract one.
    Unix(PathBuf),
}

impl Address {
    /// The IP address and port, or `None` for a Unix socket.
    pub fn socket_addr(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(address) | Self::Udp(address) => Some(*address),
            Self::Unix(_) => None,
        }
    }

    /// The address that `socket` is bound to.
    pub(crate) fn of_socket(socket: &Socket) -> io::Result<Self> {
        match (Self::of_stream(&socket.local_addr()?), socket.r#type()?) {
            (address, Type::STREAM) => Ok(address),
            (Self::Tcp(address), Type::DGRAM) => Ok(Self::Udp(address)),
            (address, _) => Err(io::Error::other(format!(
                "{address} is neither a stream nor UDP"
            ))),
        }
    }

    #[cfg(feature = "upgrade")]
    pub(crate) fn of_path(path: &[u8]) -> Self {
        Self::Unix(OsStr::from_bytes(path).into())
    }

    pub(crate) fn of_stream(address: &SockAddr) -> Self {
        match (address.as_socket(), address.as_abstract_namespace()) {
            (Some(address), _) => Self::Tcp(address),
            (_, Some(name)) => Self::Unix(OsStr::from_bytes(&[b"@", name].concat()).into()),
            _ => Self::Unix(address.as_pathname().map(Into::into).unwrap_or_default()),
        }
    }
}

/// Writes the address in the syntax of the settings.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Udp(address) => write!(f, "udp:{address}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl ToSocketAddrs for Address {
    type Iter = option::IntoIter<SocketAddr>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        Ok(self.socket_addr().into_iter())
    }
}

/// The process at the other end of a Unix socket, as it was when it connected. See
/// [`Stream::peer_credentials`](crate::Stream::peer_credentials).
///
/// ```
/// # use doctest::*;
/// fn on_data(stream: &mut Stream, input: &mut Input) -> Result {
///     input.take_all();
///     let peer = stream.peer_credentials().ok_or("not a Unix socket")?;
///     writeln!(stream, "{}", peer.pid);
///     Ok(())
/// }
///
/// # let _folder = enter_folder();
/// # let _server = start_stream(Config::load("server.toml")?, on_data);
/// assert_eq!(ask(&"unix:server.sock".parse()?, "who am I?"), std::process::id().to_string());
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credentials {
    /// The process id, or zero if the peer is outside this process's PID namespace.
    pub pid: u32,
    /// The effective user id.
    pub uid: u32,
    /// The effective group id.
    pub gid: u32,
}

impl Credentials {
    pub(crate) fn of_peer(socket: &Socket) -> Option<Self> {
        let libc::ucred { pid, uid, gid } = crate::sys::peer_credentials(socket).ok()?;
        Some(Self {
            pid: pid as u32,
            uid,
            gid,
        })
    }
}

/// A peer's address in 22 bytes without alignment, where a `SocketAddr` takes 32.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct PackedAddress {
    /// An IPv4 address is stored as IPv4-mapped, which is also how a dual-stack socket reports it.
    ip: Ipv6Addr,
    port: [u8; 2],
    scope: [u8; 4],
}

impl PackedAddress {
    pub(crate) const UNIX: Self = Self {
        ip: Ipv6Addr::UNSPECIFIED,
        port: [0; 2],
        scope: [0xff; 4],
    };
    pub(crate) const UNKNOWN: Self = Self {
        ip: Ipv4Addr::UNSPECIFIED.to_ipv6_mapped(),
        port: [0; 2],
        scope: [0; 4],
    };

    pub(crate) fn new(address: &SockAddr) -> Self {
        let (ip, port, scope) = match address.as_socket() {
            Some(SocketAddr::V4(v4)) => (v4.ip().to_ipv6_mapped(), v4.port(), 0),
            Some(SocketAddr::V6(v6)) => (*v6.ip(), v6.port(), v6.scope_id()),
            None => return Self::UNIX,
        };
        Self {
            ip,
            port: port.to_ne_bytes(),
            scope: scope.to_ne_bytes(),
        }
    }

    pub(crate) fn is_unix(self) -> bool {
        self == Self::UNIX
    }

    pub(crate) fn ip(self) -> Option<Ipv6Addr> {
        (!self.is_unix()).then_some(self.ip)
    }

    pub(crate) fn unpack(self) -> Option<SocketAddr> {
        let port = u16::from_ne_bytes(self.port);
        Some(match self.ip()?.to_canonical() {
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, u32::from_ne_bytes(self.scope)).into(),
            ip => SocketAddr::new(ip, port),
        })
    }
}
