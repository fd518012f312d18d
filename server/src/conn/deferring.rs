//! Deferred replies: keeping their places, filling those, and pausing input while too much is expected.

use super::backlog;
use super::close_reason::CloseReason;
use super::connection::Connection;
use super::context::ConnContext;
use super::flags::Pause;
use super::output::{Chunk, Ticket};
use super::reply::{Answer, Reply, ReplyRoute};
use super::send;
use bytes::Bytes;
use coreloop_loop::Time;

/// Counts a deferred reply, and keeps a place for it if it is to be `in_order`. On a broken
/// connection the reply is only counted, so that `max_pending` holds for the rest of the input.
pub(super) fn defer(
    conn: &mut Connection,
    in_order: bool,
    size: Option<usize>,
    cx: &mut ConnContext,
    now: Time,
) -> Reply {
    let (id, is_broken) = (conn.id(), conn.life.is_broken());
    if !conn.takes_output() && !is_broken {
        return Reply::new(id, None);
    }
    conn.acquire_output(cx);
    let new_route = || ReplyRoute::new(id.worker(), &cx.reply_path, cx.memory.account());
    let place = conn
        .writer
        .defer(in_order && !is_broken, size, (id.worker(), new_route));
    if is_broken {
        conn.writer.cancel_replies();
    }
    review(conn, cx, now);
    Reply::new(id, place.map(|(route, ticket)| (route, ticket, size)))
}

/// Takes a deferred reply, or the news that it was dropped. The peer has asked for it, so
/// however much is queued, the peer does not count as a slow consumer.
pub(crate) fn fill(conn: &mut Connection, answer: Answer, cx: &mut ConnContext, now: Time) {
    let (ticket, stated, reply) = answer.into_parts();
    if let (None, Some(reply)) = (stated, &reply) {
        cx.recent_reply.note(reply.len());
    }
    let (ticket, reply) = match conn.life.is_broken() {
        true => (Ticket::AtTheEnd, reply.map(|_| Bytes::new())),
        false => (ticket, reply),
    };
    let is_dropped = reply.is_none();
    let reply = reply.map(|bytes| Chunk::of(bytes, &mut cx.memory));
    if !conn.writer.fill(ticket, stated, reply) {
        return;
    }
    if is_dropped {
        conn.close_for(CloseReason::ReplyDropped);
    }
    review(conn, cx, now);
    send::check_output(conn, cx);
}

/// Pauses a connection while its pending replies are too many or likely to be too large, and
/// resumes it afterwards. A connection can always have one.
#[inline]
pub(crate) fn review(conn: &mut Connection, cx: &mut ConnContext, now: Time) {
    let (pending, window) = (conn.pending(), conn.max_write_buffer(cx) / 2);
    let expected = conn.writer.expect_replies(cx.recent_reply, window, now);
    backlog::recount_output(conn, cx);
    let allowance = cx.memory.allowance();
    let worker_is_full =
        conn.writer.counted().expected > 0 && cx.memory.total().expected >= allowance.replies;
    let is_large = expected >= window
        || expected + conn.holding().bytes >= allowance.per_connection
        || worker_is_full;
    if pending >= conn.limits(cx).max_pending || pending > 0 && is_large {
        conn.pause(Pause::PENDING);
    } else if conn.is_paused(Pause::PENDING) {
        conn.resume(Pause::PENDING);
    }
}
