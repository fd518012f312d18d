//! Waiting for the peer: for its head, for a sign of life, and for its Close frame.
//!
//! A timer for each WebSocket would take more memory than all its other state. So input only notes
//! the time, and a group of neighbouring slots shares one timer.

use super::context::WebSocket;
use super::frame::Opcode;
use super::handler::Handler;
use super::options::Options;
use super::rejection::Rejection;
use super::state::{Phase, State};
use super::{head, send};
use crate::conn::{self, Stream};
use crate::service::{Conn, Worker};
use coreloop_loop::Time;
use http::StatusCode;
use std::time::Duration;

/// How long the peer has to answer a Close frame.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How often that time begins again because this side is not reading, as in a pause.
const MAX_CLOSE_EXTENSIONS: u8 = 30;
/// The time that the peer is given for each byte that it must read before it can answer.
const TIME_PER_BYTE: Duration = Duration::from_millis(1);
/// The same for the output that the TLS relay of an earlier process holds, whose amount is not known here.
const TIME_IN_RELAY: Duration = Duration::from_secs(300);

/// Acts on a deadline that has passed, and makes sure that the connection is looked at again.
pub(super) fn watch<H: Handler>(
    service: &mut WebSocket<H>,
    conn: &mut Conn<WebSocket<H>>,
    state: &mut State,
) {
    let (slot, now) = (conn.id().index(), conn.now());
    let next = check(conn, state, &service.options, now);
    set_timer(service, &mut conn.worker(), slot, next);
}

/// For a connection that has just sent the first Close frame.
pub(super) fn await_close<H: Handler>(conn: &mut Conn<WebSocket<H>>, state: &mut State) {
    let now = conn.now();
    state.wait_from(time_of_arrival(conn, now), false);
    // A socket cannot reach its service's timers, so it has one of its own for this short time.
    conn.after(CLOSE_TIMEOUT, |service, conn, session| {
        watch(service, conn, &mut session.state);
        Ok(())
    });
}

fn set_timer<H: Handler>(
    service: &mut WebSocket<H>,
    worker: &mut Worker<WebSocket<H>>,
    slot: usize,
    at: Time,
) {
    let set = || {
        worker.after(at, move |service, worker| {
            check_group(service, worker, slot)
        })
    };
    if let Some(later) = service.timers.bring_forward(slot, at, set) {
        worker.cancel(later);
    }
}

fn check_group<H: Handler>(
    service: &mut WebSocket<H>,
    worker: &mut Worker<WebSocket<H>>,
    slot: usize,
) {
    let (now, mut next) = (worker.now(), Time::NEVER);
    for slot in service.timers.fired(slot) {
        let Some(id) = worker.connection_in(slot) else {
            continue;
        };
        let checked = worker.with(id, |conn, session| {
            check(conn, &mut session.state, &service.options, now)
        });
        next = next.min(checked.unwrap_or(Time::NEVER));
    }
    set_timer(service, worker, slot, next);
}

/// Returns when the connection is to be checked next.
fn check(stream: &mut Stream, state: &mut State, options: &Options, now: Time) -> Time {
    if stream.conn().is_open() && deadline(stream, state, options) <= now {
        expire(stream, state, now);
    }
    match stream.conn().is_open() {
        // A pong brings the deadline forward, but to no earlier than one interval from now.
        true => deadline(stream, state, options).min(now + options.ping_interval),
        false => Time::NEVER,
    }
}

fn deadline(stream: &mut Stream, state: &State, options: &Options) -> Time {
    let timeout = match state.phase() {
        None if state.awaits_pong() => options.pong_timeout,
        None => options.ping_interval,
        Some(Phase::Closing { .. }) => CLOSE_TIMEOUT,
        Some(Phase::Handshake { .. } | Phase::HandedOver { .. }) => {
            let (table, index) = stream.slot();
            table[index].limits(table.cx()).handshake
        }
    };
    state.waits_since() + timeout
}

fn expire(stream: &mut Stream, state: &mut State, now: Time) {
    match state.phase() {
        None if !state.awaits_pong() => {
            let is_relayed = stream.conn().transport().socket().is_relayed();
            let unseen = if is_relayed {
                TIME_IN_RELAY
            } else {
                Duration::ZERO
            };
            state.wait_from(time_of_arrival(stream, now) + unseen, true);
            send::frame(stream, state.is_client(), Opcode::Ping, &[]);
        }
        Some(&Phase::Closing { extensions, .. }) if extensions == MAX_CLOSE_EXTENSIONS => {
            stream.close()
        }
        phase if is_held_up_here(stream, phase.is_none()) => {
            if let Some(Phase::Closing { extensions, .. }) = state.phase_mut() {
                *extensions += 1;
            }
            state.wait_from(now, state.awaits_pong());
        }
        None => stream.abort_with("the peer did not answer a ping within pong_timeout"),
        Some(Phase::Closing { .. }) => stream.close(),
        Some(Phase::Handshake { client: None, .. }) => {
            let reason = "the request took longer than timeouts.handshake";
            let rejection = Rejection::new(StatusCode::REQUEST_TIMEOUT, reason);
            stream.write(head::write_rejection(rejection));
            stream.close();
        }
        Some(_) => stream.fail("the server's response took longer than timeouts.handshake"),
    }
}

/// When a slow peer will have read the output so far.
fn time_of_arrival(stream: &Stream, now: Time) -> Time {
    let ahead = conn::send::undelivered(stream.conn());
    now + TIME_PER_BYTE * u32::try_from(ahead).unwrap_or(u32::MAX)
}

/// Whether this side may be why the peer's answer is missing: the connection is paused, or a rate
/// holds its output back. If `any_input_counts`, input that has yet to be read is an answer too.
fn is_held_up_here(stream: &Stream, any_input_counts: bool) -> bool {
    let conn = stream.conn();
    let has_input = || conn.has_input() || conn.transport().peek(&mut [0]).is_ok_and(|n| n > 0);
    !conn.reads_for_service()
        || stream.queued() > 0 && !stream.is_blocked()
        || any_input_counts && has_input()
}
