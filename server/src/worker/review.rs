//! Bringing a connection up to date with all that a turn has done to it.

use super::state::{ConnEvent, WorkerContext, WorkerDriver, WorkerLoop};
use super::{callback, handover, moving, opening, per_ip, reading, topics, watch};
use crate::conn::{CloseReason, Connection, Pause, closing, relay, send, timeouts};
use coreloop_loop::Time;
use tracing::{debug, warn};

/// Sends a dirty connection's output, and reviews it unless that was all there was to do.
#[inline(always)]
pub(super) fn process(w: &mut WorkerContext, index: usize) {
    let (conn, cx) = w.table.mark_dirty(index);
    if conn.has_input() {
        reading::read_and_flush(w, index);
    } else {
        send::flush(conn, &[], cx, w.lp.now());
        if conn.skip_review(cx) {
            return;
        }
    }
    review(w, index);
}

/// All that a plain request and reply doesn't need.
#[inline(never)]
fn review(w: &mut WorkerContext, index: usize) {
    w.state.turn.has_reviewed = true;
    if w.table[index].is_opening() {
        opening::advance(w, index);
    }
    let (conn, cx) = w.table.mark_dirty(index);
    let has_room_again = send::review_congestion(conn, cx);
    if has_room_again || conn.queued() == 0 {
        relay::resume_sources(w.table, index);
    }
    if has_room_again {
        callback::notify(w, index, ConnEvent::Writable);
    }
    // Each callback above may have asked for one of these, and the connection may leave in them.
    while handover::is_due(w, index) {
        handover::complete(w, index);
    }
    if w.table[index].is_paused(Pause::MOVING) && moving::depart(w, index) {
        return;
    }
    if advance(w, index) {
        // This comes last, as any step above may have found the socket full.
        if send::review_interest(w.table.mark_dirty(index).0) && !watch::watch(w, index) {
            return review(w, index);
        }
        let deadline = timeouts::deadline(&w.table[index], w.table.cx());
        (w.state.deadlines).ensure(w.lp, index, deadline, check_deadlines);
        w.table.end_review(index);
    }
}

/// Moves a connection toward its end, if it has one coming. False once its slot is free.
#[inline]
fn advance(w: &mut WorkerContext, index: usize) -> bool {
    let (conn, cx) = w.table.mark_dirty(index);
    closing::advance(conn, cx, w.lp.now());
    if conn.unreported_close().is_some() && !relay::awaits_sink(w.table, index, w.lp.now()) {
        report_close(w, index);
    }
    let is_released = w.table[index].is_released();
    if is_released {
        release(w, index, drop);
    }
    !is_released
}

/// Ends a connection at once, because the worker stops. True if it was not done.
pub(super) fn abandon(w: &mut WorkerContext, index: usize) -> bool {
    handover::complete(w, index);
    let (conn, cx) = w.table.mark_dirty(index);
    send::flush(conn, &[], cx, w.lp.now());
    let is_cut_off = conn.is_open() || conn.owes_output();
    closing::abandon(conn, cx);
    report_close(w, index);
    release(w, index, drop);
    is_cut_off
}

fn report_close(w: &mut WorkerContext, index: usize) {
    if w.table[index].is_paused(Pause::HANDOVER) {
        handover::complete(w, index);
    }
    let (conn, _) = w.table.mark_dirty(index);
    let Some(why) = conn.take_close_reason(w.lp.now()) else {
        return;
    };
    let (id, service) = (conn.id(), conn.service());
    w.state.stats.closes[why.label()].add(1);
    log_close(w, index, &why);
    relay::resume_sources(w.table, index);
    topics::unsubscribe_all(w, index);
    w.state.conn_timers.cancel_all(w.lp, index);
    w.driver(service).on_close(w, service, id, why);
    callback::end(w);
}

fn log_close(w: &mut WorkerContext, index: usize, why: &CloseReason) {
    let conn = &w.table[index];
    let warning = (why.deserves_warning()).then(|| w.state.close_warnings.admit(w.lp.now()));
    match warning.flatten() {
        Some(suppressed) => {
            warn!(conn = %conn.id(), peer = %conn.peer_address(), reason = %why, suppressed, "closed")
        }
        None => debug!(conn = %conn.id(), peer = %conn.peer_address(), reason = %why, "closed"),
    }
}

/// Frees the slot, and passes the connection to `close`.
pub(super) fn release(w: &mut WorkerContext, index: usize, close: impl FnOnce(Connection)) {
    opening::release_reserved_fd(w, index);
    let mut conn = w.table.remove(index);
    if conn.is_paused(Pause::MOVING) {
        w.state.transfers.remove(&conn.id());
    }
    w.state.outboxes.causes.remove(conn.id());
    per_ip::release(&mut conn, &w.state.shared.per_ip);
    let listener = conn.listener();
    close(conn); // The descriptor must be free before the limiter lets an acceptor use it.
    w.state.acceptor.refill_spare_fds();
    w.publish_connections();
    w.state.shared.limiter.release(w.state.index, listener);
}

/// Acts on the deadlines of the group of slots around `index`, and sets that group's timer again.
fn check_deadlines(driver: &mut WorkerDriver, lp: &mut WorkerLoop, index: usize) {
    let w = &mut driver.context(lp);
    let mut next = Time::NEVER;
    for index in w.state.deadlines.fired(index) {
        let conn = w.table.get(index);
        match conn.map(|conn| timeouts::deadline(conn, w.table.cx())) {
            Some(deadline) if deadline <= w.lp.now() => expire(w, index),
            Some(deadline) => next = next.min(deadline),
            None => {}
        }
    }
    w.state.deadlines.ensure(w.lp, index, next, check_deadlines);
}

/// Tries the socket first, since this process may be the one that was slow.
fn expire(w: &mut WorkerContext, index: usize) {
    w.table.mark_dirty(index).0.assume_ready();
    reading::read_and_flush(w, index);
    let (conn, cx) = w.table.mark_dirty(index);
    timeouts::expire(conn, cx, w.lp.now());
}
