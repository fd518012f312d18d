//! Which connections may be read while memory is tight, and how much.
//!
//! Each may read up to its allowance. A frame that needs more waits for a grant, of which the server
//! has only as many as it has room to finish. A frame's size is unknown until it ends, so it first gets
//! a small grant, for which it doesn't wait behind large frames.
//!
//! There is always one grant, even if `max_frame` is too large for the room that is left. Its frame may
//! then fill the server, and `shedding` ends that deadlock.

use super::memory;
use super::pressure::Grant;
use super::state::WorkerContext;
use crate::conn::{ConnId, Connection, Flags, Pause, backlog, receive};
use std::mem;
use std::time::Duration;

/// Other workers free memory without telling this one, so it looks this often while connections wait.
const POLL: Duration = Duration::from_millis(10);

/// The part of the read buffer that a connection may fill now.
#[inline(never)]
pub(super) fn limit<'a>(w: &mut WorkerContext, index: usize, buffer: &'a mut [u8]) -> &'a mut [u8] {
    let most = admit(w, index);
    receive::limit(&w.table[index], buffer, most)
}

/// How many bytes a connection may read now. If none, it is paused until there is room.
fn admit(w: &mut WorkerContext, index: usize) -> usize {
    let conn = &w.table[index];
    if !conn.is_open() || conn.is_opening() || !(conn.can_receive() || conn.needs_on_data()) {
        return usize::MAX;
    }
    memory::refresh(w);
    let id = w.table[index].id();
    if w.state.slowed.has_large_grant(id) && !w.table[index].can_receive() {
        return usize::MAX; // The frame has only to be delivered.
    }
    return_grants(w, false);
    if let Some(granted) = granted(w, id) {
        return granted;
    }
    let room = room(w, &w.table[index]);
    if room > 0 {
        return room;
    } else if small_grant(w, id) || w.state.slowed.waiting.is_empty() && grant(w, id) {
        return granted(w, id).unwrap_or(usize::MAX);
    }
    let (conn, _) = w.table.mark_dirty(index);
    conn.pause(Pause::MEMORY);
    let is_new = !conn.set(
        Flags::HEAVY,
        conn.has(Flags::HEAVY) || backlog::unfinished(conn) > 0,
    );
    match is_new {
        true => w.state.slowed.waiting.push_front(id),
        false => w.state.slowed.waiting.push_back(id),
    }
    0
}

/// How many bytes a connection may read under its grant. `None` if it has no grant, or if the server is a
/// 16th beyond its limit. That can happen if `max_frame` is more than a quarter of the limit.
///
/// A read may take the start of the next frame too. If each connection kept more after its grant than
/// before, those starts would fill the budget. So while memory is scarce, a read is limited to the rest
/// of the frame, or to half of what the connection held when it got the grant.
fn granted(w: &WorkerContext, id: ConnId) -> Option<usize> {
    let usage = w.state.budget.usage;
    let grant = (w.state.slowed.grant_of(id)).filter(|_| !usage.is_over_by(usage.max / 16))?;
    if grant.is_small {
        return Some(grant.room - grant.arrived);
    } else if !usage.is_scarce() {
        return Some(usize::MAX);
    }
    let least = usage.allowance(w.state.shared.limiter.connections());
    Some(
        (grant.held_before / 2)
            .max(least)
            .max(backlog::lacking(&w.table[id.index()])),
    )
}

fn room(w: &WorkerContext, conn: &Connection) -> usize {
    let usage = w.state.budget.usage;
    let allowance = usage.allowance(w.state.shared.limiter.connections());
    let (unfinished, has_part) = (backlog::unfinished(conn), backlog::has_part_of_frame(conn));
    let is_light = conn.has(Flags::HAS_RECEIVED) && !conn.has(Flags::HEAVY);
    // Input that a pause has held up is freed only by offering it, and gets no grant before that.
    let is_held_up = !has_part && unfinished > allowance;
    if usage.is_full() || usage.is_nearly_full() && !is_light && !is_held_up {
        return 0;
    }
    match has_part {
        true => allowance.saturating_sub(unfinished),
        false => allowance,
    }
}

/// Lets a connection finish its frame, if it has begun one and the server has the room.
fn grant(w: &mut WorkerContext, id: ConnId) -> bool {
    let (conn, usage) = (&w.table[id.index()], w.state.budget.usage);
    let room = conn.limits(w.table.cx()).max_frame;
    let is_granted = backlog::has_part_of_frame(conn)
        && !usage.is_full()
        && w.lp.now() >= w.state.slowed.next_grant
        && w.state.shared.budget.take_grant(room);
    if is_granted {
        w.state.slowed.grants.push(Grant::new(conn, room, false));
    }
    is_granted
}

