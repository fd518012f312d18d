//! A worker's UDP sockets: those of the listeners, and those that its services have opened.

use super::token::Token;
use crate::conn::ServiceId;
use crate::error::WithSources;
use crate::net::listener_id::ListenerId;
use crate::net::udp::{Reads, UdpPeer, UdpSocket};
use crate::observe::log::Throttle;
use crate::sys::Inbox;
use coreloop_loop::{Handler, Interest, Loop, Time};
use rustc_hash::FxHashMap;
use socket2::{Domain, Socket, Type};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{io, mem};
use tracing::warn;

/// Set in the keys of outbound sockets. A listener's socket has its index as its key.
const OUTBOUND: u32 = 1 << 31;

pub(crate) struct Datagrams {
    listeners: Vec<Watched>,
    outbound: FxHashMap<u32, (Watched, ServiceId)>,
    /// The keys of the sockets that the end of the turn must flush, or watch anew.
    dirty: Vec<u32>,
    /// Allocated on first use, and absent while its datagrams are being delivered.
    inbox: Option<Inbox>,
    /// False before the server has started, and once it drains.
    reads_listeners: bool,
    warnings: Throttle,
}

struct Watched {
    udp: UdpSocket,
    interest: Option<Interest>,
    is_dirty: bool,
}

impl From<UdpSocket> for Watched {
    fn from(udp: UdpSocket) -> Self {
        Self {
            udp,
            interest: None,
            is_dirty: false,
        }
    }
}

impl Datagrams {
    /// A service's factory can send through `sockets`, before the worker has its own.
    pub(super) fn new(sockets: Vec<UdpSocket>) -> Self {
        Self {
            listeners: sockets.into_iter().map(Watched::from).collect(),
            outbound: FxHashMap::default(),
            dirty: Vec::new(),
            inbox: None,
            reads_listeners: false,
            warnings: Throttle::new(10),
        }
    }

    /// Replaces the sockets from [`new`](Self::new) by the worker's own, and begins to read them.
    pub(super) fn start_reading<H: Handler>(&mut self, lp: &mut Loop<H>, sockets: Vec<UdpSocket>) {
        for (udp, key) in sockets.into_iter().zip(0..) {
            match self.listeners.get_mut(key as usize) {
                Some(early) => {
                    early.unwatch(lp, key);
                    early.udp.switch_to(udp);
                }
                None => self.listeners.push(udp.into()),
            }
        }
        self.set_reads_listeners(true);
    }

    pub(super) fn set_reads_listeners(&mut self, reads: bool) {
        self.reads_listeners = reads;
        self.listener_keys().for_each(|key| self.mark_dirty(key));
    }

    pub(super) fn listener_keys(&self) -> impl Iterator<Item = u32> + use<> {
        0..self.listeners.len() as u32
    }

    /// A peer that has not spoken first.
    pub(crate) fn peer(&self, listener: ListenerId, address: SocketAddr) -> Option<UdpPeer> {
        let suits = |one: &Watched| one.udp.listener() == listener && one.udp.can_reach(address);
        let key = self.listeners.iter().position(suits)?;
        Some(UdpPeer::new(address, listener, key as u32))
    }

    /// Opens a socket on a free port, which exchanges datagrams with `address` alone.
    pub(super) fn connect(&mut self, address: SocketAddr, owner: ServiceId) -> io::Result<UdpPeer> {
        let socket = Socket::new(
            Domain::for_address(address),
            Type::DGRAM.nonblocking(),
            None,
        )?;
        socket.connect(&address.into())?;
        self.add_outbound(socket, owner)
    }

    /// Takes a socket that is connected.
    pub(super) fn add_outbound(&mut self, socket: Socket, owner: ServiceId) -> io::Result<UdpPeer> {
        // Keys are counted for the whole process, so that a peer finds nothing on another worker.
        static KEYS: AtomicU32 = AtomicU32::new(0);
        let name = |name: socket2::SockAddr| name.as_socket().ok_or(io::ErrorKind::Unsupported);
        let (local, address) = (name(socket.local_addr()?)?, name(socket.peer_addr()?)?);
        let key = std::iter::repeat_with(|| KEYS.fetch_add(1, Relaxed) | OUTBOUND)
            .find(|key| !self.outbound.contains_key(key))
            .unwrap_or(OUTBOUND);
        let udp = UdpSocket::new(socket.into(), ListenerId::NONE, local, key, Reads::All);
        self.outbound.insert(key, (udp.into(), owner));
        self.mark_dirty(key);
        Ok(UdpPeer::new(address, ListenerId::NONE, key))
    }

    /// Sends what it can of an outbound socket's queue, and closes the socket. False if there is none.
    pub(super) fn close<H: Handler>(&mut self, lp: &mut Loop<H>, peer: &UdpPeer) -> bool {
        let is_open = self.outbound.contains_key(&peer.socket);
        if is_open {
            self.send(peer.socket, lp.now());
        }
        if let Some((mut socket, _)) = self.outbound.remove(&peer.socket) {
            socket.unwatch(lp, peer.socket);
        }
        is_open
    }

