//! Moving a connection to another worker, because its service asks or to even out the load.

use super::conn_timers::ConnTimers;
use super::state::WorkerLoop;
use super::state::{Carrier, Transfer, Work, WorkerContext, WorkerHandle};
use super::{callback, drain, fan_out, per_ip, topics, watch};
use crate::conn::{ConnId, Connection, Flags, Pause, Table, relay};
use std::sync::{Arc, mpsc};
use tracing::debug;

/// Why [`Conn::move_to`](crate::Conn::move_to) has left a connection where it is.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// # let _client = server.connect();
/// # let id = server.with(0, |_, worker| worker.connections()[0]);
/// # server.with(0, |_, worker| worker.with(id, |conn, _| {
/// conn.close();
/// assert_eq!(conn.move_to(1), Err(CannotMove::Closing));
/// # }))?;
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CannotMove {
    /// The connection is [linked](crate::Stream::throttle_by) to another, or has been another's sink.
    #[error("a linked connection cannot move")]
    Linked,
    /// The connection is closing.
    #[error("the connection is closing")]
    Closing,
    /// The connection is being [handed](crate::Conn::hand_to) to another service, which can move it.
    #[error("the connection is being handed to another service")]
    HandedOver,
    /// The other worker takes no posts: it is far behind, or has stopped.
    #[error("the other worker takes no posts")]
    Refused,
}

/// Has a connection moved at the end of the turn, or calls that off if `to` is this worker.
pub(crate) fn request(
    w: &mut WorkerContext,
    index: usize,
    to: usize,
    carrier: Carrier,
) -> Result<(), CannotMove> {
    relay::pause_for_sink(w.table, index); // This also undoes a link whose sink has ended.
    let (conn, _) = w.table.mark_dirty(index);
    if to != w.state.index {
        check(conn, w.state.outboxes.has_room(to))?;
        (w.state.transfers).insert(conn.id(), Transfer::Move { to, carrier });
        conn.pause(Pause::MOVING);
    } else if conn.is_paused(Pause::MOVING) {
        w.state.transfers.remove(&conn.id());
        conn.resume(Pause::MOVING);
    }
    conn.set(Flags::PLACED, true);
    Ok(())
}

fn check(conn: &Connection, has_room: bool) -> Result<(), CannotMove> {
    let obstacles = [
        (!conn.is_open(), CannotMove::Closing),
        (conn.is_paused(Pause::HANDOVER), CannotMove::HandedOver),
        (conn.is_linked(), CannotMove::Linked),
        (!has_room, CannotMove::Refused),
    ];
    let found = obstacles.into_iter().find(|&(holds, _)| holds);
    found.map_or(Ok(()), |(_, why)| Err(why))
}

/// Plans moves to another worker, if a window of measuring has ended and this worker is overloaded.
#[inline]
pub(super) fn rebalance(w: &mut WorkerContext) {
    let state = &mut *w.state;
    if !state.turn.rebalances {
        return;
    }
    state.balancer.charge(None, &state.shared.env.clock);
    if state.balancer.is_window_over(w.lp.now()) {
        plan_moves(w);
    }
}

#[cold]
fn plan_moves(w: &mut WorkerContext) {
    let (state, now) = (&mut *w.state, w.lp.now());
    let workers = state.shared.status.metrics().workers();
    let may_move = |id| {
        let conn = w.table.find(id);
        conn.is_some_and(|conn| {
            state
                .services
                .driver(conn.service())
                .rebalancing()
                .is_some()
        }) && is_untied(w.table, &state.conn_timers, w.lp, id)
    };
    if let Some((to, chosen)) = state.balancer.end_window(workers, now, may_move) {
        chosen.into_iter().for_each(|id| _ = plan_move(w, id, to));
    }
}

/// Plans a move for rebalancing. False if the connection or its service rules that out.
pub(crate) fn plan_move(w: &mut WorkerContext, id: ConnId, to: usize) -> bool {
    let carrier = w.driver_of(id.index()).rebalancing();
    let Some(carrier) = carrier.filter(|_| is_untied(w.table, &w.state.conn_timers, w.lp, id))
    else {
        return false;
    };
    w.state.transfers.insert(id, Transfer::Move { to, carrier });
    w.table.mark_dirty(id.index()).0.pause(Pause::MOVING);
    true
}

/// Whether rebalancing can move a connection without its service losing track of it.
fn is_untied(table: &Table, timers: &ConnTimers, lp: &mut WorkerLoop, id: ConnId) -> bool {
    let conn = &table[id.index()];
    let is_held = conn.is_paused(Pause::SERVICE | Pause::HANDSHAKE | Pause::HANDOVER);
    let is_tied = conn.has(Flags::PLACED) || conn.is_outbound() || conn.is_linked();
    conn.is_open()
        && !(is_held || is_tied || conn.pending() > 0 || table.cx().is_draining)
        && !timers.any(lp, id.index())
}

