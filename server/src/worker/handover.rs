//! Handing a connection to another service of the same worker.

use super::state::{ConnEvent, PutSession, Transfer, WorkerContext};
use super::{callback, drain};
use crate::conn::{CloseReason, Flags, Pause, ServiceId};
use crate::error::Result;

/// Has a connection handed over at the end of the turn. Until then its input waits.
pub(crate) fn request(
    w: &mut WorkerContext,
    index: usize,
    to: ServiceId,
    put_session: PutSession,
) -> Result {
    #[cfg(feature = "upgrade")]
    if w.state.upgrade.handed_over.contains(&to) {
        return Err("cannot hand a connection to a service that has gone to a new process".into());
    }
    let (conn, _) = w.table.mark_dirty(index);
    let is_moving = conn.is_paused(Pause::MOVING) && conn.has(Flags::PLACED);
    if !conn.is_open() || is_moving || conn.is_paused(Pause::HANDOVER) {
        return Err(
            "cannot hand over a connection that is closing, moving or being handed over".into(),
        );
    }
    conn.resume(Pause::MOVING); // This replaces a move that rebalancing has planned.
    conn.pause(Pause::HANDOVER);
    (w.state.transfers).insert(conn.id(), Transfer::Handover { to, put_session });
    Ok(())
}

/// A handover cancels the connection's timers, so it waits while one of those may hold a reply.
#[inline]
pub(super) fn is_due(w: &mut WorkerContext, index: usize) -> bool {
    let conn = &w.table[index];
    conn.is_paused(Pause::HANDOVER) && !(conn.pending() > 0 && w.state.conn_timers.any(w.lp, index))
}

/// Ends the old service's session, and begins the new one's. That happens even if the connection
/// has begun to close meanwhile, so that each session gets its `on_close`.
#[cold]
pub(super) fn complete(w: &mut WorkerContext, index: usize) {
    let (conn, _) = w.table.mark_dirty(index);
    let (id, from) = (conn.id(), conn.service());
    let Some(Transfer::Handover { to, put_session }) = w.state.transfers.remove(&id) else {
        return;
    };
    conn.set_service(to);
    w.state.conn_timers.cancel_all(w.lp, index);
    w.driver(from)
        .on_close(w, from, id, CloseReason::HandedOver);
    callback::end(w);
    put_session(w, index);
    // After `start_tls`, the end of the handshake runs `on_ready`.
    if !w.table[index].is_opening() {
        callback::notify(w, index, ConnEvent::Established);
    }
    drain::tell(w, index);
}
