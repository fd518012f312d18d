//! How much of `limits.max_buffered` the workers use, and what that leaves for each connection.

use crate::conn::Account;
use crossbeam_utils::CachePadded;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// However tight memory is, a connection may hold between these two sizes, as the number of
/// connections allows. So small requests are served throughout.
const LEAST_ALLOWANCE: (usize, usize) = (1 << 10, 8 << 10);

/// So many small grants together take a 16th of the budget.
const SMALL_GRANTS: usize = 16;

/// Connections that may be cut off for their memory, and whose sizes the workers therefore compare.
#[derive(Clone, Copy)]
pub(crate) enum Holders {
    /// Their peers don't keep up.
    Laggards,
    /// They have input that they cannot finish, since the server is full.
    Waiters,
}

/// What one worker has published.
struct WorkerUsage {
    /// The buffers of its connections.
    held: AtomicUsize,
    /// The part of `held` that is in frames which have a large grant.
    in_grants: AtomicUsize,
    account: Account,
    subscriptions: AtomicUsize,
    /// For each kind of [`Holders`]: the size of the largest, and of all together.
    holders: [[AtomicUsize; 2]; 2],
    /// Some of its connections wait for memory.
    is_waiting: AtomicBool,
}

pub(crate) struct MemoryBudget {
    max: AtomicUsize,
    workers: Vec<CachePadded<WorkerUsage>>,
    /// The room that connections have been granted to finish large frames.
    granted: AtomicUsize,
    /// How many connections have been granted room for a small frame.
    small_grants: AtomicUsize,
    /// All workers have been told that memory or descriptors are short.
    is_alarmed: AtomicBool,
}

impl MemoryBudget {
    pub(super) fn new(accounts: impl Iterator<Item = Account>) -> Self {
        let usage = |account| WorkerUsage {
            held: 0.into(),
            in_grants: 0.into(),
            account,
            subscriptions: 0.into(),
            holders: Default::default(),
            is_waiting: false.into(),
        };
        Self {
            max: usize::MAX.into(),
            workers: accounts.map(usage).map(CachePadded::new).collect(),
            granted: 0.into(),
            small_grants: 0.into(),
            is_alarmed: false.into(),
        }
    }

    pub(super) fn set_max(&self, max: usize) {
        self.max.store(max, Relaxed);
    }

    pub(crate) fn max(&self) -> usize {
        self.max.load(Relaxed)
    }

    pub(crate) fn account(&self, worker: usize) -> &Account {
        &self.workers[worker].account
    }

    /// Notes what a worker's connections hold, and returns the whole server's usage.
    pub(crate) fn publish(&self, worker: usize, held: usize, in_grants: usize) -> Usage {
        self.workers[worker].held.store(held, Relaxed);
        self.workers[worker].in_grants.store(in_grants, Relaxed);
        let used = |one: &CachePadded<WorkerUsage>| {
            one.held.load(Relaxed) + one.account.total() + one.subscriptions.load(Relaxed)
        };
        Usage {
            total: self.workers.iter().map(used).sum(),
            max: self.max.load(Relaxed),
            in_grants: self
                .workers
                .iter()
                .map(|one| one.in_grants.load(Relaxed))
                .sum(),
        }
    }

    /// True if the shortage has just begun, so that the other workers must be told.
    pub(crate) fn raise_alarm(&self, is_short: bool) -> bool {
        self.is_alarmed.load(Relaxed) != is_short
            && !self.is_alarmed.swap(is_short, Relaxed)
            && is_short
    }

