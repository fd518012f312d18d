//! A connection's input: reading it, and keeping what the service leaves.

use super::backlog;
use super::close_reason::CloseReason;
use super::connection::Connection;
use super::context::ConnContext;
use super::failure;
use super::flags::Flags;
use super::life_cycle::Phase;
use super::link::Link;
use super::pipe::Pipe;
use super::timeouts;
use super::tls_filter::Received;
use super::transport::Side;
use super::unread::{Growth, Progress, Remainder, SharedUnread, Unread};
use crate::net::tls::HEADROOM;
use coreloop_loop::Time;
use std::io::{self, ErrorKind};

/// The most that one read adds to a large frame.
const LARGE_READ: usize = 512 << 10;

/// The part of the read buffer with which a read brings at most `most` bytes from the socket.
#[inline]
pub(crate) fn limit<'a>(conn: &Connection, buffer: &'a mut [u8], most: usize) -> &'a mut [u8] {
    let headroom = conn.tls().map_or(0, |_| HEADROOM);
    let len = most.saturating_add(headroom).min(buffer.len());
    &mut buffer[..len]
}

/// Reads once. Returns how many bytes at the start of `buffer` are for the service, which is
/// none if they were discarded or had to queue behind unread input.
#[inline(always)]
pub(crate) fn read(
    conn: &mut Connection,
    buffer: &mut [u8],
    cx: &mut ConnContext,
    now: Time,
) -> usize {
    if conn.reader.has_buffer() && read_large_frame(conn, cx, now) {
        return 0;
    }
    let received = match conn.is_transparent() {
        true => conn.transport.receive(buffer).map(Received::unfiltered),
        false => read_filtered(conn, buffer, cx, now),
    };
    match received {
        Ok(Received::Bytes { plain, .. }) if plain > 0 && conn.is_open() => {
            note_received(conn, plain, cx, now);
            if conn.reader.is_empty() && !conn.is_opening() {
                return plain;
            }
            let growth = growth(conn, cx);
            conn.reader
                .append(&buffer[..plain], growth, &mut cx.input_pool, now);
        }
        Ok(Received::Nothing) => {}
        other => handle_other(conn, other, cx, now),
    }
    0
}

pub(super) fn growth(conn: &Connection, cx: &ConnContext) -> Growth {
    Growth {
        max_frame: conn.limits(cx).max_frame,
        largest_copy: (cx.memory.is_tight()).then_some(cx.memory.allowance().largest_copy),
    }
}

#[inline(always)]
fn note_received(conn: &mut Connection, len: usize, cx: &mut ConnContext, now: Time) {
    conn.flags |= Flags::HAS_RECEIVED;
    cx.received += len as u64;
    timeouts::note_input(conn, now);
}

/// Reads the rest of a large frame straight into the connection's own buffer, which saves a copy.
/// False if there is no such frame, or the bytes cannot be taken as they come.
#[inline(never)]
fn read_large_frame(conn: &mut Connection, cx: &mut ConnContext, now: Time) -> bool {
    let growth = growth(conn, cx);
    let is_plain = conn.is_transparent() && conn.is_open() && conn.transport.can_append();
    let buffer = (is_plain && !cx.memory.is_tight())
        .then(|| conn.reader.large_frame(growth, &mut cx.frame_pool));
    let Some(Some(buffer)) = buffer else {
        return false;
    };
    match conn.transport.append(buffer, LARGE_READ) {
        Ok(Some(len @ 1..)) => {
            note_received(conn, len, cx, now);
            conn.reader.note_added(len, now);
        }
        other => {
            backlog::recount(conn, cx);
            handle_other(conn, other.map(Received::unfiltered), cx, now);
        }
    }
    true
}

#[inline(never)]
fn read_filtered(
    conn: &mut Connection,
    buffer: &mut [u8],
    cx: &mut ConnContext,
    now: Time,
) -> io::Result<Received> {
    let (is_open, is_lingering) = (conn.is_open(), conn.life.is_lingering());
    let Some(extras) = conn.extras.as_mut().filter(|_| !is_lingering) else {
        return conn.transport.receive(buffer).map(Received::unfiltered);
    };
    let received = (extras.filters).receive(buffer, &mut conn.transport, is_open, now);
    match (&received, &mut extras.record_clock) {
        (&Ok(Received::Bytes { raw, plain: 0 }), Some(clock)) => clock.credit(raw, now),
        (Ok(Received::Bytes { .. }), clock) => *clock = None,
        _ => {}
    }
    backlog::recount_tls(conn, cx);
    conn.follow_read_rate();
    received
}

