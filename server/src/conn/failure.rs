//! How a connection fails: what each kind of failure drops, and what it still delivers.

use super::close_reason::CloseReason;
use super::connection::Connection;
use super::context::ConnContext;
use super::flags::Pause;
use super::memory::Holding;
use super::transport::Side;
use std::io::{self};

/// Drops the output, and closes at the end of this turn with a reset.
#[cold]
pub(crate) fn abort(conn: &mut Connection, reason: CloseReason, cx: &mut ConnContext) {
    if !conn.life.is_closed() {
        conn.transport.socket().reset_on_close();
        conn.life.abort(reason);
        drop_buffers(conn, cx);
    }
}

pub(super) fn drop_buffers(conn: &mut Connection, cx: &mut ConnContext) {
    cx.memory.replace(conn.holding(), Holding::default());
    (conn.reader, conn.writer) = Default::default();
    conn.end_handshake();
    if let Some(extras) = &mut conn.extras {
        extras.filters.drop_tls(None);
        extras.count_tls();
    }
}

/// Sends the alert that says why, drops all output, and closes.
#[cold]
pub(super) fn tls_failed(
    conn: &mut Connection,
    error: Box<dyn std::error::Error + Send + Sync>,
    cx: &mut ConnContext,
) {
    if let Some(extras) = &mut conn.extras {
        extras.filters.drop_tls(Some(&mut conn.transport));
    }
    drop_buffers(conn, cx);
    conn.close_for(CloseReason::Tls(error));
}

/// The socket has failed. That stops the output, but input that has arrived is still delivered.
#[cold]
pub(super) fn socket_failed(conn: &mut Connection, error: io::Error, cx: &mut ConnContext) {
    let extras = conn.extras.as_mut();
    if let Some(cause) = extras.and_then(|extras| extras.filters.take_tls_error()) {
        return abort(conn, CloseReason::Tls(cause), cx);
    } else if !conn.is_open() {
        return abort(conn, CloseReason::Io(error), cx);
    }
    conn.life.break_off(error);
    conn.transport.break_off();
    conn.writer.discard();
    conn.resume(Pause::CONGESTED);
}

/// A read has failed, which the kernel reports only after all input.
#[cold]
pub(super) fn read_failed(conn: &mut Connection, error: io::Error, cx: &mut ConnContext) {
    socket_failed(conn, error, cx);
    conn.transport.set_input(Side::Ended);
}
