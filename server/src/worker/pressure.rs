//! What a worker remembers while the server is short of memory or descriptors.

use crate::conn::backlog::{self, PeerProgress};
use crate::conn::{ConnId, Connection, Table};
use crate::shared::budget::Usage;
use crate::shared::cause::Hold;
use coreloop_loop::Time;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// The worker's view of the budget, as of its last review.
pub(super) struct BudgetView {
    pub(super) usage: Usage,
    pub(super) lacks_descriptors: bool,
    /// The worker's own use. It keeps a change of less than `step` to itself, so that a steady
    /// exchange shares no cache line.
    pub(super) used: usize,
    pub(super) step: usize,
    /// What the running read has taken from a connection's buffer. That is freed when the read ends, and
    /// the service's copy may count already, so it is left out of `used` and `usage`.
    pub(super) being_freed: usize,
    /// The worker's queued files.
    pub(super) files: usize,
    /// The worker's use when it last offered the kernel all its output, or less if it has fallen since.
    pub(super) used_at_flush: usize,
    /// The same for when it found the budget full.
    pub(super) used_when_full: Option<usize>,
    pub(super) nearly_full_since: Option<Time>,
    pub(super) full_since: Option<Time>,
}

impl Default for BudgetView {
    fn default() -> Self {
        Self {
            usage: Usage::UNLIMITED,
            lacks_descriptors: false,
            used: 0,
            step: 0,
            being_freed: 0,
            files: 0,
            used_at_flush: 0,
            used_when_full: None,
            nearly_full_since: None,
            full_since: None,
        }
    }
}

impl BudgetView {
    #[inline]
    pub(super) fn is_short(&self) -> bool {
        self.usage.is_tight() || self.lacks_descriptors
    }
}

/// The connections that are being slowed.
#[derive(Default)]
pub(super) struct Slowed {
    /// Those that are not read until there is room, the newest first.
    pub(super) waiting: VecDeque<ConnId>,
    pub(super) grants: Vec<Grant>,
    /// Grants go to the newest and the oldest waiter in turn. So a newcomer doesn't wait behind a
    /// flood, and nobody waits for ever.
    pub(super) grants_to_oldest: bool,
    /// The worker takes no grant before this, so that the other workers get their turn.
    pub(super) next_grant: Time,
    /// Those whose input has added to the backlog of a peer that is behind.
    pub(super) producers: Vec<Hold>,
    pub(super) will_poll: bool,
}

/// Lets a connection finish a frame, whatever the allowance.
pub(super) struct Grant {
    pub(super) conn: ConnId,
    /// What is reserved for the frame.
    pub(super) room: usize,
    /// The grant is one of the small ones, and ends when the frame outgrows `room`.
    pub(super) is_small: bool,
    /// How much of the frame had come before the grant.
    pub(super) held_before: usize,
    /// How much of the frame had come at the last look.
    pub(super) arrived: usize,
}

impl Grant {
    pub(super) fn new(conn: &Connection, room: usize, is_small: bool) -> Self {
        Self {
            conn: conn.id(),
            room,
            is_small,
            held_before: backlog::unfinished(conn),
            arrived: backlog::unfinished(conn),
        }
    }
}

impl Slowed {
    pub(super) fn has_large_grant(&self, conn: ConnId) -> bool {
        self.grant_of(conn).is_some_and(|grant| !grant.is_small)
    }

    /// The bytes that have come of the frames which have a large grant. A grant is returned some time
    /// after its frame has been taken, so the connection is asked what it still holds.
    pub(super) fn in_large_grants(&self, table: &Table) -> usize {
        let held = |conn| backlog::counted_input(conn).max(backlog::unfinished(conn));
        let large = self.grants.iter().filter(|grant| !grant.is_small);
        (large.filter_map(|grant| Some(grant.arrived.min(held(table.find(grant.conn)?))))).sum()
    }

    pub(super) fn grant_of(&self, conn: ConnId) -> Option<&Grant> {
        self.grants.iter().find(|grant| grant.conn == conn)
    }

    pub(super) fn is_waiting(&self) -> bool {
        !(self.waiting.is_empty() && self.producers.is_empty())
    }
}

/// How fast the peers of the larger connections are.
#[derive(Default)]
pub(super) struct Samples {
    pub(super) by_conn: FxHashMap<ConnId, Sample>,
    pub(super) will_judge: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) at: Time,
    pub(super) progress: PeerProgress,
    /// The peer has not kept up between the last two samples.
    pub(super) lags: bool,
}

/// What a worker has freed, and the allocator may still keep from the system.
#[derive(Default)]
pub(super) struct Surplus {
    /// The most that the worker has used since it last had memory returned.
    pub(super) peak: usize,
    /// The worker's use at its last review.
    pub(super) last_use: usize,
    /// How much that use has risen and fallen since the worker last looked at the resident memory.
    pub(super) unchecked: usize,
    /// The resident memory that is neither counted nor free: the process's base, and the services' own data.
    pub(super) base: usize,
    pub(super) will_trim: bool,
    pub(super) will_release: bool,
}
