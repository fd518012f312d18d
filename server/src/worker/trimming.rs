//! Giving memory back after a burst: spare buffers to the allocator, and its free pages to the system.

use super::state::WorkerContext;
use crate::shared::messages::Report;
use crate::sys;
use std::mem;
use std::time::Duration;

/// Spare buffers are freed only after a while, or each burst would pay for fresh pages.
const TRIM_EVERY: Duration = Duration::from_millis(250);
const RELEASE_AFTER: Duration = Duration::from_secs(2);
/// Less than this is left with the allocator.
const WORTH_RELEASING: usize = 4 << 20;
/// A guess at the memory that the service and TLS keep for a connection, and free with it.
const BYTES_PER_CONNECTION: usize = 1 << 10;
/// The same for a task, which often has buffers of a library's.
const BYTES_PER_TASK: usize = 4 << 10;
/// This many connections may keep their count of posts in flight while they have none.
const KEPT_ORIGINS: usize = 1024;

#[inline]
fn in_use(w: &WorkerContext) -> usize {
    let guess = w.table.inbound() * BYTES_PER_CONNECTION + w.state.tasks() * BYTES_PER_TASK;
    let spare = w.table.cx().spare_frame_bytes();
    w.state.budget.used + w.state.subscriptions.bytes() + spare + guess
}

/// Each thread keeps the pages that it has freed. So if one worker's peak is above its share of the
/// budget, the others' peaks could add up to more than the budget, and the pages go back at once.
pub(super) fn note_use(w: &mut WorkerContext) {
    let (in_use, usage) = (in_use(w), w.state.budget.usage);
    let peak = &mut w.state.surplus.peak;
    *peak = in_use.max(*peak);
    let is_large = *peak > usage.eighths(4) / w.state.shared.workers();
    if is_large && *peak - in_use > (usage.eighths(1) / 2).max(WORTH_RELEASING) {
        *peak = in_use;
        sys::release_free_pages();
    }
}

#[inline]
pub(super) fn trim_later(w: &mut WorkerContext) {
    let (in_use, surplus) = (in_use(w), &mut w.state.surplus);
    surplus.peak = surplus.peak.max(in_use);
    let has_fallen = surplus.peak - in_use > WORTH_RELEASING.max(in_use / 4);
    if has_fallen && !mem::replace(&mut surplus.will_release, true) {
        w.lp.after(RELEASE_AFTER, |driver, lp| release(&mut driver.context(lp)));
    }
    let has_spares =
        w.table.cx().has_surplus_buffers() || w.state.outboxes.causes.origins() > KEPT_ORIGINS;
    if has_spares && !mem::replace(&mut surplus.will_trim, true) {
        w.lp.after(TRIM_EVERY, |driver, lp| trim(&mut driver.context(lp)));
    }
}

fn trim(w: &mut WorkerContext) {
    w.table.cx_mut().trim_buffers();
    w.state.outboxes.causes.trim();
    w.state.surplus.will_trim = false;
    trim_later(w); // What has been freed may be worth returning to the system.
}

/// The dispatcher does it, since that takes milliseconds.
fn release(w: &mut WorkerContext) {
    w.state.subscriptions.shrink();
    (w.state.surplus.peak, w.state.surplus.will_release) = (in_use(w), false);
    w.state.shared.status.report(Report::FreedMemory);
}
