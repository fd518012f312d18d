//! From a socket or an endpoint to a connection that its service hears of.

use super::state::{ConnEvent, WorkerContext, WorkerHandle};
use super::{callback, drain, per_ip, reading, watch};
use crate::conn::{CloseReason, ConnId, Connection, Flags, HandshakeEvent, ServiceId};
use crate::conn::{failure, opening};
use crate::listen::Accepted;
use crate::net::endpoint::{Attempt, Endpoint};
use crate::observe::panics;
use coreloop_loop::Time;
use std::io;
use std::sync::Weak;
use tracing::debug;

/// Takes on a client that has been accepted for this worker.
pub(super) fn adopt(w: &mut WorkerContext, client: Accepted) {
    let (listener, now) = (client.listener, w.lp.now());
    let (socket, service) = (
        (client.socket, client.peer),
        w.state.services.of_listener(listener),
    );
    let mut conn = Connection::inbound(socket, listener, service, w.table.cx_mut(), now);
    conn.set(Flags::RESERVES_FD, true);
    let index = w.table.insert(conn).index();
    w.state.stats.accepts.add(1);
    w.publish_connections();
    if watch::watch(w, index) && !w.table[index].is_opening() {
        admit(w, index);
    }
}

/// Makes a connection that begins to connect at the end of this turn, and returns its slot.
pub(crate) fn connect(w: &mut WorkerContext, service: ServiceId, to: &Endpoint) -> usize {
    insert_outbound(w, service, Attempt::first(to), w.lp.now())
}

/// Like [`connect`], after the endpoint's backoff.
pub(crate) fn reconnect(w: &mut WorkerContext, service: ServiceId, to: &Endpoint) -> usize {
    let (attempt, wait) = Attempt::retry(to, w.state.rng.f64());
    insert_outbound(w, service, attempt, w.lp.now() + wait)
}

fn insert_outbound(w: &mut WorkerContext, service: ServiceId, attempt: Attempt, at: Time) -> usize {
    w.state.shared.limiter.add_outbound(w.state.index);
    let conn = Connection::outbound(attempt, at, service, w.table.cx_mut());
    let id = w.table.insert(conn);
    w.publish_connections();
    id.index()
}

/// Takes the next step of a connection that is opening.
#[inline(never)]
pub(super) fn advance(w: &mut WorkerContext, index: usize) {
    let (conn, cx) = w.table.mark_dirty(index);
    let id = conn.id();
    match opening::advance(conn, cx, w.lp.now()) {
        None => {}
        Some(HandshakeEvent::Resolve(endpoint, wanted)) => resolve(w, id, endpoint, wanted),
        Some(HandshakeEvent::NewSocket) => _ = watch::watch(w, index),
        Some(HandshakeEvent::PeerKnown) => admit(w, index),
        Some(HandshakeEvent::Established) => announce(w, index),
    }
    // This sends the first bytes of a handshake, or those that have waited for its end.
    reading::read_and_flush(w, index);
}

/// For a client whose address is known.
fn admit(w: &mut WorkerContext, index: usize) {
    let (conn, cx) = w.table.mark_dirty(index);
    if !per_ip::admit(conn, cx, &w.state.shared.per_ip) {
        failure::abort(conn, CloseReason::AddressLimit, cx);
    } else if opening::begin_implicit_tls(conn, cx, w.lp.now()) {
        drain::tell(w, index);
    } else {
        announce(w, index);
    }
}

fn announce(w: &mut WorkerContext, index: usize) {
    let conn = &w.table[index];
    debug!(conn = %conn.id(), peer = %conn.peer_address(), "opened");
    callback::notify(w, index, ConnEvent::Established);
    release_reserved_fd(w, index);
    drain::tell(w, index);
}

pub(super) fn release_reserved_fd(w: &mut WorkerContext, index: usize) {
    if w.table.mark_dirty(index).0.set(Flags::RESERVES_FD, false) {
        w.state.shared.limiter.release_reserved_fd();
    }
}

fn resolve(w: &WorkerContext, id: ConnId, endpoint: Endpoint, wanted: Weak<()>) {
    let answer = move |home: &WorkerHandle, addresses| {
        let _ = home.post(move |driver, _| {
            if let Ok(index) = driver.table.locate(id) {
                opening::resolved(driver.table.mark_dirty(index).0, addresses);
            }
        });
    };
    let queued = (w.state.shared.resolvers).run(0, w.state.home.clone(), move |home| {
        if wanted.strong_count() > 0 {
            let addresses = panics::catch(|| endpoint.resolve());
            let failed = |panic: panics::Panic| Err(io::Error::other(panic.into_error()));
            answer(&home, addresses.unwrap_or_else(failed));
        }
    });
    if let Err(home) = queued {
        answer(
            &home,
            Err(io::Error::other("too many names wait to be resolved")),
        );
    }
}
