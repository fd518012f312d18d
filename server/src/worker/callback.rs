//! What the worker does before and after each callback of a service.

use super::memory;
use super::state::{CaughtPanic, ConnEvent, WorkerContext, WorkerLoop, WorkerState};
use crate::conn::{ConnId, FollowUp, Pause, ServiceId, Table, relay};
use crate::observe::metrics::Activity;
use crate::observe::panics::Panic;
use crate::shared::messages::Report;
use std::mem;
use tracing::{error, field};

/// Says what the worker is about to do, in case that stalls, and which connection the time is for.
#[inline(always)]
pub(crate) fn begin(state: &mut WorkerState, activity: Activity, conn: Option<ConnId>) {
    state.balancer.charge(conn, &state.shared.env.clock);
    if state.stats.begin(activity, conn.map_or(0, u64::from)) {
        report_activity(state);
    }
}

#[cold]
#[inline(never)]
fn report_activity(state: &WorkerState) {
    state.shared.status.report(Report::Active(state.index));
}

/// Notes a panic that has been caught, for when the outermost callback has returned.
#[inline(always)]
pub(crate) fn note_panic(
    w: &mut WorkerContext,
    service: ServiceId,
    conn: Option<ConnId>,
    panic: Panic,
) {
    let task = None;
    note(
        w,
        CaughtPanic {
            service,
            conn,
            task,
            panic,
        },
    );
}

/// Like [`note_panic`], also for a task.
#[inline(always)]
pub(super) fn note(w: &mut WorkerContext, caught: CaughtPanic) {
    w.state.panics.push(caught);
    w.table.cx_mut().follow_up.insert(FollowUp::PANIC);
}

/// Does what waits for the outermost callback to return: `on_panic`, flushes that were asked for,
/// and a review of memory.
#[inline(always)]
pub(crate) fn end(w: &mut WorkerContext) {
    end_in_read(w, &[]);
}

/// Like [`end`], while a connection's output may refer to the read buffer.
#[inline(always)]
pub(super) fn end_in_read(w: &mut WorkerContext, read_buffer: &[u8]) {
    if w.table.has_follow_up() {
        // With the parts passed one by one, the caller can keep them in registers.
        follow_up(w.lp, w.state, w.table, read_buffer);
    }
}

#[inline(never)]
fn follow_up(lp: &mut WorkerLoop, state: &mut WorkerState, table: &mut Table, read_buffer: &[u8]) {
    let w = &mut WorkerContext { lp, state, table };
    // A panic within `on_panic`, as in a `with`, waits for the next callback, so that this ends.
    w.table.cx_mut().follow_up.remove(FollowUp::PANIC);
    for CaughtPanic {
        service,
        conn,
        task,
        panic,
    } in mem::take(&mut w.state.panics)
    {
        w.state.stats.panics.add(1);
        if let Some(suppressed) = w.state.panic_reports.admit(w.lp.now()) {
            error!(
                conn = conn.map(field::display),
                task,
                panic = panic.message(),
                at = panic.location(),
                suppressed,
                backtrace = panic.backtrace().map(field::display),
                "a {} panicked",
                task.map_or("callback", |_| "task")
            );
        }
        if let Err(error) = w.driver(service).on_panic(w, service, panic.message()) {
            w.state.failure.get_or_insert(error);
            w.lp.stop();
        }
    }
    w.table.flush_requested(read_buffer, w.lp.now());
    if w.table.cx().memory.needs_review() {
        memory::review(w, read_buffer);
    }
}

/// Runs one of a connection's callbacks.
pub(super) fn notify(w: &mut WorkerContext, index: usize, event: ConnEvent) {
    w.driver_of(index).on_conn_event(w, index, event);
    end(w);
}

/// The bytes that a connection has queued after a call of `on_data`, and whether the next call can
/// follow with no further check.
#[inline(always)]
pub(crate) fn after_frame(state: &WorkerState, table: &Table, index: usize) -> (usize, bool) {
    let conn = &table[index];
    let is_routine = !state.outboxes.causes.has_effects()
        && !table.has_follow_up()
        && conn.reads_for_service()
        && conn.sink().is_none();
    (conn.queued(), is_routine)
}

/// Ends one call of `on_data` about a frame of `taken` bytes. False if the connection takes no more now.
#[inline(always)]
pub(crate) fn end_frame(
    state: &mut WorkerState,
    table: &mut Table,
    index: usize,
    taken: usize,
) -> bool {
    let conn = &table[index];
    match state.outboxes.causes.has_effects() || conn.sink().is_some() {
        true => apply_backpressure(state, table, index, taken),
        false => conn.delivers(),
    }
}

/// Counts the posts, jobs and messages of `f` toward a connection, as if its input had caused them.
pub(crate) fn caused_by<R>(
    w: &mut WorkerContext,
    conn: Option<ConnId>,
    f: impl FnOnce(&mut WorkerContext) -> R,
) -> R {
    let is_unclaimed = w.state.outboxes.causes.reading().is_none();
    let Some(id) = conn.filter(|&id| is_unclaimed && w.table.locate(id).is_ok()) else {
        return f(w);
    };
    w.state.outboxes.causes.begin_read(id);
    let result = f(w);
    let cx = w.table.cx_mut();
    cx.follow_up -= FollowUp::MESSAGES; // No next frame waits for them.
    if w.state.outboxes.causes.end_read(cx.memory.is_tight()) {
        w.table.mark_dirty(id.index()).0.pause(Pause::IN_FLIGHT);
    }
    result
}

/// Pauses a connection that has too much in flight, or whose sink is behind.
#[inline(never)]
fn apply_backpressure(
    state: &mut WorkerState,
    table: &mut Table,
    index: usize,
    taken: usize,
) -> bool {
    let (causes, memory) = (&mut state.outboxes.causes, &mut table.cx_mut().memory);
    if causes.has_effects() {
        let must_pause = causes.end_frame(taken, memory.is_tight());
        memory.check();
        if must_pause {
            table.mark_dirty(index).0.pause(Pause::IN_FLIGHT);
        }
    }
    relay::pause_for_sink(table, index);
    table[index].delivers() && !table[index].relays()
}
