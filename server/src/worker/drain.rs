//! A worker's part in a graceful shutdown: telling its services, and saying when it is done.
//!
//! Clients are drained first. Outbound connections are told only when the whole server is done
//! with its clients, as their requests may need those connections.

use super::callback;
use super::state::{ConnEvent, WorkerContext};
use crate::conn::{Flags, opening};
use crate::shared::messages::{Command, DrainReason, Report};
use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

pub(super) fn begin(w: &mut WorkerContext, why: DrainReason) {
    w.table.cx_mut().is_draining = true;
    for service in w.state.services.ids() {
        w.driver(service).on_drain_start(w, service, why);
        callback::end(w);
    }
    if let Some(executor) = &mut w.state.executor {
        executor.waits.finish_drain_waits();
    }
    tell_all(w);
}

pub(super) fn include_outbound(w: &mut WorkerContext) {
    w.state.drain.includes_outbound = true;
    tell_all(w);
}

fn tell_all(w: &mut WorkerContext) {
    for index in 0..w.table.slots() {
        if w.table.get(index).is_some() {
            tell(w, index);
        }
    }
}

/// Runs a connection's `on_drain`, if the server drains and the connection's turn has come.
pub(super) fn tell(w: &mut WorkerContext, index: usize) {
    let is_due = w.state.drain.includes_outbound || !w.table[index].is_outbound();
    if !(w.table.cx().is_draining && is_due) {
        return;
    }
    let (conn, cx) = w.table.mark_dirty(index);
    if conn.is_opening() {
        opening::hurry(conn, cx, w.lp.now());
    } else if !conn.set(Flags::DRAINED, true) {
        callback::notify(w, index, ConnEvent::Drain);
    }
}

/// Updates the server's counts of workers that a shutdown waits for, and acts if this was the last.
pub(super) fn publish(w: &mut WorkerContext) {
    let (state, shared) = (&*w.state, w.state.shared.clone());
    let is_serving = w.table.inbound() > 0
        || !state.outboxes.are_delivered()
        || !state.forward_budget.is_unused()
        || !state.continuations.is_empty()
        || (state.executor.as_ref()).is_some_and(|executor| executor.has_awaited_tasks())
        || state.datagrams.has_output();
    let drain = &mut w.state.drain;
    let is_busy = is_serving || w.table.outbound() > 0;
    if recount(&shared.busy_workers, &mut drain.is_done, !is_busy) {
        shared.status.report(Report::Drained);
    }
    if recount(
        &shared.serving_workers,
        &mut drain.is_done_serving,
        !is_serving,
    ) && !drain.includes_outbound
    {
        (0..shared.workers()).for_each(|worker| shared.command(worker, Command::DrainOutbound));
    }
}

/// Counts the worker in or out. True if that leaves no worker in the count.
fn recount(count: &AtomicUsize, was_done: &mut bool, is_done: bool) -> bool {
    match (mem::replace(was_done, is_done), is_done) {
        (true, false) => _ = count.fetch_add(1, SeqCst),
        (false, true) => return count.fetch_sub(1, SeqCst) == 1,
        _ => {}
    }
    false
}

/// Once every worker has done this, the mailboxes can close without losing an accepted post.
pub(super) fn stop_posting(w: &mut WorkerContext) {
    w.state.outboxes.close();
    w.state.outboxes.flush(true);
    (w.state.shared.status).report(Report::StoppedPosting(w.state.index));
}
