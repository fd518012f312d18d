//! Giving memory back: spare buffers and, above `limits.max_buffered`, the largest holders.

use super::state::WorkerContext;
use crate::conn::{CloseReason, failure};
use crate::shared::messages::Command;
use std::cmp::Reverse;
use std::mem;
use std::time::Duration;

const TRIM_EVERY: Duration = Duration::from_millis(250);

/// Tells the budget what this worker holds, if that has changed by much.
#[inline]
pub(super) fn publish_if_changed(w: &mut WorkerContext) {
    let change = w.table.cx().held.abs_diff(w.state.turn.published_held);
    if change > 0 && change >= w.state.shared.budget.least_change() {
        publish(w);
    }
}

pub(super) fn publish(w: &mut WorkerContext) {
    let (cx, shared) = (w.table.cx(), &w.state.shared);
    w.state.turn.published_held = cx.held;
    if let Some(worker) = shared.budget.publish(w.state.index, cx.held, cx.most_held) {
        shared.command(worker, Command::ShedMemory);
    }
}

/// Spare buffers are freed only after a while, or each burst would pay for fresh pages.
#[inline]
pub(super) fn trim_later(w: &mut WorkerContext) {
    if w.table.cx().has_surplus_buffers() && !mem::replace(&mut w.state.turn.will_trim, true) {
        w.lp.after(TRIM_EVERY, |driver, _| {
            driver.table.cx_mut().trim_buffers();
            driver.state.turn.will_trim = false;
        });
    }
}

/// Resets connections, largest first, while the server is over its limit and no other worker has a larger one.
pub(super) fn shed(w: &mut WorkerContext) {
    let (allowed, rival) = w.state.shared.budget.begin_shedding(w.state.index);
    let sizes = w.table.iter().map(|conn| (conn.held(), conn.id().index()));
    let mut holders: Vec<_> = sizes.filter(|&(held, _)| held > 0).collect();
    holders.sort_unstable_by_key(|&holder| Reverse(holder));
    w.table.cx_mut().most_held = 0;
    for (held, index) in holders {
        if held < rival || w.table.cx().held <= allowed {
            w.table.cx_mut().most_held = held;
            break;
        }
        let (conn, cx) = w.table.mark_dirty(index);
        failure::abort(conn, CloseReason::MemoryLimit, cx);
    }
    publish(w);
}
