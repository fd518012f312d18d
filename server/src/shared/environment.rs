//! What a server takes from outside, and what a test server replaces.

use crate::conn::ServiceId;
use crate::net::endpoint::Network;
use crate::net::udp::UdpPeer;
use crate::sys::Mutex;
use coreloop_loop::{Clock, Time};
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

/// What a test server has in place of UDP sockets.
pub(crate) trait VirtualUdp: Send + Sync {
    fn send(&self, to: &UdpPeer, datagram: &[u8]) -> std::io::Result<()>;
    fn connect(&self, to: SocketAddr, worker: usize, service: ServiceId) -> UdpPeer;
    fn close(&self, peer: &UdpPeer) -> bool;
}

#[derive(Clone)]
pub(crate) struct Environment {
    pub(crate) clock: Clock,
    pub(crate) seed: u64,
    /// Whether the server handles the process's signals, as under `Server::run`.
    pub(crate) owns_signals: bool,
    /// Present in a test server, which binds no socket and starts no thread.
    pub(crate) network: Option<Network>,
    pub(crate) virtual_udp: Option<Arc<dyn VirtualUdp>>,
    /// Present in a test server: a time on the wall clock, and the same moment on `clock`.
    pub(crate) virtual_date: Option<Arc<Mutex<(SystemTime, Time)>>>,
}

impl Environment {
    pub(crate) fn real(owns_signals: bool) -> Self {
        Self {
            clock: Clock::system(),
            seed: RandomState::new().hash_one(()),
            owns_signals,
            network: None,
            virtual_udp: None,
            virtual_date: None,
        }
    }

    pub(crate) fn is_real(&self) -> bool {
        self.network.is_none()
    }

    pub(crate) fn wall_clock(&self) -> SystemTime {
        self.virtual_date
            .as_ref()
            .map_or_else(SystemTime::now, |date| {
                let (date, since) = *date.lock();
                date + (self.clock.now() - since)
            })
    }
}