/// Sends a connection that is to move on its way, if it is ready for that. True if it has gone.
#[cold]
pub(super) fn depart(w: &mut WorkerContext, index: usize) -> bool {
    // Otherwise each subscriber that moves would take a list of the waiting messages along.
    fan_out::deliver(w);
    // What the service has done since the last turn may rule out a move that it didn't ask for.
    let id = w.table[index].id();
    let is_wanted =
        w.table[index].has(Flags::PLACED) || is_untied(w.table, &w.state.conn_timers, w.lp, id);
    let (conn, _) = w.table.mark_dirty(index);
    if is_wanted && conn.is_open() && (conn.pending() > 0 || conn.is_opening()) {
        return false;
    }
    conn.resume(Pause::MOVING);
    match w.state.transfers.remove(&id) {
        Some(Transfer::Move { to, carrier })
            if is_wanted && check(conn, w.state.outboxes.has_room(to)).is_ok() =>
        {
            send(w, index, to, carrier);
            true
        }
        _ => false,
    }
}

/// The connection travels as a post, so it keeps its order with other posts, and a shutdown waits for it.
fn send(w: &mut WorkerContext, index: usize, to: usize, carrier: Carrier) {
    let subscriptions = topics::depart(w, index);
    let (mut conn, from) = (w.table.remove(index), w.state.index);
    let buffers = w.table.cx().memory.account().charge(conn.holding().bytes);
    watch::unwatch(w, &conn);
    conn.resume(Pause::IN_FLIGHT | Pause::MEMORY | Pause::FORWARDING | Pause::UPGRADE);
    let origin = w.state.outboxes.causes.remove(conn.id());
    w.state.conn_timers.cancel_all(w.lp, index);
    w.state.shared.limiter.reassign(from, to);
    w.state.stats.moves[usize::from(conn.has(Flags::PLACED))].add(1);
    w.publish_connections();
    let give_session = carrier(w, conn.service(), conn.id());
    callback::end(w);

    let arrive = move |w: &mut WorkerContext| {
        if w.state.index != to {
            w.state.shared.limiter.reassign(to, from);
        }
        let index = insert(w, conn);
        drop(buffers);
        let (conn, _) = w.table.mark_dirty(index);
        if origin.is_some_and(|origin| w.state.outboxes.causes.adopt(conn.id(), origin)) {
            conn.pause(Pause::IN_FLIGHT);
        }
        if let Some(subscriptions) = subscriptions {
            topics::arrive(w, index, subscriptions);
        }
        give_session(w, index);
        callback::end(w);
        drain::tell(w, index);
    };
    let mut in_transit = InTransit {
        arrive: Some(Box::new(arrive)),
        returned: w.state.returned.0.clone(),
        home: w.state.home.clone(),
    };
    w.state.outboxes.push(to, move |driver, lp| {
        if let Some(arrive) = in_transit.arrive() {
            arrive(&mut driver.context(lp));
        }
    });
}

fn insert(w: &mut WorkerContext, mut conn: Connection) -> usize {
    // A reload may have reached one of the two workers and not the other.
    conn.apply_settings(w.table.cx_mut(), w.lp.now());
    per_ip::recount(&mut conn, w.table.cx(), &w.state.shared.per_ip);
    let (old, is_placed) = (conn.id(), conn.has(Flags::PLACED));
    let id = w.table.insert(conn);
    debug!(conn = %id, was = %old, "moved");
    if !is_placed {
        w.state.balancer.note_arrival(id, w.lp.now());
    }
    w.publish_connections();
    watch::watch(w, id.index());
    id.index()
}

/// Takes back the connections that were sent to a worker which had stopped.
pub(super) fn take_returned(w: &mut WorkerContext) {
    while let Ok(arrive) = w.state.returned.1.try_recv() {
        arrive(w);
    }
}

/// A connection between two workers. If its post is dropped, it goes back to the worker that sent
/// it, so that its session still gets `on_close`.
struct InTransit {
    arrive: Option<Work>,
    returned: mpsc::Sender<Work>,
    home: Arc<WorkerHandle>,
}

impl InTransit {
    fn arrive(&mut self) -> Option<Work> {
        self.arrive.take()
    }
}

impl Drop for InTransit {
    fn drop(&mut self) {
        if let Some(arrive) = self.arrive() {
            // A sender whose own mailbox has closed looks for returned connections as it ends.
            let _ = self.returned.send(arrive);
            let _ = (self.home).post(|driver, lp| take_returned(&mut driver.context(lp)));
        }
    }
}