/// Lets a connection go on with a frame that is still small, and not known to become large.
fn small_grant(w: &mut WorkerContext, id: ConnId) -> bool {
    let (conn, usage) = (&w.table[id.index()], w.state.budget.usage);
    let room = usage.small_frame();
    let is_granted = backlog::has_part_of_frame(conn)
        && backlog::unfinished(conn).saturating_add(backlog::lacking(conn).max(1)) <= room
        && !usage.is_full()
        && w.state.shared.budget.take_small_grant(usage);
    if is_granted {
        w.state.slowed.grants.push(Grant::new(conn, room, true));
    }
    is_granted
}

/// Takes the grants back from connections whose frame has been taken, or that have paused or ended.
/// With `also_drained`, one that waits for its peer gives way too, while another frame still fits.
fn return_grants(w: &mut WorkerContext, also_drained: bool) {
    let (budget, slowed, usage) = (
        &w.state.shared.budget,
        &mut w.state.slowed,
        w.state.budget.usage,
    );
    slowed.grants.retain_mut(|grant| {
        let is_kept = w.table.find(grant.conn).is_some_and(|conn| {
            let before = mem::replace(&mut grant.arrived, backlog::unfinished(conn));
            let has_room = usage.total.saturating_add(grant.room) < usage.max;
            let is_drained = also_drained && !conn.can_receive();
            let gives_way = match grant.is_small {
                true => is_drained || grant.arrived >= grant.room,
                false => is_drained && has_room && !usage.is_scarce(),
            };
            // A frame that waits to be forwarded still takes its room, and needs the grant to be delivered.
            let is_under_way = backlog::has_part_of_frame(conn) && conn.delivers()
                || conn.is_paused(Pause::FORWARDING) && conn.is_open() && !grant.is_small;
            is_under_way && grant.arrived >= before && !gives_way
        });
        if !is_kept && grant.is_small {
            budget.return_small_grant();
        } else if !is_kept {
            budget.return_grant(grant.room);
            if budget.is_awaited_by_others(w.state.index) {
                slowed.next_grant = w.lp.now() + POLL;
            }
        }
        is_kept
    });
}

/// Resumes the connections that there is room for now.
#[inline]
pub(super) fn resume_waiting(w: &mut WorkerContext) {
    if !(w.state.slowed.waiting.is_empty() && w.state.slowed.grants.is_empty()) {
        resume_some(w);
    }
}

#[inline(never)]
fn resume_some(w: &mut WorkerContext) {
    return_grants(w, false);
    while let Some(id) = next_for_grant(w).filter(|&id| grant(w, id)) {
        let slowed = &mut w.state.slowed;
        slowed.waiting.retain(|&other| other != id);
        slowed.grants_to_oldest ^= true;
        w.table.mark_dirty(id.index()).0.resume(Pause::MEMORY);
    }
    let slowed = &mut w.state.slowed;
    w.state
        .shared
        .budget
        .set_waiting(w.state.index, slowed.is_waiting());
    if !slowed.waiting.is_empty() && !mem::replace(&mut slowed.will_poll, true) {
        w.lp.after(POLL, |driver, lp| poll(&mut driver.context(lp)));
    }
}

fn next_for_grant(w: &WorkerContext) -> Option<ConnId> {
    let (slowed, has_part) = (&w.state.slowed, backlog::has_part_of_frame);
    let mut waiting = slowed.waiting.iter().copied();
    let needs_grant = |id: &ConnId| w.table.find(*id).is_some_and(has_part);
    match slowed.grants_to_oldest {
        true => waiting.rfind(needs_grant),
        false => waiting.find(needs_grant),
    }
}

fn poll(w: &mut WorkerContext) {
    memory::refresh(w);
    return_grants(w, true);
    let mut waiting = mem::take(&mut w.state.slowed.waiting);
    waiting.retain(|&id| {
        let Some(conn) = w
            .table
            .find(id)
            .filter(|conn| conn.is_paused(Pause::MEMORY) && conn.is_open())
        else {
            return false;
        };
        let waits = room(w, conn) == 0 && !small_grant(w, id);
        if !waits {
            w.table.mark_dirty(id.index()).0.resume(Pause::MEMORY);
        }
        waits
    });
    waiting.shrink_to(2 * waiting.len());
    (w.state.slowed.waiting, w.state.slowed.will_poll) = (waiting, false);
    resume_some(w);
}
