//! Pausing the connections of a sharded service while the worker has no budget for their requests.

use super::state::WorkerContext;
use crate::conn::Pause;

/// Pauses a connection until it is at the front of the queue, and the budget has room.
#[cold]
pub(crate) fn wait_for_budget(w: &mut WorkerContext, index: usize) {
    let (conn, _) = w.table.mark_dirty(index);
    if !conn.is_paused(Pause::FORWARDING) {
        conn.pause(Pause::FORWARDING);
        let is_high = conn.transport().priority().is_high();
        w.state.forward_budget.wait(conn.id(), is_high);
    }
}

/// True if the connection's input must wait, since it might forward more. One of high priority
/// waits only once it has forwarded.
#[inline(always)]
pub(super) fn must_wait(w: &mut WorkerContext, index: usize) -> bool {
    let budget = &w.state.forward_budget;
    let waits = budget.is_closed()
        && budget.applies_to(w.table[index].service())
        && !w.table[index].transport().priority().is_high();
    if waits {
        wait_for_budget(w, index);
    }
    waits
}

/// Sends the requests that the turn has forwarded so far. First the connections that wait add
/// theirs, for as long as there is room. `read` delivers a connection's input.
#[inline(always)]
pub(super) fn send_rounds(w: &mut WorkerContext, read: fn(&mut WorkerContext, usize)) {
    if w.state.forward_budget.is_closed() | !w.state.open_rounds.is_empty() {
        admit_and_send(w, read);
    }
}

#[inline(never)]
fn admit_and_send(w: &mut WorkerContext, read: fn(&mut WorkerContext, usize)) {
    for _ in 0..w.state.forward_budget.waiting() {
        let Some(id) = w.state.forward_budget.admit_next(&w.table.cx().memory) else {
            break;
        };
        if w.table.find(id).is_some() {
            w.table.mark_dirty(id.index()).0.resume(Pause::FORWARDING);
            read(w, id.index());
        }
    }
    // A request may forward others, as through `Worker::with`. Those wait for the next call.
    for _ in 0..w.state.open_rounds.len() {
        let (service, send) = w.state.open_rounds.remove(0);
        send(w, service);
    }
    let budget = &mut w.state.forward_budget;
    budget.close_if_awaited();
    let can_admit = budget.is_closed() && budget.has_room(&w.table.cx().memory);
    if can_admit || !w.state.open_rounds.is_empty() {
        // Unlike `stay_awake`, a post also gets a turn out of a worker that an upgrade has parked.
        w.state.outboxes.push(w.state.index, |_, _| {});
    }
}
