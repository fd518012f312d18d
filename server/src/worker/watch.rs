//! Having the loop report a connection's socket.

use super::state::{WorkerContext, WorkerHandle};
use super::token::Token;
use super::{priority, reading};
use crate::conn::{CloseReason, ConnId, Connection, failure};
use crate::net::socket::{Socket, Waker};
use std::sync::Arc;

/// Begins or changes the watch. False if that failed, which ends the connection.
pub(super) fn watch(w: &mut WorkerContext, index: usize) -> bool {
    if w.table[index].transport().priority().is_high() {
        priority::enable(w);
    }
    let (conn, cx) = w.table.mark_dirty(index);
    let (id, transport) = (conn.id(), conn.transport());
    let watching = match transport.socket() {
        Socket::Kernel(socket) => {
            w.lp.watch(socket, Token::Conn(id).into(), transport.interest())
        }
        Socket::Memory(socket) => {
            socket.set_waker(waker(w.state.home.clone(), id));
            Ok(())
        }
        #[cfg(feature = "upgrade")]
        Socket::Relayed(socket) => {
            socket.set_waker(waker(w.state.home.clone(), id));
            Ok(())
        }
        Socket::Absent => Ok(()),
    };
    let reason = |error| CloseReason::Failed(format!("cannot watch the socket: {error}").into());
    watching
        .map_err(|error| failure::abort(conn, reason(error), cx))
        .is_ok()
}

/// For a socket that epoll doesn't know, whose events come as posts.
fn waker(home: Arc<WorkerHandle>, id: ConnId) -> Waker {
    Box::new(move |ready| {
        _ = home.post(move |driver, lp| reading::on_ready(&mut driver.context(lp), id, ready))
    })
}

/// For a connection that leaves the worker with its socket still open.
pub(super) fn unwatch(w: &mut WorkerContext, conn: &Connection) {
    if let Some(socket) = conn.transport().socket().kernel() {
        // If this fails, the events that follow have the old id, which finds nothing.
        let _ = w.lp.unwatch(socket, Token::Conn(conn.id()).into());
    }
}
