//! What the worker does before and after each callback of a service.

use super::state::{ConnEvent, WorkerContext, WorkerState};
use crate::conn::{ConnId, Pause, Table, relay};
use crate::observe::metrics::Activity;
use crate::shared::messages::Report;
use std::mem;
use tracing::{error, field};

/// Says what the worker is about to do, in case that stalls, and which connection the time is for.
#[inline(always)]
pub(crate) fn begin(state: &mut WorkerState, activity: Activity, conn: Option<ConnId>) {
    state.balancer.charge(conn, &state.shared.env.clock);
    if state.stats.begin(activity, conn.map_or(0, u64::from)) {
        state.shared.status.report(Report::Active(state.index));
    }
}

/// Whether the running callback has left something for [`end`] to do.
#[inline(always)]
pub(crate) fn has_follow_up(state: &WorkerState, table: &Table) -> bool {
    !state.panics.is_empty() | table.has_flush_requests()
}

/// Does what waits for the outermost callback to return: `on_panic`, and flushes that were asked for.
#[inline(always)]
pub(crate) fn end(w: &mut WorkerContext) {
    end_in_read(w, &[]);
}

/// Like [`end`], while a connection's output may refer to the read buffer.
#[inline(always)]
pub(super) fn end_in_read(w: &mut WorkerContext, read_buffer: &[u8]) {
    if has_follow_up(w.state, w.table) {
        follow_up(w, read_buffer);
    }
}

#[inline(never)]
fn follow_up(w: &mut WorkerContext, read_buffer: &[u8]) {
    // A panic within `on_panic`, as in a `with`, waits for the next callback, so that this ends.
    for (service, conn, panic) in mem::take(&mut w.state.panics) {
        w.state.stats.panics.add(1);
        if let Some(suppressed) = w.state.panic_reports.admit(w.lp.now()) {
            error!(
                conn = conn.map(field::display),
                panic = panic.message(),
                at = panic.location(),
                suppressed,
                backtrace = panic.backtrace().map(field::display),
                "a callback panicked"
            );
        }
        if let Err(error) = w.driver(service).on_panic(w, service, panic.message()) {
            w.state.failure.get_or_insert(error);
            w.lp.stop();
        }
    }
    w.table.flush_requested(read_buffer, w.lp.now());
}

/// Runs one of a connection's callbacks.
pub(super) fn notify(w: &mut WorkerContext, index: usize, event: ConnEvent) {
    w.driver_of(index).on_conn_event(w, index, event);
    end(w);
}

/// Ends one call of `on_data` that took `taken` bytes. False if the connection takes no more now.
#[inline(always)]
pub(crate) fn end_frame(
    state: &mut WorkerState,
    table: &mut Table,
    index: usize,
    taken: usize,
) -> bool {
    let conn = &table[index];
    match state.outboxes.has_posted() || conn.sink().is_some() {
        true => apply_backpressure(state, table, index, taken),
        false => conn.delivers(),
    }
}

/// Pauses a connection whose frame has gone to a worker or a sink that is behind.
#[inline(never)]
fn apply_backpressure(
    state: &mut WorkerState,
    table: &mut Table,
    index: usize,
    taken: usize,
) -> bool {
    if state.outboxes.end_frame(table[index].id(), taken) {
        table.mark_dirty(index).0.pause(Pause::OUTBOX);
    }
    relay::pause_for_sink(table, index);
    table[index].delivers() && !table[index].relays()
}
