//! From a readable UDP socket to `on_datagram`, and what a service does with UDP sockets.

use super::callback;
use super::state::WorkerContext;
use crate::conn::{ListenerIndex, ServiceId};
use crate::net::listener_id::ListenerId;
use crate::net::udp::UdpPeer;
use std::io;
use std::net::SocketAddr;

/// How many batches one socket may read before the others get their turn, and when the server shuts down.
const BATCHES_AT_ONCE: usize = 4;
const BATCHES_AT_CLOSE: usize = 1024;

#[inline(never)]
pub(super) fn on_ready(w: &mut WorkerContext, key: u32) {
    read(w, key, BATCHES_AT_ONCE);
}

/// Delivers what has arrived at the listeners, and reads them no more. Answers can still be sent.
pub(super) fn stop_reading(w: &mut WorkerContext) {
    w.state.datagrams.set_reads_listeners(false);
    for key in w.state.datagrams.listener_keys() {
        read(w, key, BATCHES_AT_CLOSE);
    }
}

fn read(w: &mut WorkerContext, key: u32, batches: usize) {
    let mut inbox = w.state.datagrams.take_inbox();
    for _ in 0..batches {
        let Some((socket, owner)) = w.state.datagrams.readable(key) else {
            break;
        };
        let listener = socket.listener().first_index();
        let service = owner.unwrap_or_else(|| w.state.services.of_listener(listener));
        #[cfg(feature = "upgrade")]
        if w.state.upgrade.handed_over.contains(&service) {
            break; // The datagrams are the new process's.
        }
        // Any error but "nothing there" belongs to one datagram, and epoll reports the next.
        let Ok(batch) = socket.receive(&mut inbox) else {
            break;
        };
        batch.for_each(|(peer, bytes)| deliver(w, service, peer, bytes));
        if !inbox.was_filled() {
            break;
        }
    }
    w.state.datagrams.put_inbox(inbox);
}

#[inline]
pub(crate) fn deliver(w: &mut WorkerContext, service: ServiceId, peer: UdpPeer, bytes: &[u8]) {
    w.state.stats.datagrams.add(1);
    w.table.cx_mut().received += bytes.len() as u64;
    if let Err(error) = w.driver(service).on_datagram(w, service, peer, bytes) {
        (w.state.datagrams).warn(w.lp.now(), peer.address(), &*error, "dropped a datagram");
    }
    callback::end(w);
}

#[inline]
pub(crate) fn send_to(w: &mut WorkerContext, peer: &UdpPeer, datagram: &[u8]) -> io::Result<()> {
    match &w.state.shared.env.virtual_udp {
        None => w.state.datagrams.queue(peer, datagram, w.lp.now())?,
        Some(network) => network.send(peer, datagram)?,
    }
    w.table.cx_mut().sent += datagram.len() as u64;
    Ok(())
}

/// A peer that has not spoken first.
pub(crate) fn peer(
    w: &WorkerContext,
    listener: ListenerId,
    address: SocketAddr,
) -> Option<UdpPeer> {
    match w.state.shared.env.virtual_udp {
        None => w.state.datagrams.peer(listener, address),
        Some(_) => Some(UdpPeer::new(address, listener, 0)),
    }
}

/// The socket's descriptor counts toward `max_connections`, as that of an outbound connection does.
pub(crate) fn connect(
    w: &mut WorkerContext,
    service: ServiceId,
    to: SocketAddr,
) -> io::Result<UdpPeer> {
    let peer = match &w.state.shared.env.virtual_udp {
        None => w.state.datagrams.connect(to, service)?,
        Some(network) => network.connect(to, w.state.index, service),
    };
    w.state.shared.limiter.add_outbound(w.state.index);
    Ok(peer)
}

pub(crate) fn close(w: &mut WorkerContext, peer: &UdpPeer) -> bool {
    let was_open = match &w.state.shared.env.virtual_udp {
        None => w.state.datagrams.close(w.lp, peer),
        Some(network) => network.close(peer),
    };
    if was_open {
        (w.state.shared.limiter).release(w.state.index, ListenerIndex::MAX);
    }
    was_open
}
