//! A test server's network: its connections and datagrams, and what the test listens on.

use super::memory_socket::MemoryConnection;
use super::transfers::Transfers;
use crate::conn::ServiceId;
use crate::net::address::PackedAddress;
use crate::net::endpoint::Endpoint;
use crate::net::listener_id::ListenerId;
use crate::net::socket::Socket;
use crate::net::udp::{self, UdpPeer};
use crate::shared::environment::VirtualUdp;
use crate::sys::Mutex;
use fastrand::Rng;
use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::MutexGuard;

/// The size of a socket's buffer without a seed. A seed chooses among `WINDOWS`.
const WINDOW: usize = 256 << 10;
const WINDOWS: [usize; 4] = [1 << 10, 8 << 10, 64 << 10, WINDOW];
/// The most datagrams that wait at one address.
const MAX_DATAGRAMS: usize = 65_536;

#[derive(Default)]
pub(super) struct Network {
    transfers: Transfers,
    /// The connections that each backend has yet to accept.
    backends: HashMap<String, VecDeque<(MemoryConnection, SocketAddr)>>,
    datagrams: HashMap<SocketAddr, Inbox>,
    /// The worker and the service of each outbound UDP socket.
    udp_sockets: HashMap<UdpPeer, (usize, ServiceId)>,
    /// How many addresses have been given out.
    addresses: u32,
    /// Present with a seed.
    rng: Option<Rng>,
}

/// The datagrams that the server has sent to one address. Each datagram's `UdpPeer` names the
/// server's socket that sent it.
#[derive(Default)]
struct Inbox {
    waiting: VecDeque<(UdpPeer, Vec<u8>)>,
    last_received: Option<UdpPeer>,
}

impl Network {
    pub(super) fn new(rng: Option<Rng>) -> Self {
        Self {
            rng,
            ..Self::default()
        }
    }

    /// A socket address whose IP address is unique in this network.
    pub(super) fn new_address(&mut self) -> SocketAddr {
        self.addresses += 1;
        (Ipv4Addr::from_bits(0x0a00_0000 + self.addresses), 50_000).into()
    }

    /// Returns a connection, the server's end of it, and an address for the test's end.
    pub(super) fn new_connection(&mut self) -> (MemoryConnection, Socket, SocketAddr) {
        let window = self.rng.as_mut().and_then(|rng| rng.choice(WINDOWS));
        let local = (Ipv4Addr::LOCALHOST, 7000).into();
        let (window, transfers) = (window.unwrap_or(WINDOW), self.transfers.sender());
        let (connection, socket) = MemoryConnection::new(self.addresses, window, local, transfers);
        (connection, socket, self.new_address())
    }

    pub(super) fn transfers(&mut self) -> &mut Transfers {
        &mut self.transfers
    }

    pub(super) fn listen(&mut self, address: &str) {
        self.backends.entry(address.into()).or_default();
    }

    pub(super) fn accept(&mut self, address: &str) -> Option<(MemoryConnection, SocketAddr)> {
        self.backends.get_mut(address)?.pop_front()
    }

    pub(super) fn stop_listening(&mut self, address: &str) {
        for (connection, _) in self.backends.remove(address).into_iter().flatten() {
            connection.lock().reset();
        }
    }

    pub(super) fn connect(&mut self, to: &Endpoint) -> io::Result<(Socket, PackedAddress)> {
        let name = to.to_string();
        self.backends
            .get(&name)
            .ok_or(ErrorKind::ConnectionRefused)?;
        let (connection, socket, address) = self.new_connection();
        (self.backends.entry(name).or_default()).push_back((connection, address));
        Ok((socket, PackedAddress::new(&address.into())))
    }

    pub(super) fn receive_datagram(&mut self, at: SocketAddr) -> Option<Vec<u8>> {
        let inbox = self.datagrams.get_mut(&at)?;
        let (peer, datagram) = inbox.waiting.pop_front()?;
        inbox.last_received = Some(peer);
        Some(datagram)
    }

    /// Leads the outbound UDP sockets to the workers of a server that has this many.
    #[cfg(feature = "upgrade")]
    pub(super) fn deal_out_udp_sockets(&mut self, workers: usize) {
        self.udp_sockets
            .values_mut()
            .for_each(|(worker, _)| *worker %= workers);
    }

    /// The open socket whose datagram was received last at this address.
    pub(super) fn last_udp_sender(&self, at: SocketAddr) -> Option<(usize, ServiceId, UdpPeer)> {
        let peer = self.datagrams.get(&at)?.last_received?;
        let &(worker, service) = self.udp_sockets.get(&peer)?;
        Some((worker, service, peer))
    }
}

pub(super) fn lock(network: &Mutex<Network>) -> MutexGuard<'_, Network> {
    network.lock()
}

impl VirtualUdp for Mutex<Network> {
    fn send(&self, to: &UdpPeer, datagram: &[u8]) -> io::Result<()> {
        udp::check_size(to.address(), datagram.len())?;
        let mut network = lock(self);
        if to.listener() == ListenerId::NONE && !network.udp_sockets.contains_key(to) {
            return Err(ErrorKind::NotFound.into());
        }
        let waiting = &mut network.datagrams.entry(to.address()).or_default().waiting;
        if waiting.len() < MAX_DATAGRAMS {
            waiting.push_back((*to, datagram.into()));
        }
        Ok(())
    }

    fn connect(&self, to: SocketAddr, worker: usize, service: ServiceId) -> UdpPeer {
        let mut network = lock(self);
        network.addresses += 1;
        let peer = UdpPeer::new(to, ListenerId::NONE, network.addresses);
        network.udp_sockets.insert(peer, (worker, service));
        peer
    }

    fn close(&self, peer: &UdpPeer) -> bool {
        lock(self).udp_sockets.remove(peer).is_some()
    }
}
