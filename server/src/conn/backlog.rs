//! How much a connection holds for its peer, and how fast that peer is working it off.

use super::connection::Connection;
use super::context::ConnContext;
use super::extras::Elsewhere;
use super::flags::Flags;
use super::memory::Holding;
use crate::net::tls::TlsSession;
use coreloop_loop::Time;
use std::time::Duration;

/// A count that grows as the peer takes the output, or sends the input, that a connection waits for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PeerProgress {
    Output(u64),
    Input(u64),
    /// The peer may have gone, since it has ended its input, and this many replies are deferred.
    Replies(usize),
}

/// The memory that a connection keeps alive, its part in shared messages included.
#[inline]
pub(crate) fn size(conn: &Connection) -> usize {
    conn.holding().bytes.max(conn.writer.in_memory()) + elsewhere(conn).bytes
}

#[inline]
pub(crate) fn elsewhere(conn: &Connection) -> Elsewhere {
    let is_kept = |_: &Elsewhere| !conn.life.is_closed();
    (conn.extra(|extras| Some(extras.elsewhere).filter(is_kept))).unwrap_or_default()
}

/// Says what a connection keeps alive outside of its own buffers.
pub(crate) fn note_elsewhere(conn: &mut Connection, elsewhere: Elsewhere, cx: &mut ConnContext) {
    if elsewhere.bytes > 0 || conn.extras.is_some() {
        conn.extras().elsewhere = elsewhere;
        cx.memory.note_size(conn.id().index(), size(conn));
        cx.memory.check();
        if elsewhere.bytes > cx.memory.allowance().per_connection {
            conn.flags |= Flags::HEAVY;
        }
    }
}

/// The bytes of input that wait for the service.
#[cfg(feature = "http")]
pub(crate) fn unread(conn: &Connection) -> usize {
    conn.reader.len()
}

/// What the connection's buffer of input took when it was last counted.
pub(crate) fn counted_input(conn: &Connection) -> usize {
    conn.reader.counted()
}

/// The bytes of input that wait for the service or for the rest of their TLS record, or that the service
/// has gathered while it waits for the rest.
pub(crate) fn unfinished(conn: &Connection) -> usize {
    conn.reader.len() + conn.tls().map_or(0, TlsSession::unfinished) + elsewhere(conn).unfinished
}

/// How many more bytes the unfinished frame is known to need.
pub(crate) fn lacking(conn: &Connection) -> usize {
    conn.reader.lacking()
}

/// Whether the connection has a part of a frame, and the service waits for the rest.
pub(crate) fn has_part_of_frame(conn: &Connection) -> bool {
    unfinished(conn) > 0 && !conn.reader.has_fresh_input()
}

/// Has the connection count its output from now on. False if earlier counts cannot be compared with the
/// next, since the connection has held nothing in between.
pub(crate) fn keep_counting(conn: &mut Connection) -> bool {
    conn.extras.get_or_insert_default();
    conn.set(Flags::SAMPLED, true)
}

/// `None` if the connection waits for the server and not for its peer. Call [`keep_counting`] first.
pub(crate) fn progress(conn: &Connection) -> Option<PeerProgress> {
    if conn.is_blocked() {
        let sent = conn.extras.as_ref()?.sent;
        Some(PeerProgress::Output(
            sent.wrapping_sub(conn.unacknowledged() as u64),
        ))
    } else if conn.is_reading() && !conn.owes_output() {
        let of_tls = conn.tls().map_or(0, TlsSession::received);
        Some(PeerProgress::Input(
            (conn.reader.received().wrapping_add(of_tls)).wrapping_add(elsewhere(conn).moved),
        ))
    } else {
        let may_have_gone = conn.pending() > 0 && conn.transport.may_have_ended();
        may_have_gone.then(|| PeerProgress::Replies(conn.pending()))
    }
}

/// How long the kernel has had output that the peer takes none of.
#[inline]
pub(crate) fn stalled_for(conn: &Connection, now: Time) -> Duration {
    conn.writer
        .stalled_since()
        .map_or(Duration::ZERO, |since| now - since)
}

