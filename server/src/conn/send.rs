//! A connection's output: queueing it, and passing it to the kernel.

use super::backlog;
use super::close_reason::CloseReason;
use super::connection::Connection;
use super::context::ConnContext;
use super::failure;
use super::flags::{Flags, FollowUp, Pause};
use super::output::{Chunk, Output, WORTH_SHARING};
use super::pipe::Pipe;
use super::writer::Written;
use bytes::Bytes;
use coreloop_loop::Time;
use std::io;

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
        Written::Queued => {}
        Written::NeedsCheck => check_output(conn, cx),
        Written::Refused => failure::abort(conn, CloseReason::SlowConsumer, cx),
    }
}

/// Queues bytes that other connections may get too.
#[inline]
pub(super) fn write_shared(conn: &mut Connection, bytes: &Bytes, cx: &mut ConnContext) {
    // A copy that has to wait costs more memory than a segment, unless it is very small.
    let may_wait = || conn.writer.is_stalled() || cx.memory.is_tight();
    if bytes.len() >= WORTH_SHARING || bytes.len() >= WORTH_SHARING / 8 && may_wait() {
        let chunk = Chunk::shared(bytes, &mut cx.memory);
        write(conn, cx, |output| output.push_chunk(chunk));
    } else if !bytes.is_empty() {
        write(conn, cx, |output| output.push(bytes));
    }
}

/// Queues messages from a topic, whose subscription decides how far the peer may fall behind.
#[inline(always)]
pub(crate) fn write_published(conn: &mut Connection, bytes: &Bytes, cx: &mut ConnContext) {
    write_shared(conn, bytes, cx);
    conn.writer.exempt(bytes.len());
}

pub(super) fn write_bytes(conn: &mut Connection, bytes: Bytes, cx: &mut ConnContext) {
    if !bytes.is_empty() {
        let chunk = Chunk::of(bytes, &mut cx.memory);
        write(conn, cx, |output| output.push_chunk(chunk));
    }
}

/// For output that has grown: counts it, notes congestion, and has what lies above the high-water
/// mark offered to the kernel when the running callback returns.
#[inline(never)]
pub(super) fn check_output(conn: &mut Connection, cx: &mut ConnContext) {
    backlog::recount_output(conn, cx);
    if cx.memory.is_tight() {
        conn.acquire_output(cx); // The allowance may have fallen.
        if backlog::size(conn) > cx.memory.allowance().per_connection {
            conn.flags |= Flags::HEAVY;
            if conn.is_congested() && conn.is_blocked() {
                cx.memory.note_overfill();
            }
        }
    }
    conn.check_congestion();
    if conn.is_congested() && conn.can_send() {
        request_flush(conn, cx);
    }
}

/// Has the output sent when the running callback returns.
pub(super) fn request_flush(conn: &mut Connection, cx: &mut ConnContext) {
    if !conn.set(Flags::WANTS_FLUSH, true) {
        cx.to_flush.push(conn.id().index());
        cx.follow_up |= FollowUp::FLUSH;
    }
}

/// Takes back what was written since this many bytes were queued.
pub(crate) fn take_back(conn: &mut Connection, queued: usize) {
    if let Some(queue) = conn.writer.queue() {
        queue.truncate(queued);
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
            note_sent(conn, sent, cx, now);
            conn.writer.end_stall();
        }
        Ok(sent) => keep_unsent(conn, sent, read_buffer, cx, now),
        Err(error) => failure::socket_failed(conn, error, cx),
    }
}

#[inline(always)]
fn note_sent(conn: &mut Connection, len: usize, cx: &mut ConnContext, now: Time) {
    cx.sent += len as u64;
    conn.idle.touch(now);
    if let Some(extras) = &mut conn.extras {
        extras.sent += len as u64;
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
        note_sent(conn, sent, cx, now);
        conn.writer.note_progress();
    }
    if conn.has_output_to_send() {
        conn.acquire_output(cx);
        conn.writer.stall(now);
        conn.check_congestion();
        backlog::recount_output(conn, cx);
    }
}

/// Whether output can go straight to the socket, without being queued.
pub(super) fn can_bypass_queue(conn: &Connection) -> bool {
    conn.takes_output()
        && conn.is_transparent()
        && !conn.transport.socket().is_relayed()
        && !conn.owes_output()
        && conn.transport.is_writable()
}

/// Sends up to `most` bytes without a copy, if the queue can be bypassed. Returns how many the kernel has taken.
#[cfg(feature = "http")]
pub(crate) fn send_now(
    conn: &mut Connection,
    parts: &[io::IoSlice],
    most: usize,
    cx: &mut ConnContext,
    now: Time,
) -> usize {
    use super::transmit::{Transmit, first_bytes};
    if !can_bypass_queue(conn) {
        return 0;
    }
    let sent = conn
        .transport
        .send(&first_bytes(parts, most), false)
        .unwrap_or_else(|error| {
            failure::socket_failed(conn, error, cx);
            0
        });
    if sent > 0 {
        note_sent(conn, sent, cx, now);
    }
    sent
}

/// Sends the `len` bytes in the pipe, and queues what the socket has no room for.
pub(super) fn splice(
    conn: &mut Connection,
    pipe: &mut Pipe,
    len: usize,
    cx: &mut ConnContext,
    now: Time,
) {
    match pipe.empty_into(&mut conn.transport) {
        Ok(rest) => {
            note_sent(conn, len - rest.len(), cx, now);
            write_bytes(conn, rest, cx);
        }
        Err(error) => failure::socket_failed(conn, error, cx),
    }
}

/// Bytes of output that the peer has not acknowledged, whether or not they have been sent.
pub(crate) fn undelivered(conn: &Connection) -> usize {
    match conn.life.is_broken() || conn.life.is_closed() {
        true => 0,
        false => conn.queued() + conn.unacknowledged(),
    }
}

/// Judges the output that the turn's last flush has left. True if congestion has just ended.
#[inline]
pub(crate) fn review_congestion(conn: &mut Connection, cx: &ConnContext) -> bool {
    let has_ended = conn.writer.review(conn.max_write_buffer(cx));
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
