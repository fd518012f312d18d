//! Cutting off connections, when slowing them has not freed enough memory or descriptors.

use super::pressure::{Sample, Samples};
use super::state::{WorkerContext, WorkerDriver, WorkerLoop};
use crate::conn::backlog::{self, PeerProgress};
use crate::conn::{CloseReason, Connection, failure};
use crate::shared::budget::Holders;
use coreloop_loop::Time;
use std::cmp::Reverse;
use std::mem;
use std::time::Duration;

const JUDGE_EVERY: Duration = Duration::from_millis(100);
/// A peer is judged over this long, which outlasts a lost packet.
const WINDOW: Duration = Duration::from_secs(1);
/// A peer that sends nothing for this long in the middle of a frame is judged without a full window.
const SILENCE: Duration = Duration::from_millis(500);
/// A peer keeps up if, at its present speed, it moves as much as its connection holds within this
/// many windows. After as many, a server that is still nearly full stops waiting for anybody.
const PATIENCE: u32 = 16;
/// Unfinished frames may keep the server full for this long, in case other memory is freed meanwhile.
const DEADLOCK: Duration = Duration::from_millis(300);
/// Cutting off a connection that holds less than this would free too little.
const SMALL: usize = 1 << 10;

pub(super) fn judge_later(
    lp: &mut WorkerLoop,
    samples: &mut Samples,
    judge: fn(&mut WorkerDriver, &mut WorkerLoop),
) {
    if !mem::replace(&mut samples.will_judge, true) {
        lp.after(JUDGE_EVERY, judge);
    }
}

/// Cuts off the connections whose peers don't keep up, as far as others need what those hold.
/// `refresh` updates the worker's view of the server.
pub(super) fn judge(w: &mut WorkerContext, refresh: fn(&mut WorkerContext)) {
    let laggards = find_laggards(w);
    let (budget, usage) = (&w.state.shared.budget, w.state.budget.usage);
    let sizes = laggards.iter().map(|&(size, _)| size);
    let others = budget.compare(w.state.index, Holders::Laggards, sizes);
    let is_awaited = w.state.slowed.is_waiting() || budget.is_awaited_by_others(w.state.index);
    let target = if is_awaited {
        usage.eighths(4)
    } else {
        usage.max
    };
    for &(size, index) in &laggards {
        let id = w.table[index].id();
        let has_grant = w.state.slowed.has_large_grant(id);
        // Larger laggards on other workers go first, unless cutting off all of those is not enough.
        let excess = w.state.budget.usage.total.checked_sub(target);
        let is_next = excess
            .zip(others)
            .is_some_and(|(excess, (largest, sum))| size >= largest / 8 * 7 || excess >= sum);
        if is_next || is_awaited && has_grant {
            cut(w, index, CloseReason::MemoryLimit);
        } else if w.table[index].holding().files > 0 && w.state.shared.limiter.is_out_of_fds() {
            cut(w, index, CloseReason::DescriptorLimit);
        } else {
            continue;
        }
        refresh(w);
    }
    break_deadlock(w, refresh);
    let view = &w.state.budget;
    if is_awaited
        && view
            .nearly_full_since
            .is_some_and(|since| w.lp.now() - since >= WINDOW * PATIENCE)
    {
        cut_largest(w, view.usage.total.saturating_sub(view.usage.eighths(6)));
    }
    w.state.slowed.producers.clear();
    (w.state.shared.budget).set_waiting(w.state.index, w.state.slowed.is_waiting());
}

/// If unfinished frames take three quarters of a full server, they wait for each other's room, and nobody
/// else is read either. This cuts off the largest, until the quarter that is kept for grants is free again.
fn break_deadlock(w: &mut WorkerContext, refresh: fn(&mut WorkerContext)) {
    let (usage, full_since) = (w.state.budget.usage, w.state.budget.full_since);
    let waiting = w.state.slowed.waiting.iter().filter(|_| usage.is_full());
    let input = |conn: &Connection| backlog::size(conn).saturating_sub(conn.queued());
    let mut waiters: Vec<_> = (waiting.filter_map(|&id| w.table.find(id)))
        .filter(|conn| backlog::unfinished(conn) > 0)
        .map(|conn| (input(conn), conn.id().index()))
        .collect();
    let sizes = waiters.iter().map(|&(size, _)| size);
    let others = (w.state.shared.budget).compare(w.state.index, Holders::Waiters, sizes.clone());
    let Some((largest_of_others, sum_of_others)) = others else {
        return;
    };
    let has_lasted = full_since.is_some_and(|since| w.lp.now() - since >= DEADLOCK);
    if !has_lasted || sizes.sum::<usize>() + sum_of_others < usage.eighths(6) {
        return;
    }
    waiters.sort_unstable_by_key(|&waiter| Reverse(waiter));
    for (size, index) in waiters {
        if size < SMALL.max(largest_of_others / 8 * 7) || !w.state.budget.usage.is_scarce() {
            break;
        }
        cut(w, index, CloseReason::MemoryLimit);
        refresh(w);
    }
}

