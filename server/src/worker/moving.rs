//! Moving a connection to another worker.

use super::{Conn, Host, Service};
use crate::conn::{CloseReason, Connection, Pause};
use crate::observe::metrics::Activity;
use coreloop_loop::Loop;
use tracing::debug;

/// Why a connection stays where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CannotMove {
    /// It is [linked](crate::Stream::throttle_by) to another, or has been another's sink.
    #[error("a linked connection cannot move")]
    Linked,
    /// It is closing.
    #[error("the connection is closing")]
    Closing,
    /// The other worker takes no posts: it is far behind, or has stopped.
    #[error("the other worker takes no posts")]
    Refused,
}

/// Takes a connection from its slot to a worker. One can be had only where sessions are `Send`.
pub(super) type Carrier<S> = fn(&mut Host<S>, &mut Loop<Host<S>>, usize, usize);

pub(super) struct Departure<S: Service> {
    pub(super) to: usize,
    pub(super) carrier: Carrier<S>,
}

impl<S: Service<Session: Send>> Conn<'_, S> {
    /// Moves the connection to another worker, with its session, its input and output, its TLS and
    /// its timeouts. The peer notices nothing. Input that this call leaves is offered there.
    ///
    /// It goes at the end of the turn, or once its deferred replies have come. Then
    /// [`on_leave`](Service::on_leave) runs here, its [timers](Self::after) are cancelled, and its
    /// id ends. [`on_arrive`](Service::on_arrive) runs there, with a new id. If it is closed or
    /// linked before it goes, it stays. Naming its present worker calls a move off. Either way,
    /// [rebalancing](crate::Rebalance) leaves it alone from now on.
    ///
    /// Panics if `worker` is not below [`count`](crate::Worker::count).
    ///
    /// ```compile_fail
    /// # use coreloop::{Conn, Service};
    /// fn shift<S: Service<Session = std::rc::Rc<u8>>>(conn: &mut Conn<S>) {
    ///     conn.move_to(1); // An `Rc` cannot change threads.
    /// }
    /// ```
    pub fn move_to(&mut self, worker: usize) -> Result<(), CannotMove> {
        let (index, this) = (self.index, self.worker());
        this.table.heed_sink(index); // A sink that has ended is no link.
        let (conn, _) = this.table.edit(index);
        if worker == this.core.index {
            if this.core.departures.remove(&conn.id).is_some() {
                conn.resume(Pause::Moving);
            }
        } else {
            obstacle(conn, this.core.outboxes.has_room(worker)).map_or(Ok(()), Err)?;
            this.core.departures.insert(
                conn.id,
                Departure {
                    to: worker,
                    carrier: carry,
                },
            );
            conn.pause(Pause::Moving);
        }
        conn.placed = true;
        Ok(())
    }
}

fn obstacle(conn: &Connection, has_room: bool) -> Option<CannotMove> {
    let obstacles = [
        (!conn.is_open(), CannotMove::Closing),
        (conn.is_linked(), CannotMove::Linked),
        (!has_room, CannotMove::Refused),
    ];
    obstacles
        .into_iter()
        .find_map(|(holds, why)| holds.then_some(why))
}

impl<S: Service> Host<S> {
    /// For a connection that is to move, at the end of a turn. True if it has gone.
    #[cold]
    pub(super) fn depart(&mut self, lp: &mut Loop<Self>, index: usize) -> bool {
        // What the service has done since the last turn may rule out a move that it didn't ask for.
        let is_wanted = self.table[index].placed || self.may_move(lp, self.table[index].id);
        let (conn, _) = self.table.edit(index);
        if is_wanted && conn.is_open() && (conn.pending() > 0 || conn.is_opening()) {
            return false;
        }
        conn.resume(Pause::Moving);
        let departure = self.core.departures.remove(&conn.id).filter(|_| is_wanted);
        let Some(Departure { to, carrier }) = departure.filter(|departure| {
            obstacle(conn, self.core.outboxes.has_room(departure.to)).is_none()
        }) else {
            return false;
        };
        carrier(self, lp, index, to);
        true
    }

    /// Returns its slot.
    fn arrive(&mut self, lp: &mut Loop<Self>, conn: Connection, session: S::Session) -> usize {
        let (old, is_placed) = (conn.id, conn.placed);
        let id = self.table.insert_moved(conn);
        debug!(conn = %id, was = %old, "moved");
        self.core.sessions.resize_with(self.table.slots(), || None);
        self.core.sessions[id.index()] = Some(session);
        if !is_placed {
            self.core.balance.note_arrival(id, lp.now());
        }
        self.publish_connections();
        self.watch(lp, id.index());
        self.call_conn(lp, id.index(), Activity::Move, |service, conn, session| {
            service.on_arrive(conn, session, old)
        });
        if self.table.common.draining {
            self.drain_one(lp, id.index());
        }
        id.index()
    }
}

/// It travels as a post, and so keeps its order with them, and a shutdown waits for it.
pub(super) fn carry<S: Service<Session: Send>>(
    host: &mut Host<S>,
    lp: &mut Loop<Host<S>>,
    index: usize,
    to: usize,
) {
    let (mut conn, rules) = (host.table.remove(index), host.table.common.rules);
    let mut session = host.core.sessions[index]
        .take()
        .expect("an open connection has a session");
    if let Some(socket) = conn.transport.channel.socket() {
        let _ = lp.unwatch(socket, conn.id.token()); // Its old id finds nothing in any case.
    }
    conn.resume(Pause::Outbox);
    host.core.conn_timers.cancel_all(lp, index);
    host.core.crew.seats.reassign(host.core.index, to);
    host.core.vitals.moves[usize::from(conn.placed)].add(1);
    host.publish_connections();
    let left = host.call(lp, Activity::Move, |service, worker| {
        service.on_leave(worker, conn.id, &mut session)
    });
    host.core
        .outboxes
        .push(&host.core.crew, to, move |host, lp| {
            // A reload may have reached one of the two workers and not the other.
            if rules != host.table.common.rules {
                conn.change_rules(&rules, &host.table.common.rules, lp.now());
            }
            let index = host.arrive(lp, conn, session);
            // Not sooner, so that `on_close` gets an id that the service has heard of.
            if left.is_none() {
                let (conn, common) = host.table.edit(index);
                conn.fail(CloseReason::Panicked, common);
            }
        });
}
