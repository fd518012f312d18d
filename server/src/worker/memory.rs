//! Keeping a worker's view of the server's memory and descriptors fresh, and acting on it between callbacks.

use super::state::WorkerContext;
use super::{shedding, trimming};
use crate::conn::Allowance;
use crate::shared::cause::Hold;
use crate::shared::messages::Command;

/// When this many tasks have begun or ended, there may be memory to give back.
const MANY_TASKS: usize = 256;

/// False after a turn of plain requests and replies, which leave nothing behind.
#[inline(always)]
pub(super) fn may_have_changed(w: &WorkerContext) -> bool {
    let (turn, cx) = (&w.state.turn, w.table.cx());
    turn.has_reviewed
        | (cx.memory.used() != turn.used)
        | cx.memory.is_tight()
        | cx.has_surplus_buffers()
        | (w.state.tasks().abs_diff(turn.tasks) >= MANY_TASKS)
}

/// Whether the worker's use has changed enough to tell the others, or the server is short.
#[inline]
pub(super) fn is_review_due(w: &WorkerContext) -> bool {
    let (view, memory) = (&w.state.budget, &w.table.cx().memory);
    (memory.used().abs_diff(view.used) >= view.step)
        | (memory.total().files != view.files)
        | view.is_short()
}

/// Publishes what the worker holds, and derives its connections' allowance from the server's total.
pub(super) fn refresh(w: &mut WorkerContext) {
    let in_grants = w.state.slowed.in_large_grants(w.table);
    let (shared, view, cx) = (&w.state.shared, &mut w.state.budget, w.table.cx_mut());
    let (total, workers) = (cx.memory.total(), shared.workers());
    let [held, in_grants, used] =
        [total.bytes, in_grants, cx.memory.used()].map(|n| n.saturating_sub(view.being_freed));
    view.usage = shared.budget.publish(w.state.index, held, in_grants);
    view.lacks_descriptors = shared.limiter.lacks_descriptors();
    if total.files < view.files {
        shared.limiter.notify_if_awaited();
    }
    (view.used, view.files) = (used, total.files);
    let since = |before: Option<_>, is_so: bool| is_so.then(|| before.unwrap_or(w.lp.now()));
    view.nearly_full_since = since(view.nearly_full_since, view.usage.is_nearly_full());
    view.full_since = since(view.full_since, view.usage.is_full());
    view.step = (view.usage.max / 256 / workers).clamp(1, 1 << 20);
    cx.limit_spare_buffers(view.usage.max / 16 / workers);
    cx.memory.allow(Allowance {
        per_connection: view.usage.allowance(shared.limiter.connections()),
        replies: view.usage.max / 4 / workers,
        largest_copy: view.usage.max / 32 / workers,
        lacks_descriptors: view.lacks_descriptors,
        review_at: cx.memory.used() + view.step,
        review_freed: trimming::check_every(view.usage, workers),
    });
    if shared.budget.raise_alarm(view.is_short()) {
        (0..workers).for_each(|worker| shared.command(worker, Command::ReviewMemory));
    }
}

/// Runs between callbacks, while a connection's output may refer to `read_buffer`.
#[inline(never)]
pub(super) fn review(w: &mut WorkerContext, read_buffer: &[u8]) {
    w.table.cx_mut().memory.forget_recent();
    refresh(w);
    trimming::check_resident(w);
    flush_if_grown(w, read_buffer);
    if w.table.cx_mut().memory.take_overfill() {
        hold_producer(w);
    }
    enforce_limit(w);
    // One more judging after the shortage tells the other workers that this one has no laggard left.
    if w.state.budget.is_short() || !w.state.samples.by_conn.is_empty() {
        shedding::judge_later(w.lp, &mut w.state.samples, |driver, lp| {
            let w = &mut driver.context(lp);
            w.state.samples.will_judge = false;
            refresh(w);
            shedding::judge(w, refresh);
            review(w, &[]);
        });
    }
}

/// While memory is tight, output does not wait for the end of the turn.
fn flush_if_grown(w: &mut WorkerContext, read_buffer: &[u8]) {
    let view = &mut w.state.budget;
    view.used_at_flush = view.used_at_flush.min(view.used);
    if view.usage.is_tight() && view.used - view.used_at_flush >= 16 * view.step {
        w.table.flush_dirty(read_buffer, w.lp.now());
        refresh(w);
        w.state.budget.used_at_flush = w.state.budget.used;
    }
}

/// Pauses the connection whose input has led to the last callback, until the next judging.
fn hold_producer(w: &mut WorkerContext) {
    let causes = &mut w.state.outboxes.causes;
    if let Some(cause) = causes.count_message(0) {
        let producers = &mut w.state.slowed.producers;
        if !producers
            .last()
            .is_some_and(|last| last.is_of(cause.origin()))
        {
            producers.push(Hold::new(cause.origin()));
            w.state.shared.budget.set_waiting(w.state.index, true);
        }
    }
}

/// A full server begins no frame. If its use still grows by an eighth, as from timers or from work that was under
/// way, there is no time to find out who keeps up, and the largest holders go.
fn enforce_limit(w: &mut WorkerContext) {
    let largest = w.table.cx_mut().memory.take_largest();
    let view = &mut w.state.budget;
    if !view.usage.is_full() {
        view.used_when_full = None;
        return;
    }
    let before = view.used_when_full.get_or_insert(view.used);
    *before = view.used.min(*before);
    let (growth, margin) = (
        view.used - *before,
        view.usage.eighths(1) / w.state.shared.workers(),
    );
    let is_runaway = growth > margin && view.usage.is_over_by(view.usage.eighths(1));
    if shedding::cut_if_beyond_budget(w, largest) {
        refresh(w);
    } else if is_runaway {
        shedding::cut_largest(w, growth);
        refresh(w);
    }
}
