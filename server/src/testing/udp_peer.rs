//! The test's end of a UDP exchange.

use super::simulation::Simulation;
use crate::net::listener_id::ListenerId;
use crate::net::udp::UdpPeer;
use std::cell::RefCell;
use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;

/// A UDP client of the server, or a UDP server that a service sends to. No datagram is lost or
/// reordered on the way, and up to 65,536 wait to be received.
///
/// This needs the cargo feature `testing`.
///
/// ```
/// # use doctest::*;
/// # let server = server_with("threads = 1\n[[listen]]\nname = 'syslog'\naddress = 'udp:0.0.0.0:514'");
/// server.udp_client("syslog").send("disk full");
/// server.with(0, |app, _| assert_eq!(app.received, ["disk full"]));
/// ```
pub struct DatagramPeer {
    simulation: Rc<RefCell<Simulation>>,
    address: SocketAddr,
    /// Absent for a backend.
    listener: Option<ListenerId>,
}

impl DatagramPeer {
    pub(super) fn new(
        simulation: &Rc<RefCell<Simulation>>,
        address: SocketAddr,
        listener: Option<ListenerId>,
    ) -> Self {
        Self {
            simulation: simulation.clone(),
            address,
            listener,
        }
    }

    /// The address that the service knows this peer by.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Sends a datagram. A backend sends to the socket from which it has last received, and drops
    /// the datagram if there is no such socket.
    pub fn send(&self, datagram: impl AsRef<[u8]>) {
        let mut simulation = self.simulation.borrow_mut();
        let target = match self.listener {
            Some(listener) => {
                let (worker, service) = simulation.udp_reader(self.address, listener);
                Some((worker, service, UdpPeer::new(self.address, listener, 0)))
            }
            None => simulation.network().last_udp_sender(self.address),
        };
        if let Some((worker, service, from)) = target {
            simulation.deliver_datagram(worker, service, from, datagram.as_ref().into());
        }
        simulation.settle_unless_seeded();
    }

    /// The next datagram that the server has sent to this peer.
    pub fn receive(&self) -> Option<Vec<u8>> {
        let mut simulation = self.simulation.borrow_mut();
        simulation.settle();
        simulation.network().receive_datagram(self.address)
    }
}

impl fmt::Debug for DatagramPeer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("DatagramPeer").field(&self.address).finish()
    }
}