    /// Reserves the room for a frame. Grants share a quarter of the budget, but there is always one.
    pub(crate) fn take_grant(&self, room: usize) -> bool {
        let most = self.max.load(Relaxed) / 4;
        let take = |granted: usize| {
            granted
                .checked_add(room)
                .filter(|&sum| granted == 0 || sum <= most)
        };
        self.granted.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    pub(crate) fn return_grant(&self, room: usize) {
        self.granted.fetch_sub(room, Relaxed);
    }

    /// Reserves the room for a small frame. All of those together must leave the last quarter to the large grants.
    pub(crate) fn take_small_grant(&self, usage: Usage) -> bool {
        let room = usage.eighths(6).saturating_sub(usage.without_grants());
        let most = SMALL_GRANTS.min(room / usage.small_frame());
        let take = |taken| (taken < most).then_some(taken + 1);
        self.small_grants
            .fetch_update(Relaxed, Relaxed, take)
            .is_ok()
    }

    pub(crate) fn return_small_grant(&self) {
        self.small_grants.fetch_sub(1, Relaxed);
    }

    pub(crate) fn set_waiting(&self, worker: usize, is_waiting: bool) {
        self.workers[worker].is_waiting.store(is_waiting, Relaxed);
    }

    /// Whether a connection of any other worker waits for memory.
    pub(crate) fn is_awaited_by_others(&self, worker: usize) -> bool {
        let mut all = self.workers.iter().enumerate();
        all.any(|(other, one)| other != worker && one.is_waiting.load(Relaxed))
    }

    /// Notes the size of a worker's largest holder of one kind and of all, and returns the same for the
    /// other workers. `None` if the worker had none before, as the others may have yet to note theirs.
    pub(crate) fn compare(
        &self,
        worker: usize,
        kind: Holders,
        sizes: impl Iterator<Item = usize> + Clone,
    ) -> Option<(usize, usize)> {
        let of = |worker: usize| &self.workers[worker].holders[kind as usize];
        of(worker)[1].store(sizes.clone().sum(), Relaxed);
        let before = of(worker)[0].swap(sizes.max().unwrap_or(0), Relaxed);
        let others = |which: usize| {
            let others = (0..self.workers.len()).filter(move |&other| other != worker);
            others.map(move |other| of(other)[which].load(Relaxed))
        };
        (before > 0).then(|| (others(0).max().unwrap_or(0), others(1).sum()))
    }

    pub(crate) fn set_subscription_bytes(&self, worker: usize, bytes: usize) {
        self.workers[worker].subscriptions.store(bytes, Relaxed);
    }

    /// What is left of the quarter of the budget that subscriptions may take.
    pub(crate) fn room_for_subscriptions(&self) -> usize {
        let used = self
            .workers
            .iter()
            .map(|one| one.subscriptions.load(Relaxed));
        (self.max.load(Relaxed) / 4).saturating_sub(used.sum())
    }
}

/// The whole server's use of its budget, at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub(crate) total: usize,
    pub(crate) max: usize,
    /// The part of `total` that is in frames which have a large grant.
    in_grants: usize,
}

impl Usage {
    pub(crate) const UNLIMITED: Self = Self {
        total: 0,
        max: usize::MAX,
        in_grants: 0,
    };

    pub(crate) fn eighths(self, eighths: usize) -> usize {
        self.max / 8 * eighths
    }

    /// From half of the budget on, connections have an allowance.
    pub(crate) fn is_tight(self) -> bool {
        self.total >= self.eighths(4)
    }

    /// From three quarters on, what is left is kept for grants.
    pub(crate) fn is_scarce(self) -> bool {
        self.total >= self.eighths(6)
    }

    /// From thirteen sixteenths on, apart from the grants, only connections that have kept to
    /// small exchanges are read. So one large reply more doesn't fill the budget and stop those too.
    pub(crate) fn is_nearly_full(self) -> bool {
        self.without_grants() >= self.max / 16 * 13
    }

    fn without_grants(self) -> usize {
        self.total
            .saturating_sub(self.in_grants.min(self.eighths(2)))
    }

    /// The size up to which a frame can get a small grant.
    pub(crate) fn small_frame(self) -> usize {
        (self.max / 16 / SMALL_GRANTS).max(1)
    }

    pub(crate) fn is_full(self) -> bool {
        self.total >= self.max
    }

    pub(crate) fn is_over_by(self, bytes: usize) -> bool {
        self.total >= self.max.saturating_add(bytes)
    }

    /// What one of this many connections may hold before it is slowed: an eighth of the room below
    /// five eighths of the budget. So the more that others hold, the less each gets, and some room stays for a newcomer.
    pub(crate) fn allowance(self, connections: usize) -> usize {
        if !self.is_tight() {
            return usize::MAX;
        }
        let least = self.max / 16 / connections.max(1);
        let room = self.eighths(5).saturating_sub(self.total);
        (room / 8).max(least.clamp(LEAST_ALLOWANCE.0, LEAST_ALLOWANCE.1))
    }
}
