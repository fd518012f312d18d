//! A connection's output: queueing it, and passing it to the kernel.

use super::close_reason::CloseReason;
use super::connection::Connection;
use super::context::ConnContext;
use super::failure;
use super::flags::Pause;
use super::output::{Output, Ticket};
use super::pipe::Pipe;
use super::writer::Written;
use bytes::Bytes;
use coreloop_loop::Time;
use std::io::{self};

/// Lets `write` add to the output, if that still takes any.
#[inline(always)]
pub(super) fn write(conn: &mut Connection, cx: &mut ConnContext, write: impl FnOnce(&mut Output)) {
    if !conn.takes_output() {
        return;
    }
    if !conn.writer.has_buffer() {
        conn.acquire_output(cx);
    }
    match conn.writer.write(write) {
        Written::BelowMark => {}
        Written::AboveMark => conn.check_congestion(),
        Written::Refused => failure::abort(conn, CloseReason::SlowConsumer, cx),
    }
}

/// Takes back what was written since this many bytes were queued.
pub(crate) fn take_back(conn: &mut Connection, queued: usize) {
    if let Some(queue) = conn.writer.queue() {
        queue.truncate(queued);
    }
}

/// Counts a deferred reply, and keeps a place for it if it is to be `in_order`. On a broken
/// connection the reply is only counted, so that `max_pending` holds for the rest of the input.
pub(super) fn defer(conn: &mut Connection, in_order: bool, cx: &mut ConnContext) -> Option<Ticket> {
    let is_broken = conn.life.is_broken();
    if !conn.takes_output() && !is_broken {
        return None;
    }
    conn.acquire_output(cx);
    let ticket = conn.writer.queue()?.reserve(in_order && !is_broken);
    if conn.pending() >= conn.limits(cx).max_pending {
        conn.pause(Pause::PENDING);
    }
    Some(ticket)
}

/// Takes a deferred reply, or the news that it was dropped. The peer has asked for it, so
/// however much is queued, the peer does not count as a slow consumer.
pub(crate) fn fill_reply(
    conn: &mut Connection,
    ticket: Ticket,
    reply: Option<Bytes>,
    cx: &ConnContext,
) {
    let (ticket, reply) = match conn.life.is_broken() {
        true => (Ticket::AtTheEnd, reply.map(|_| Bytes::new())),
        false => (ticket, reply),
    };
    let is_dropped = reply.is_none();
    if !conn.writer.fill(ticket, reply) {
        return;
    }
    if is_dropped {
        conn.close_for(CloseReason::ReplyDropped);
    }
    conn.check_congestion();
    if conn.is_paused(Pause::PENDING) && conn.pending() < conn.limits(cx).max_pending {
        conn.resume(Pause::PENDING);
    }
}

/// Sends once. Afterwards the output no longer refers to `read_buffer`.
#[inline(always)]
pub(crate) fn flush(conn: &mut Connection, read_buffer: &[u8], cx: &mut ConnContext, now: Time) {
    let sent = match (conn.is_transparent(), conn.writer.queue()) {
        (true, Some(queue)) if queue.can_send() => match conn.transport.is_writable() {
            true => queue.send(read_buffer, &mut conn.transport),
            false => Ok(0),
        },
        (true, _) => return,
        (false, _) => send_filtered(conn, read_buffer, now),
    };
    match sent {
        Ok(sent @ 1..) if conn.writer.has(Output::is_empty) && conn.transport.is_writable() => {
            cx.sent += sent as u64;
            conn.writer.end_stall();
            conn.idle.touch(now);
        }
        Ok(sent) => keep_unsent(conn, sent, read_buffer, cx, now),
        Err(error) => failure::socket_failed(conn, error, cx),
    }
}

#[inline(never)]
fn send_filtered(conn: &mut Connection, read_buffer: &[u8], now: Time) -> io::Result<usize> {
    let (has_output, is_broken) = (conn.has_sendable_output(), conn.life.is_broken());
    let Some(extras) = conn.extras.as_mut().filter(|_| !is_broken) else {
        return Ok(0);
    };
    let output = conn.writer.queue().filter(|_| has_output);
    (extras.filters).send(output, read_buffer, &mut conn.transport, now)
}

#[inline(never)]
fn keep_unsent(
    conn: &mut Connection,
    sent: usize,
    read_buffer: &[u8],
    cx: &mut ConnContext,
    now: Time,
) {
    if let Some(queue) = conn.writer.queue() {
        queue.copy_borrowed(read_buffer);
    }
    if sent > 0 {
        cx.sent += sent as u64;
        conn.writer.end_stall();
        conn.idle.touch(now);
    }
    if conn.has_output_to_send() {
        conn.acquire_output(cx);
        conn.writer.stall(now);
    }
}

/// Whether output can go from a pipe straight to the socket.
pub(super) fn can_splice(conn: &Connection) -> bool {
    conn.takes_output()
        && conn.is_transparent()
        && !conn.owes_output()
        && conn.transport.is_writable()
}

/// Sends the `len` bytes in the pipe, and queues what the socket has no room for.
pub(super) fn splice(
    conn: &mut Connection,
    pipe: &mut Pipe,
    len: usize,
    cx: &mut ConnContext,
    now: Time,
) {
    conn.idle.touch(now);
    match pipe.empty_into(&mut conn.transport) {
        Ok(rest) => {
            cx.sent += (len - rest.len()) as u64;
            if !rest.is_empty() {
                write(conn, cx, |output| output.push_shared(&rest));
            }
        }
        Err(error) => failure::socket_failed(conn, error, cx),
    }
}

/// Bytes of output that the peer has not acknowledged, whether or not they have been sent.
pub(super) fn undelivered(conn: &Connection) -> usize {
    match conn.life.is_broken() || conn.life.is_closed() {
        true => 0,
        false => conn.queued() + conn.transport.socket().unacknowledged(),
    }
}

/// Judges the output that the turn's last flush has left. True if congestion has just ended.
#[inline]
pub(crate) fn review_congestion(conn: &mut Connection, cx: &ConnContext) -> bool {
    let own = conn.extra(|extras| extras.max_write_buffer);
    let has_ended = (conn.writer).review(own.unwrap_or(conn.limits(cx).max_write_buffer));
    if has_ended {
        conn.resume(Pause::CONGESTED);
    }
    has_ended
}

/// True if the socket must be watched for something else.
#[inline]
pub(crate) fn review_interest(conn: &mut Connection) -> bool {
    let has_output = conn.is_opening() || conn.has_output_to_send();
    conn.transport.review_interest(has_output)
}
