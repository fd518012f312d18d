//! From a readable socket to calls of `on_data` and `on_eof`.

use super::frames::FrameLoop;
use super::state::WorkerContext;
use super::{admission, callback, fan_out, forwarding};
use crate::conn::{
    ConnId, Flags, FollowUp, Input, Pause, Progress, Search, Stream, backlog, receive, relay, send,
};
use crate::net::socket::Readiness;

/// What one connection may do before the others get their turn.
const READS_AT_ONCE: usize = 2;
const FRAMES_AT_ONCE: usize = 1024;

#[inline(always)]
pub(super) fn on_ready(w: &mut WorkerContext, id: ConnId, ready: Readiness) {
    if w.table.find(id).is_some() {
        w.table.mark_dirty(id.index()).0.note(ready);
        read(w, id.index());
    }
}

#[inline(never)]
pub(super) fn read_and_flush(w: &mut WorkerContext, index: usize) {
    read(w, index);
    let (conn, cx) = w.table.mark_dirty(index);
    send::flush(conn, &[], cx, w.lp.now());
}

/// Reads and delivers within the connection's share. The end of the turn finds what that leaves.
#[inline(always)]
fn read(w: &mut WorkerContext, index: usize) {
    let mut buffer = w.state.turn.read_buffer.take().expect("reads don't nest");
    let mut calls = FRAMES_AT_ONCE;
    for _ in 0..READS_AT_ONCE {
        // What a sink refuses of a splice has to be queued, and may be far more than the allowance.
        let is_tight = w.table.cx().memory.is_tight();
        if receive::can_splice(&w.table[index])
            && !is_tight
            && relay::splice(w.table, index, w.lp.now())
        {
            continue;
        }
        let room = match is_tight {
            true => admission::limit(w, index, &mut buffer.0),
            false => &mut buffer.0,
        };
        let (conn, cx) = w.table.mark_dirty(index);
        let direct = match conn.can_receive() {
            true => receive::read(conn, room, cx, w.lp.now()),
            false => 0,
        };
        // The peer may know that a message has been published, so that goes ahead of its replies.
        if conn.has(Flags::SUBSCRIBED) {
            fan_out::deliver(w);
        }
        if direct > 0 {
            deliver_direct(w, index, &buffer.0[..direct], &mut calls);
        } else if w.table[index].needs_on_data() {
            deliver_unread(w, index, &mut calls);
        }
        if calls == 0 || !w.table[index].can_receive() {
            break;
        }
    }
    w.state.turn.read_buffer = Some(buffer);
    callback::end(w); // A relay or an unfinished frame may have made memory grow with no callback.
    if receive::take_end(w.table.mark_dirty(index).0) {
        deliver_end(w, index);
    }
}

/// Offers bytes that still lie in the read buffer.
#[inline(always)]
fn deliver_direct(w: &mut WorkerContext, index: usize, bytes: &[u8], calls: &mut usize) {
    w.table.lend(index, bytes);
    let progress = offer(w, index, bytes, Search::default(), calls);
    w.table.lend(index, &[]);
    let (conn, cx) = w.table.mark_dirty(index);
    receive::keep_rest(conn, bytes, progress, cx);
    if conn.has_borrowed_output() || conn.queued() >= Stream::LARGE {
        send::flush(conn, bytes, cx, w.lp.now());
    }
    if progress.taken < bytes.len() {
        backlog::recount(conn, cx);
    }
}

#[inline(never)]
fn deliver_unread(w: &mut WorkerContext, index: usize, calls: &mut usize) {
    let unread = receive::take_unread(w.table.mark_dirty(index).0);
    let search = unread.search();
    let remainder = if unread.is_large() {
        let shared = receive::share_unread(unread, w.table.cx_mut());
        let progress = offer(w, index, shared.bytes(), search, calls);
        shared.advance(progress, &mut w.table.cx_mut().shared_input)
    } else {
        let progress = offer(w, index, unread.bytes(), search, calls);
        unread.advance(progress)
    };
    let (conn, cx) = w.table.mark_dirty(index);
    receive::put_back_unread(conn, remainder);
    backlog::recount(conn, cx);
}

#[inline(never)]
fn deliver_end(w: &mut WorkerContext, index: usize) {
    let unread = receive::take_unread(w.table.mark_dirty(index).0);
    let mut rest = Input::new(unread.bytes());
    w.driver_of(index).on_eof(w, index, &mut rest);
    callback::end(w);
    let (conn, left) = (w.table.mark_dirty(index).0, rest.peek().len());
    // The next service, or a task that was not reading, can still take the rest.
    if conn.is_paused(Pause::HANDOVER | Pause::TASK) {
        let progress = Progress {
            taken: unread.bytes().len().saturating_sub(left),
            ..Progress::default()
        };
        receive::put_back_unread(conn, unread.advance(progress));
    } else if left > 0 {
        receive::note_truncation(conn);
    }
}

/// The service has `taken` so much of `read_buffer`. `seen` is how far the published messages have been
/// searched for the connection's own.
#[inline(never)]
fn follow_up(
    w: &mut WorkerContext,
    index: usize,
    read_buffer: &[u8],
    taken: usize,
    seen: &mut u64,
) {
    w.state.budget.being_freed = taken.min(backlog::counted_input(&w.table[index]));
    callback::end_in_read(w, read_buffer);
    let (conn, cx) = w.table.mark_dirty(index);
    if cx.follow_up.contains(FollowUp::MESSAGES) {
        cx.follow_up -= FollowUp::MESSAGES;
        if conn.has_borrowed_output() {
            send::flush(conn, read_buffer, cx, w.lp.now());
        }
        *seen = fan_out::deliver_to_one(w, index, *seen);
    }
    w.state.budget.being_freed = 0;
}

/// Has `on_data` called for as long as it takes something and nothing speaks against it.
#[inline(always)]
fn offer(
    w: &mut WorkerContext,
    index: usize,
    bytes: &[u8],
    search: Search,
    calls: &mut usize,
) -> Progress {
    if forwarding::must_wait(w, index) {
        return Progress::default();
    }
    let (conn, cx) = w.table.mark_dirty(index);
    conn.set(Flags::WANTS_ON_DATA, false);
    if conn.relays() {
        relay::forward(w.table, index, bytes, w.lp.now());
        return Progress {
            taken: bytes.len(),
            ..Progress::default()
        };
    }
    let mut frames = FrameLoop::new(bytes, search, conn.limits(cx).max_frame, *calls);
    w.state.outboxes.causes.begin_read(conn.id());
    let mut seen_messages = 0;
    loop {
        let has_more = w.driver_of(index).on_data(w, index, &mut frames);
        if w.table.has_follow_up() {
            follow_up(w, index, bytes, frames.taken(), &mut seen_messages);
        }
        // The driver also returns early if a call has left something to follow up.
        if !(has_more && w.table[index].delivers() && !w.table[index].relays()) {
            break;
        }
    }
    if (w.state.outboxes.causes).end_read(w.table.cx().memory.is_tight()) {
        w.table.mark_dirty(index).0.pause(Pause::IN_FLIGHT);
    }
    let progress;
    (progress, *calls) = frames.finish();
    progress
}
