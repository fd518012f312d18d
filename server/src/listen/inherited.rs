//! Listening sockets that the process was started with, and which listener each is for.

use crate::error::Error;
use crate::net::address::Address;
use coreloop_config::{Listen, Target};
use socket2::Socket;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

/// Who bound a socket.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BoundBy {
    ThisProcess,
    /// The process that this one upgrades, or one before that.
    Predecessor,
    Systemd,
}

pub(crate) struct Inherited {
    pub(super) socket: Socket,
    pub(super) address: Address,
    pub(super) bound_by: BoundBy,
    name: String,
}

impl Inherited {
    pub(crate) fn new(socket: Socket, name: &str, bound_by: BoundBy) -> io::Result<Self> {
        let address = Address::of_socket(&socket)?;
        if !matches!(address, Address::Udp(_)) && !socket.is_listener()? {
            return Err(io::Error::other(format!(
                "{address} is not listening; use Accept=no"
            )));
        }
        Ok(Self {
            socket,
            address,
            bound_by,
            name: name.into(),
        })
    }
}

/// Returns the sockets of each of `entries`. The first `listeners` entries are the service's, and
/// any after them is the admin endpoint.
///
/// A socket goes to the entry with its address. Failing that, a socket from systemd goes to the
/// entry with its name, or to the only listener. A socket from the old process goes to an entry
/// with its name and port 0, or else is among the unused ones, which are returned last.
pub(super) fn assign(
    sockets: Vec<Inherited>,
    entries: &[Listen],
    listeners: usize,
) -> Result<(Vec<Vec<Inherited>>, Vec<Inherited>), Error> {
    let mut unused = Vec::new();
    let mut assigned: Vec<Vec<Inherited>> = entries.iter().map(|_| Vec::new()).collect();
    if sockets.is_empty() {
        return Ok((assigned, unused));
    }
    let wanted = entries
        .iter()
        .map(|entry| Ok(addresses(entry.address.parse()?)))
        .collect::<Result<Vec<_>, Error>>()?;
    for socket in sockets {
        let is_udp = |address: &Address| matches!(address, Address::Udp(_));
        let has_its_protocol =
            |entry: usize| wanted[entry].iter().any(is_udp) == is_udp(&socket.address);
        let has_its_name =
            |entry: usize| entries[entry].name == socket.name && has_its_protocol(entry);
        let takes_any_port = |entry: usize| {
            let is_free = assigned[entry]
                .first()
                .is_none_or(|other| port(&other.address) == port(&socket.address));
            is_free && wanted[entry].contains(&without_port(&socket.address))
        };
        let by_address = wanted
            .iter()
            .position(|addresses| addresses.contains(&socket.address));
        let entry = by_address.or_else(|| match socket.bound_by {
            BoundBy::Systemd => (0..entries.len())
                .find(|&entry| has_its_name(entry))
                .or((listeners == 1 && has_its_protocol(0)).then_some(0)),
            _ => (0..entries.len()).find(|&entry| has_its_name(entry) && takes_any_port(entry)),
        });
        match entry {
            Some(entry) => assigned[entry].push(socket),
            None if socket.bound_by == BoundBy::Systemd => {
                let cause = format!(
                    "no [[listen]] has its address, or its FileDescriptorName, {:?}",
                    socket.name
                );
                return Err(Error::cannot(format_args!(
                    "use systemd's socket {}",
                    socket.address
                ))(io::Error::other(cause)));
            }
            None => unused.push(socket),
        }
    }
    Ok((assigned, unused))
}

/// Whether two sockets on these addresses would be in each other's way: one is on a wildcard address,
/// and both have the same protocol, IP version and port.
pub(super) fn overlap(a: &Address, b: &Address) -> bool {
    let ((Address::Tcp(a), Address::Tcp(b)) | (Address::Udp(a), Address::Udp(b))) = (a, b) else {
        return false;
    };
    (a.port(), a.is_ipv4()) == (b.port(), b.is_ipv4())
        && (a.ip().is_unspecified() || b.ip().is_unspecified())
}

/// A host name that doesn't resolve has no addresses. The error is reported when the name is bound.
fn addresses(target: Target) -> Vec<Address> {
    let resolve = |host: String| host.to_socket_addrs().into_iter().flatten();
    match target {
        Target::Tcp(host) => resolve(host).map(Address::Tcp).collect(),
        Target::Udp(host) => resolve(host).map(Address::Udp).collect(),
        Target::Unix(path) => vec![Address::Unix(path)],
        _ => Vec::new(),
    }
}

fn port(address: &Address) -> Option<u16> {
    address.socket_addr().as_ref().map(SocketAddr::port)
}

fn without_port(address: &Address) -> Address {
    let mut address = address.clone();
    if let Address::Tcp(address) | Address::Udp(address) = &mut address {
        address.set_port(0);
    }
    address
}
