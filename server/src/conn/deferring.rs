//! Deferred replies: keeping their places, filling those, and pausing input while too much is expected.

use super::backlog;
use super::close_reason::CloseReason;
use super::connection::Connection;
use super::context::ConnContext;
use super::flags::Pause;
use super::memory::MemoryUse;
use super::output::{Chunk, Output, Ticket};
use super::reply::{Answer, Reply, ReplyRoute};
use super::reply_buffer::ReplyBuffer;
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

/// Keeps the next place in the output for the replies to forwarded requests. A connection that takes
/// no more output only counts them, so that it can still wait for them.
pub(crate) fn keep_place(conn: &mut Connection, cx: &mut ConnContext) -> Option<Ticket> {
    if !conn.is_open() {
        return None;
    }
    if !conn.writer.has_buffer() {
        conn.acquire_output(cx);
    }
    let place = conn.writer.keep_place(conn.takes_output());
    if conn.pending() >= conn.limits(cx).max_pending {
        conn.pause(Pause::PENDING);
    }
    if conn.writer.has(Output::needs_check) {
        send::check_output(conn, cx);
    }
    place
}

/// Whether further replies can share a place, since nothing has been written behind it.
#[inline]
pub(crate) fn is_last(conn: &Connection, place: Option<Ticket>) -> bool {
    place.is_none_or(|place| conn.writer.has(|queue| queue.ends_with(place)))
}

/// Puts replies in a place from [`keep_place`]. Unless they are whole, the connection closes behind them.
#[inline]
pub(crate) fn fill_place(
    conn: &mut Connection,
    place: Ticket,
    (replies, is_whole): (&ReplyBuffer, bool),
    cx: &mut ConnContext,
    now: Time,
) {
    let needs_check = match (place, replies.parts()) {
        (Ticket::Place(number), parts) if !conn.life.is_broken() => match parts {
            (copied, []) if is_last(conn, Some(place)) => {
                conn.writer.fill_place(copied.len(), |queue| {
                    queue.cancel_last(place);
                    queue.push(copied);
                })
            }
            _ => {
                let chunks = chunks_of(replies, &mut cx.memory);
                let len = chunks.iter().map(Chunk::len).sum();
                (conn.writer).fill_place(len, |queue| _ = queue.fill_with(number, chunks, is_whole))
            }
        },
        _ => (conn.writer).fill_place(0, |queue| queue.cancel_last(Ticket::AtTheEnd)),
    };
    if !is_whole {
        conn.close_for(CloseReason::ReplyDropped);
    }
    if conn.is_paused(Pause::PENDING | Pause::REPLIES) {
        review(conn, cx, now);
    }
    if needs_check {
        send::check_output(conn, cx);
    }
}

fn chunks_of(replies: &ReplyBuffer, memory: &mut MemoryUse) -> Box<[Chunk]> {
    let (copied, shared) = replies.parts();
    let own = |bytes: &[u8]| (!bytes.is_empty()).then(|| Chunk::own(Bytes::copy_from_slice(bytes)));
    let (mut chunks, mut start) = (Vec::with_capacity(2 * shared.len() + 1), 0);
    for (offset, bytes) in shared {
        chunks.extend(own(&copied[start..*offset]));
        chunks.push(Chunk::shared(bytes, memory));
        start = *offset;
    }
    chunks.extend(own(&copied[start..]));
    chunks.into()
}

/// Pauses a connection until no reply is pending. False if none is.
pub(crate) fn pause_until_answered(conn: &mut Connection) -> bool {
    if conn.pending() > 0 {
        conn.pause(Pause::REPLIES);
    }
    conn.pending() > 0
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
    if pending == 0 && conn.is_paused(Pause::REPLIES) {
        conn.resume(Pause::REPLIES);
    }
}
