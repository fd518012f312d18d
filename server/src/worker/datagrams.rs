//! A worker's UDP sockets: from a readable one to `on_datagram`, and back.

use super::{Host, Service, Worker};
use crate::net::listener_id::ListenerId;
use crate::net::udp::{UdpPeer, UdpSocket};
use crate::observe::log::Throttle;
use crate::observe::metrics::Activity;
use crate::sys::{Ends, Inbox};
use coreloop_loop::{Handler, Interest, Loop, Time};
use std::io;
use std::net::SocketAddr;
use tracing::warn;

/// The token of the first socket. Listeners have those below, and connections those far above.
pub(super) const FIRST_TOKEN: u64 = 1 << 20;
/// What one socket may read before the others get their turn, and when the server shuts down.
const BATCHES_AT_ONCE: usize = 4;
const BATCHES_AT_CLOSE: usize = 1024;

pub(super) struct Datagrams {
    sockets: Vec<Watched>,
    /// Made on first use, and out while it is being delivered.
    inbox: Option<Inbox>,
    is_reading: bool,
    warnings: Throttle,
}

struct Watched {
    udp: UdpSocket,
    interest: Option<Interest>,
}

impl Datagrams {
    pub(super) fn new(sockets: Vec<UdpSocket>) -> Self {
        Self {
            sockets: sockets
                .into_iter()
                .map(|udp| Watched {
                    udp,
                    interest: None,
                })
                .collect(),
            inbox: None,
            is_reading: false,
            warnings: Throttle::new(10),
        }
    }

    /// `sockets` take the place of those that the factory could send through.
    pub(super) fn start_reading<H: Handler>(&mut self, lp: &mut Loop<H>, sockets: Vec<UdpSocket>) {
        for (udp, index) in sockets.into_iter().zip(0..) {
            match self.sockets.get_mut(index) {
                Some(early) => {
                    let _ = lp.unwatch(early.udp.socket(), FIRST_TOKEN + index as u64);
                    early.udp.switch_to(udp);
                    early.interest = None;
                }
                None => self.sockets.push(Watched {
                    udp,
                    interest: None,
                }),
            }
        }
        self.is_reading = true;
    }

    pub(super) fn has_output(&self) -> bool {
        self.sockets.iter().any(|socket| socket.udp.has_output())
    }

    /// Ends a turn. A socket whose output has to wait is not read meanwhile.
    #[inline(always)]
    pub(super) fn flush<H: Handler>(&mut self, lp: &mut Loop<H>) {
        if !self.sockets.is_empty() {
            self.flush_each(lp);
        }
    }

    fn flush_each<H: Handler>(&mut self, lp: &mut Loop<H>) {
        for index in 0..self.sockets.len() {
            self.send(index, lp.now());
            let (Watched { udp, interest }, token) =
                (&mut self.sockets[index], FIRST_TOKEN + index as u64);
            let wanted = udp
                .has_output()
                .then_some(Interest::WRITE)
                .or((self.is_reading && udp.is_read_here()).then_some(Interest::READ));
            let changed = match wanted {
                _ if wanted == *interest => continue,
                Some(wanted) => lp.watch(udp.socket(), token, wanted),
                None => lp.unwatch(udp.socket(), token),
            };
            match changed {
                Ok(()) => *interest = wanted,
                Err(error) => complain(
                    &mut self.warnings,
                    lp.now(),
                    udp.address(),
                    &error,
                    "cannot watch a UDP socket",
                ),
            }
        }
    }

    fn send(&mut self, index: usize, now: Time) {
        let refused = |peer, error| {
            complain(
                &mut self.warnings,
                now,
                peer,
                &error,
                "cannot send a datagram",
            )
        };
        self.sockets[index].udp.flush(refused);
    }
}

#[cold]
fn complain(
    warnings: &mut Throttle,
    now: Time,
    address: SocketAddr,
    error: &dyn std::error::Error,
    what: &str,
) {
    if let Some(suppressed) = warnings.admit(now) {
        warn!(%address, %error, suppressed, "{what}");
    }
}

/// # UDP
impl<S: Service> Worker<'_, S> {
    /// Queues a datagram. A turn's datagrams leave together, each from the address that its peer
    /// had sent to. One that the network refuses is logged.
    ///
    /// It fails if the datagram is too large for UDP, or if 16 MiB wait for room in the kernel.
    #[inline]
    pub fn send_to(&mut self, peer: &UdpPeer, datagram: impl AsRef<[u8]>) -> io::Result<()> {
        let (datagrams, index) = (&mut self.core.datagrams, usize::from(peer.socket));
        let socket = datagrams
            .sockets
            .get_mut(index)
            .ok_or(io::ErrorKind::NotFound)?;
        socket.udp.queue(peer.ends, datagram.as_ref())?;
        self.table.common.sent += datagram.as_ref().len() as u64;
        if socket.udp.has_batch() && socket.interest != Some(Interest::WRITE) {
            datagrams.send(index, self.lp.now());
        }
        Ok(())
    }

    /// A peer that has not spoken first. `None` if `listener` has no UDP address of its IP version.
    pub fn udp_peer(&self, listener: ListenerId, address: SocketAddr) -> Option<UdpPeer> {
        let suits =
            |Watched { udp, .. }: &Watched| udp.listener() == listener && udp.can_reach(address);
        let socket = self.core.datagrams.sockets.iter().position(suits)? as u16;
        Some(UdpPeer {
            ends: Ends {
                peer: address,
                local: None,
            },
            listener,
            socket,
        })
    }
}

impl<S: Service> Host<S> {
    #[inline(never)]
    pub(super) fn on_datagrams(&mut self, lp: &mut Loop<Self>, token: u64) {
        let index = (token - FIRST_TOKEN) as usize;
        if self.core.datagrams.sockets[index].interest == Some(Interest::READ) {
            self.read_datagrams(lp, index, BATCHES_AT_ONCE);
        }
    }

    /// Delivers what has arrived, and no more. Answers can still be sent.
    pub(super) fn stop_reading_datagrams(&mut self, lp: &mut Loop<Self>) {
        for index in 0..self.core.datagrams.sockets.len() {
            if self.core.datagrams.sockets[index].udp.is_read_here() {
                self.read_datagrams(lp, index, BATCHES_AT_CLOSE);
            }
        }
        self.core.datagrams.is_reading = false;
    }

    fn read_datagrams(&mut self, lp: &mut Loop<Self>, index: usize, batches: usize) {
        let mut inbox = self.core.datagrams.inbox.take().unwrap_or_else(Inbox::new);
        for _ in 0..batches {
            // Any error but "nothing there" belongs to one datagram, and epoll reports the next.
            let Ok(batch) = self.core.datagrams.sockets[index].udp.receive(&mut inbox) else {
                break;
            };
            for (peer, bytes) in batch {
                self.core.vitals.datagrams.add(1);
                self.table.common.received += bytes.len() as u64;
                if let Some(Err(error)) = self.call(lp, Activity::Datagram, |service, worker| {
                    service.on_datagram(worker, peer, bytes)
                }) {
                    complain(
                        &mut self.core.datagrams.warnings,
                        lp.now(),
                        peer.address(),
                        &*error,
                        "dropped a datagram",
                    );
                }
            }
            if !inbox.was_filled() {
                break;
            }
        }
        self.core.datagrams.inbox = Some(inbox);
    }
}
