//! Serving connections of high priority ahead of the others.
//!
//! The loop reports their sockets first, and few sockets in each turn. This file keeps the end of
//! a turn short too, as a reply leaves only then, and the next request is read only afterwards.

use super::state::WorkerContext;
use coreloop_config::Priority;
use std::mem;
use tracing::warn;

/// How many connections of normal priority the end of a turn processes. This is twice as many as
/// the loop reports in a turn, so that postponed connections catch up.
const NORMAL_PER_TURN: usize = 64;
/// Of a long list, a turn processes this fraction instead. Each turn may write to a whole room, so
/// with a fixed share the members' wait would grow with the square of the room's size.
const LONG_LIST_DIVISOR: usize = 32;

/// Applies the listeners' priorities, at the start and after a reload.
pub(super) fn follow_listeners(w: &mut WorkerContext) {
    let listeners = w.table.cx().listeners.iter();
    let priorities = Vec::from_iter(listeners.map(|listener| listener.limits.priority));
    if priorities.contains(&Priority::High) {
        enable(w);
    }
    w.state.acceptor.set_priorities(w.lp, priorities);
}

/// Gives the loop priorities. If that fails, all connections are served as normal ones.
#[cold]
pub(super) fn enable(w: &mut WorkerContext) {
    if let Err(error) = w.lp.enable_priorities()
        && let Some(suppressed) = w.state.close_warnings.admit(w.lp.now())
    {
        warn!(%error, suppressed, "cannot give high priority; raise the open-file limit");
    }
}

/// Puts the connections of high priority first in `dirty`, which the caller has taken from the
/// table. Those of normal priority that exceed the turn's share go back to the table.
#[inline(never)]
pub(super) fn select(w: &mut WorkerContext, dirty: &mut Vec<usize>) {
    // The connections that earlier turns have postponed come first, and have been looked at.
    let known = mem::take(&mut w.state.turn.postponed).min(dirty.len());
    let is_high = |index: &mut usize| w.table[*index].transport().priority().is_high();
    let mut selected = mem::take(&mut w.state.turn.selected);
    selected.extend(dirty.extract_if(known.., is_high));
    let share = NORMAL_PER_TURN.max(dirty.len() / LONG_LIST_DIVISOR);
    selected.extend(dirty.drain(..share.min(dirty.len())));
    w.state.turn.postponed = dirty.len();
    w.table.swap_dirty(dirty);
    w.state.turn.selected = mem::replace(dirty, selected);
}
