//! Giving memory back after a burst: spare buffers to the allocator, and its free pages to the system.

use super::state::WorkerContext;
use crate::shared::budget::Usage;
use crate::shared::messages::{Command, Report};
use crate::shared::resources::resident_memory;
use crate::sys;
use std::mem;
use std::time::Duration;

/// Spare buffers are freed only after a while, or each burst would pay for fresh pages.
const TRIM_EVERY: Duration = Duration::from_millis(250);
const RELEASE_AFTER: Duration = Duration::from_secs(2);
/// After a burst, less than this is left with the allocator.
const WORTH_RELEASING: usize = 4 << 20;
/// However small the budget is, this much may stay with the allocator.
const LEAST_FREE: usize = 1 << 20;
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

/// A worker checks the resident memory whenever it has taken or freed this many bytes.
pub(super) fn check_every(usage: Usage, workers: usize) -> usize {
    (usage.max / 64 / workers).max(1)
}

/// Keeps the allocator's free pages from taking the process beyond its budget. A buffer that is freed or
/// outgrown stays resident, and neither a larger buffer nor another thread can use its pages.
///
/// Asking the kernel takes time, so a worker asks only once it has used its share of a quarter of the
/// budget. That quarter may thus fill unseen, and so pages are returned from three quarters on.
pub(super) fn check_resident(w: &mut WorkerContext) {
    let (in_use, usage, workers) = (in_use(w), w.state.budget.usage, w.state.shared.workers());
    let surplus = &mut w.state.surplus;
    surplus.peak = surplus.peak.max(in_use);
    let change = in_use.abs_diff(mem::replace(&mut surplus.last_use, in_use));
    let change = change.max(w.table.cx_mut().memory.take_freed());
    surplus.unchecked = surplus.unchecked.saturating_add(change);
    if surplus.peak <= usage.eighths(2) / workers || surplus.unchecked < check_every(usage, workers)
    {
        return;
    }
    surplus.unchecked = 0;
    if !w.state.shared.env.is_real() {
        return; // A test server's run must not depend on the rest of its process.
    }
    let uncounted = || Some(resident_memory()?.saturating_sub(usage.total));
    let free = uncounted().map_or(usize::MAX, |uncounted| {
        surplus.base = surplus.base.min(uncounted);
        uncounted - surplus.base
    });
    if free > (usage.max / 32).max(LEAST_FREE)
        && usage.total.saturating_add(free) > usage.eighths(6)
    {
        sys::release_free_pages();
        release_own_heap(w);
        w.state.surplus.base = uncounted().unwrap_or(w.state.surplus.base);
        let others = (0..workers).filter(|&other| other != w.state.index);
        others.for_each(|other| w.state.shared.command(other, Command::ReleaseHeap));
    }
}

/// Returns the free pages that only this thread can. All workers together may keep a 16th of the budget there.
pub(super) fn release_own_heap(w: &WorkerContext) {
    let shared = &w.state.shared;
    // A test server leaves the allocator's settings alone, since other tests share its process.
    if shared.env.is_real() {
        sys::release_top_of_heap(shared.budget.max() / 16 / shared.workers());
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

/// The dispatcher does what any thread can, since that takes milliseconds.
fn release(w: &mut WorkerContext) {
    w.state.subscriptions.shrink();
    release_own_heap(w);
    (w.state.surplus.peak, w.state.surplus.will_release) = (in_use(w), false);
    w.state.shared.status.report(Report::FreedMemory);
}