    #[inline]
    pub(super) fn queue(&mut self, peer: &UdpPeer, datagram: &[u8], now: Time) -> io::Result<()> {
        let gone = || {
            io::Error::new(
                io::ErrorKind::NotFound,
                "this worker has no such UDP socket",
            )
        };
        let socket = self.get_mut(peer.socket).ok_or_else(gone)?;
        socket.udp.queue(peer.ends, datagram)?;
        if socket.udp.has_batch() && socket.interest != Some(Interest::WRITE) {
            self.send(peer.socket, now);
        }
        self.mark_dirty(peer.socket);
        Ok(())
    }

    pub(super) fn has_output(&self) -> bool {
        let outbound = self.outbound.values().map(|(socket, _)| socket);
        (self.listeners.iter().chain(outbound)).any(|socket| socket.udp.has_output())
    }

    /// A socket to read, and its service if it is outbound. One that is ready but has output
    /// waiting is flushed at the end of the turn instead.
    pub(super) fn readable(&mut self, key: u32) -> Option<(&UdpSocket, Option<ServiceId>)> {
        if self.get_mut(key)?.interest == Some(Interest::WRITE) && self.reads_listeners {
            self.mark_dirty(key);
            return None;
        }
        self.mark_dirty(key);
        let owner = self.outbound.get(&key).map(|&(_, owner)| owner);
        let udp = &self.get_mut(key)?.udp;
        udp.is_read_here().then_some((udp, owner))
    }

    pub(super) fn take_inbox(&mut self) -> Inbox {
        self.inbox.take().unwrap_or_else(Inbox::new)
    }

    pub(super) fn put_inbox(&mut self, inbox: Inbox) {
        self.inbox = Some(inbox);
    }

    /// Sends the turn's datagrams.
    #[inline(always)]
    pub(super) fn flush<H: Handler>(&mut self, lp: &mut Loop<H>) {
        while let Some(key) = self.dirty.pop() {
            self.flush_one(lp, key);
        }
    }

    /// A socket whose output has to wait is not read meanwhile.
    #[inline(never)]
    fn flush_one<H: Handler>(&mut self, lp: &mut Loop<H>, key: u32) {
        self.send(key, lp.now());
        let reads = self.reads_listeners || key & OUTBOUND != 0;
        let Some(socket) = self.get_mut(key) else {
            return;
        };
        socket.is_dirty = false;
        let wanted = match socket.udp.has_output() {
            true => Interest::WRITE,
            false if reads && socket.udp.is_read_here() => Interest::READ,
            false => return socket.unwatch(lp, key),
        };
        if socket.interest != Some(wanted) {
            let address = socket.udp.address();
            match lp.watch(socket.udp.socket(), Token::Udp(key).into(), wanted) {
                Ok(()) => socket.interest = Some(wanted),
                Err(error) => self.warn(lp.now(), address, &error, "cannot watch a UDP socket"),
            }
        }
    }

    fn send(&mut self, key: u32, now: Time) {
        let mut refusals = Vec::new();
        if let Some(socket) = self.get_mut(key) {
            socket.udp.flush(|peer, error| refusals.push((peer, error)));
        }
        for (peer, error) in refusals {
            self.warn(now, peer, &error, "cannot send a datagram");
        }
    }

    #[cold]
    pub(super) fn warn(
        &mut self,
        now: Time,
        address: SocketAddr,
        error: &dyn std::error::Error,
        what: &str,
    ) {
        if let Some(suppressed) = self.warnings.admit(now) {
            warn!(%address, error = %WithSources(error), suppressed, "{what}");
        }
    }

    #[inline]
    fn mark_dirty(&mut self, key: u32) {
        if (self.get_mut(key)).is_some_and(|socket| !mem::replace(&mut socket.is_dirty, true)) {
            self.dirty.push(key);
        }
    }

    #[inline]
    fn get_mut(&mut self, key: u32) -> Option<&mut Watched> {
        match key & OUTBOUND {
            0 => self.listeners.get_mut(key as usize),
            _ => self.outbound.get_mut(&key).map(|(socket, _)| socket),
        }
    }
}

/// # Upgrades
#[cfg(feature = "upgrade")]
impl Datagrams {
    /// The address of each socket of the listeners, by its key.
    pub(crate) fn addresses(&self) -> Vec<String> {
        (self.listeners.iter())
            .map(|one| one.udp.address().to_string())
            .collect()
    }

    pub(super) fn outbound(&self, key: u32) -> Option<(&Socket, ServiceId)> {
        (self.outbound.get(&key)).map(|(socket, owner)| (socket.udp.socket(), *owner))
    }

    /// For each of a service's outbound sockets, a peer with which to close it.
    pub(super) fn outbound_peers(&self, service: ServiceId) -> Vec<UdpPeer> {
        let own = self
            .outbound
            .iter()
            .filter(|(_, (_, owner))| *owner == service);
        own.map(|(&key, (socket, _))| UdpPeer::new(socket.udp.address(), ListenerId::NONE, key))
            .collect()
    }
}

impl Watched {
    fn unwatch<H: Handler>(&mut self, lp: &mut Loop<H>, key: u32) {
        if self.interest.take().is_some() {
            let _ = lp.unwatch(self.udp.socket(), Token::Udp(key).into()); // It is watched.
        }
    }
}