/// Samples the peers that are due. Returns the size and slot of each that lags, the largest first.
fn find_laggards(w: &mut WorkerContext) -> Vec<(usize, usize)> {
    let old = mem::take(&mut w.state.samples.by_conn);
    let mut laggards = Vec::new();
    for index in (0..w.table.slots()).filter(|_| w.state.budget.is_short()) {
        let Some(conn) = w.table.get_mut(index) else {
            continue;
        };
        let size = backlog::size(conn);
        if size < SMALL && conn.holding().files == 0 {
            continue;
        }
        let is_continued = backlog::keep_counting(conn);
        let last = old.get(&conn.id()).filter(|_| is_continued);
        if let Some(sample) = sample(conn, last, size, w.lp.now()) {
            w.state.samples.by_conn.insert(conn.id(), sample);
            // The connection's own clocks also know of the time before its first sample on this worker.
            let has_stopped =
                conn.is_blocked() && backlog::stalled_for(conn, w.lp.now()) >= 2 * WINDOW;
            let is_silent = backlog::silent_for(conn, w.lp.now()) >= SILENCE && !conn.owes_output();
            laggards.extend((sample.lags || has_stopped || is_silent).then_some((size, index)));
        }
    }
    laggards.sort_unstable_by_key(|&laggard| Reverse(laggard));
    laggards
}

fn sample(conn: &Connection, last: Option<&Sample>, size: usize, now: Time) -> Option<Sample> {
    use PeerProgress::{Input, Output, Replies};
    if let Some(&last) = last.filter(|last| now - last.at < WINDOW && !last.lags) {
        return Some(last);
    }
    let progress = backlog::progress(conn)?;
    let moved = last.and_then(|last| match (last.progress, progress) {
        (Output(before), Output(after)) | (Input(before), Input(after)) => {
            Some((after.wrapping_sub(before) as i64, last))
        }
        (Replies(before), Replies(after)) if before == after => Some((0, last)),
        _ => None,
    });
    let lags = moved.is_some_and(|(moved, _)| moved <= (size / PATIENCE as usize) as i64);
    // A laggard is looked at each time, so that none is cut off which has just recovered.
    match moved.filter(|(_, last)| lags && now - last.at < WINDOW) {
        Some((_, &last)) => Some(last),
        None => Some(Sample {
            at: now,
            progress,
            lags,
        }),
    }
}

/// Cuts off a connection that holds more than the whole budget, and so would stop the server.
pub(super) fn cut_if_beyond_budget(w: &mut WorkerContext, index: usize) -> bool {
    let max = w.state.budget.usage.max;
    let is_beyond = (w.table.get(index)).is_some_and(|conn| backlog::size(conn) > max);
    if is_beyond {
        cut(w, index, CloseReason::MemoryLimit);
    }
    is_beyond
}

/// Frees up to `bytes`, from among the largest connections. Those known to lag go first.
pub(super) fn cut_largest(w: &mut WorkerContext, bytes: usize) {
    let rank = |conn: &Connection| {
        let sample = w.state.samples.by_conn.get(&conn.id());
        (
            sample.is_some_and(|sample| sample.lags),
            backlog::size(conn),
            conn.id().index(),
        )
    };
    let mut holders: Vec<_> = w
        .table
        .iter()
        .map(rank)
        .filter(|one| one.1 >= SMALL)
        .collect();
    let largest = holders.iter().map(|holder| holder.1).max().unwrap_or(0);
    holders.retain(|&(lags, size, _)| lags || size >= largest / 2);
    holders.sort_unstable_by_key(|&holder| Reverse(holder));
    let target = w.table.cx().memory.used().saturating_sub(bytes);
    for (_, _, index) in holders {
        if w.table.cx().memory.used() <= target {
            break;
        }
        cut(w, index, CloseReason::MemoryLimit);
    }
}

fn cut(w: &mut WorkerContext, index: usize, reason: CloseReason) {
    let (conn, cx) = w.table.mark_dirty(index);
    failure::abort(conn, reason, cx);
}