/// For a read that gave nothing to deliver.
#[inline(never)]
fn handle_other(
    conn: &mut Connection,
    received: io::Result<Received>,
    cx: &mut ConnContext,
    now: Time,
) {
    match (received, conn.life.phase()) {
        (Ok(Received::Nothing), _) => {}
        (Ok(Received::Bytes { .. }), &Phase::Lingering { until, .. }) => {
            conn.idle.touch(now.min(until));
        }
        (Ok(Received::Bytes { .. }), _) => timeouts::note_input(conn, now),
        // Once a write has consumed the socket's error, a reset reads like a clean end. Only
        // EPIPE, or `close_notify`, shows that the peer had ended its output before.
        (Ok(Received::End), Phase::Broken { error, .. })
            if (conn.tls()).map_or(error.kind() != ErrorKind::BrokenPipe, |session| {
                !session.peer_has_closed()
            }) =>
        {
            conn.transport.set_input(Side::Ended);
        }
        (Ok(Received::End), _) => conn.transport.set_input(Side::Ending),
        (Ok(Received::TlsError(error)), _) => failure::tls_failed(conn, error, cx),
        (Err(error), _) => failure::read_failed(conn, error, cx),
    }
}

/// Keeps what the service has left of `bytes`, which came straight from the socket.
#[inline(always)]
pub(crate) fn keep_rest(
    conn: &mut Connection,
    bytes: &[u8],
    progress: Progress,
    cx: &mut ConnContext,
) {
    if progress.taken < bytes.len() && conn.is_open() {
        let spares = (!cx.memory.is_tight()).then_some(&mut cx.frame_pool);
        conn.reader
            .keep_rest(bytes, progress, (&mut cx.input_pool, spares));
    }
}

pub(crate) fn take_unread(conn: &mut Connection) -> Unread {
    conn.reader.take()
}

/// Lets the running callback keep parts of a large input without a copy.
pub(crate) fn share_unread(unread: Unread, cx: &mut ConnContext) -> SharedUnread {
    let pool = (&mut cx.frame_pool, cx.input_pool.limit());
    unread.share(&mut cx.shared_input, pool)
}

pub(crate) fn put_back_unread(conn: &mut Connection, remainder: Remainder) {
    if conn.is_open() {
        conn.reader.put_back(remainder);
    }
}

/// Has `bytes`, which the service took, offered again ahead of the input that is waiting.
#[cfg(feature = "http")]
pub(crate) fn put_before_unread(conn: &mut Connection, bytes: &[u8], cx: &mut ConnContext) {
    if !bytes.is_empty() {
        let all = [bytes, take_unread(conn).bytes()].concat();
        keep_rest(conn, &all, Progress::default(), cx);
    }
}

/// True once, when the service should hear that input has ended. If TLS has ended without
/// `close_notify`, anybody may have cut the input short, and the connection closes instead.
#[inline(always)]
pub(crate) fn take_end(conn: &mut Connection) -> bool {
    if !conn.has_end_to_report() {
        return false;
    }
    conn.transport.set_input(Side::Ended);
    if conn.is_truncated() {
        conn.close_for(CloseReason::Truncated);
    }
    conn.is_open()
}

/// Whether the service has heard that the input has ended.
pub(crate) fn has_ended(conn: &Connection) -> bool {
    conn.transport.input() == Side::Ended
}

/// Whether the peer seems to have ended its input, which may lie behind bytes that have not been read.
#[cfg(feature = "http")]
pub(crate) fn may_have_ended(conn: &Connection) -> bool {
    conn.transport.may_have_ended()
}

/// Notes that `on_eof` has left input untaken.
pub(crate) fn note_truncation(conn: &mut Connection) {
    if conn.life.is_closing() {
        conn.close_for(CloseReason::Truncated);
    }
}

/// Whether input can go from the socket into a pipe.
#[inline(always)]
pub(crate) fn can_splice(conn: &Connection) -> bool {
    conn.link().is_some_and(Link::splices)
        && conn.can_receive()
        && conn.delivers()
        && conn.is_transparent()
        && conn.reader.is_empty()
}

/// Returns how many bytes went into the pipe.
pub(super) fn splice(
    conn: &mut Connection,
    pipe: &mut Pipe,
    cx: &mut ConnContext,
    now: Time,
) -> usize {
    let len = pipe.fill(&mut conn.transport).unwrap_or_else(|error| {
        failure::read_failed(conn, error, cx);
        0
    });
    if len > 0 {
        timeouts::note_input(conn, now);
        cx.received += len as u64;
    }
    len
}
