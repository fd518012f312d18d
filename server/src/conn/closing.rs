//! Taking a connection through the phases of its end, as reading and writing allow.

use super::backlog;
use super::close_reason::CloseReason;
use super::connection::Connection;
use super::context::ConnContext;
use super::deferring;
use super::failure;
use super::flags::{Flags, Pause};
use super::life_cycle::Phase;
use super::timeouts;
use super::transport::Side;
use coreloop_loop::Time;
use std::io;
use std::time::Duration;

/// How long `close_when_quiet` waits for a first request from a peer that has sent nothing.
const FIRST_INPUT: Duration = Duration::from_secs(1);
/// How long input that arrived before a reset waits for a service that has paused its connection.
/// A pause or a series of `request_on_data` may last for ever, and must not keep a dead connection.
const BROKEN_PAUSE: Duration = Duration::from_secs(1);
/// How long a closed connection waits for a silent peer to close too, and for one that is sending.
const LINGER: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(30));

pub(super) fn when_quiet(conn: &mut Connection, now: Time) {
    if !conn.life.is_ending() {
        let first_input_by = conn.idle.last().min(now) + FIRST_INPUT;
        let has_received = conn.has(Flags::HAS_RECEIVED);
        conn.life.finish((!has_received).then_some(first_input_by));
        conn.transport.assume_ready();
    }
}

/// Ends the connection now, because the worker stops. It is reset if output is lost, or if it
/// is linked, since its stream would otherwise look whole.
pub(crate) fn abandon(conn: &mut Connection, cx: &mut ConnContext) {
    if conn.owes_output() || conn.is_linked() && conn.is_open() {
        return failure::abort(conn, CloseReason::Shutdown, cx);
    }
    conn.close_for(CloseReason::Shutdown);
    if conn.life.is_closing() && !conn.is_opening() {
        let _ = close_tls(conn); // Nothing more can be done about a failure.
    }
    conn.life.end();
}

fn close_tls(conn: &mut Connection) -> io::Result<bool> {
    let extras = conn.extras.as_mut();
    extras.map_or(Ok(true), |extras| {
        extras.filters.close_tls(&mut conn.transport)
    })
}

/// Takes the steps toward the end that the turn's reading and writing have made possible.
#[inline]
pub(crate) fn advance(conn: &mut Connection, cx: &mut ConnContext, now: Time) {
    // A connection that is being read finds its error there, behind its input.
    let is_unnoticed = !conn.is_reading() && !conn.is_opening() && !conn.life.is_broken();
    if is_unnoticed && let Some(error) = conn.transport.take_error() {
        failure::socket_failed(conn, error, cx);
    } else if conn.transport.has_peer_closed() && is_waiting_in_vain(conn) {
        failure::socket_failed(conn, io::ErrorKind::BrokenPipe.into(), cx);
    }
    if conn.is_paused(Pause::PENDING) {
        deferring::review(conn, cx, now);
    }
    if let Some(extras) = &mut conn.extras {
        extras.filters.renew_rates(now);
        conn.follow_read_rate();
    }
    if conn.life.is_broken() {
        advance_broken(conn, cx, now);
    } else if conn.life.is_ending() || conn.transport.output() != Side::Open {
        advance_closing(conn, cx, now);
    }
    timeouts::run_clocks(conn, now);
    backlog::recount(conn, cx);
}

/// For a connection whose peer has closed: whether all its input has been delivered, and it only
/// waits for the service to answer.
fn is_waiting_in_vain(conn: &Connection) -> bool {
    let awaits_service = conn.pending() > 0 || conn.is_paused(Pause::BY_SERVICE);
    let can_answer = conn.transport.output() == Side::Open && !conn.is_opening();
    awaits_service && can_answer && !conn.is_reading() && !has_undelivered_input(conn)
}

fn has_undelivered_input(conn: &Connection) -> bool {
    !conn.reader.is_empty() || conn.transport.peek(&mut [0]).is_ok_and(|n| n > 0)
}

/// Closes a broken connection once it has no more input for the service.
fn advance_broken(conn: &mut Connection, cx: &mut ConnContext, now: Time) {
    let has_more = match conn.transport.input() {
        Side::Ended => conn.reader.has_fresh_input() || conn.has(Flags::WANTS_ON_DATA),
        _ if conn.has_input() || conn.can_advance_handshake() => true,
        _ if conn.is_reading() => false,
        // After a clean close, the end of the input is still to be delivered.
        _ => has_undelivered_input(conn) || conn.transport.has_peer_closed(),
    };
    if !has_more {
        conn.life.end();
        failure::drop_buffers(conn, cx);
    } else if conn.is_paused(Pause::BY_SERVICE | Pause::PENDING | Pause::REPLIES)
        || conn.has(Flags::WANTS_ON_DATA)
    {
        conn.life
            .wait_until(conn.life.deadline().min(now + BROKEN_PAUSE));
    }
}

fn advance_closing(conn: &mut Connection, cx: &mut ConnContext, now: Time) {
    let (input, output) = (conn.transport.input(), conn.transport.output());
    let has_input_for_task = || conn.is_paused(Pause::TASK) && !conn.reader.is_empty();
    if input == Side::Ended && output != Side::Open && !has_input_for_task() || is_finished(conn) {
        conn.close(cx);
    }
    if conn.life.is_closing() && conn.is_opening() && conn.queued() == 0 {
        conn.life.end(); // There is no output to finish the handshake for.
        return failure::drop_buffers(conn, cx);
    }
    if conn.life.is_closed() || conn.owes_output() || conn.is_opening() {
        return;
    }
    if conn.life.is_closing() || output == Side::Ending {
        match close_tls(conn) {
            Ok(true) => conn.transport.end_output(),
            Ok(false) => return,
            // All of the service's output has been sent, so a close keeps its reason.
            Err(_) if conn.life.is_closing() => return conn.life.end(),
            Err(error) => return failure::socket_failed(conn, error, cx),
        }
    }
    if !conn.is_open() && input != Side::Open {
        return conn.life.end(); // Nothing more can arrive, so closing cannot cause a reset.
    }
    if conn.life.is_closing() {
        conn.life.linger(now + LINGER.1);
        conn.idle.replace_timeout(Some(LINGER.0));
    }
    conn.transport.send_end();
}

/// Whether the quiet moment that `close_when_quiet` waits for has come.
fn is_finished(conn: &Connection) -> bool {
    let Phase::Finishing { first_input_by } = *conn.life.phase() else {
        return false;
    };
    (first_input_by.is_none() || conn.has(Flags::HAS_RECEIVED))
        && conn.reads_for_service()
        && conn.reader.is_empty()
        && !(conn.has_input() || conn.owes_output() || conn.relays())
}

/// Calls off a `close_when_quiet`.
#[cfg(feature = "http")]
pub(crate) fn stay_open(conn: &mut Connection) {
    conn.life.stop_finishing();
}