/// How long, at least, the service has waited for the next byte of a frame.
pub(crate) fn silent_for(conn: &Connection, now: Time) -> Duration {
    // A service that gathers the frame itself leaves the reader empty, so the frame's clock doesn't run.
    let last_input = Some(conn.idle.last()).filter(|_| elsewhere(conn).unfinished > 0);
    let of_record = conn.extra(|extras| extras.record_clock.as_ref()?.running_since());
    let since =
        (of_record.or(conn.reader.waiting_since()).or(last_input)).filter(|_| !conn.can_receive());
    since.map_or(Duration::ZERO, |since| now - since)
}

/// The output that cannot leave now: the kernel has refused it, or it may wait behind a deferred reply.
#[inline]
pub(crate) fn held_up(conn: &Connection) -> usize {
    match conn.transport.is_writable() && !conn.writer.is_stalled() && conn.pending() == 0 {
        true => 0,
        false => conn.writer.in_memory(),
    }
}

/// Whether an earlier turn has left output.
#[inline]
pub(crate) fn has_left_over(conn: &Connection) -> bool {
    conn.writer.has_left_over()
}

/// Whether a subscriber is `limit` behind. One that has not stopped for `grace` may have that long to catch up.
pub(crate) fn is_too_far_behind(
    conn: &mut Connection,
    limit: usize,
    grace: Duration,
    now: Time,
) -> bool {
    let grace = if stalled_for(conn, now) < grace {
        grace
    } else {
        Duration::ZERO
    };
    conn.writer.lags_beyond(limit, grace, now)
}

/// Brings the worker's counts up to date for one connection, and takes back its empty buffers.
#[inline]
pub(crate) fn recount(conn: &mut Connection, cx: &mut ConnContext) {
    let before = conn.holding();
    if cx.memory.is_tight() {
        conn.reader.shrink();
        conn.writer.shrink();
    }
    conn.reader.recount(&mut cx.input_pool);
    match conn.writer.is_at_rest() {
        true => conn.writer.release(&mut cx.output_pool),
        false => conn.writer.count(),
    }
    if let Some(extras) = &mut conn.extras {
        extras.count_tls();
    }
    let after = conn.holding();
    if after != before {
        conn.flags -= Flags::STEADY;
        cx.memory.replace(before, after);
        cx.memory.note_size(conn.id().index(), size(conn));
        if after.bytes == 0 && elsewhere(conn).bytes == 0 {
            conn.flags -= Flags::SAMPLED;
        }
    }
}

/// Counts the output again. Unlike [`recount`], this can be done in the middle of a callback.
pub(super) fn recount_output(conn: &mut Connection, cx: &mut ConnContext) {
    let before = conn.writer.counted();
    conn.writer.count();
    conn.flags -= Flags::STEADY;
    cx.memory.replace(before, conn.writer.counted());
    cx.memory.note_size(conn.id().index(), size(conn));
}

/// The same for the input, when a task has taken from it outside of a read.
#[inline(never)]
pub(crate) fn recount_input(conn: &mut Connection, cx: &mut ConnContext) {
    let before = conn.holding();
    conn.reader.recount(&mut cx.input_pool);
    note_change(conn, before, cx);
}

/// Counts what the TLS session holds after a read. Other input is counted after its callback, but an
/// unfinished record has none.
#[inline]
pub(super) fn recount_tls(conn: &mut Connection, cx: &mut ConnContext) {
    let before = conn.holding();
    conn.extras.iter_mut().for_each(|extras| extras.count_tls());
    note_change(conn, before, cx);
}

/// Updates the worker's total, if the connection no longer holds what it did `before`.
#[inline]
fn note_change(conn: &mut Connection, before: Holding, cx: &mut ConnContext) {
    if conn.holding() != before {
        conn.flags -= Flags::STEADY;
        cx.memory.replace(before, conn.holding());
    }
}
