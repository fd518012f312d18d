//! Giving memory back: spare buffers and, above `limits.max_buffered`, the largest holders.

use super::{Host, Mail, Service};
use crate::conn::CloseReason;
use coreloop_loop::Loop;
use crossbeam_utils::CachePadded;
use std::cmp::Reverse;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

const TRIM_EVERY: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Account {
    held: AtomicUsize,
    /// At least what its largest connection holds. Shedding makes it exact.
    most_held: AtomicUsize,
    /// A `Mail::Shed` is on its way.
    asked: AtomicBool,
}

/// What each worker's connections hold.
pub(super) struct MemoryBudget {
    max: AtomicUsize,
    accounts: Vec<CachePadded<Account>>,
}

impl MemoryBudget {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            max: usize::MAX.into(),
            accounts: (0..workers).map(|_| CachePadded::default()).collect(),
        }
    }

    #[inline]
    fn max(&self) -> usize {
        self.max.load(Relaxed)
    }

    pub(super) fn set_max(&self, max: usize) {
        self.max.store(max, Relaxed);
    }

    fn total(&self) -> usize {
        self.accounts
            .iter()
            .map(|account| account.held.load(Relaxed))
            .sum()
    }

    /// Each worker, with the most that one of its connections may hold.
    fn largest(&self) -> impl Iterator<Item = (usize, usize)> {
        self.accounts
            .iter()
            .map(|account| account.most_held.load(Relaxed))
            .zip(0..)
    }
}

impl<S: Service> Host<S> {
    /// Ends a turn. Small changes stay private, so that a steady exchange shares no cache line.
    #[inline]
    pub(super) fn publish_memory(&mut self) {
        let (change, ledger) = (
            self.table.common.held.abs_diff(self.published_held),
            &self.core.crew.ledger,
        );
        if change > 0 && change >= ledger.max() / 256 / ledger.accounts.len() {
            self.publish_account();
        }
    }

    /// Ends a turn. A burst to many connections would otherwise pay for fresh pages each time.
    #[inline]
    pub(super) fn trim_pool_later(&mut self, lp: &mut Loop<Self>) {
        if self.table.common.pool.has_surplus() && !mem::replace(&mut self.will_trim, true) {
            lp.after(TRIM_EVERY, |host, _| {
                host.table.common.pool.trim();
                host.will_trim = false;
            });
        }
    }

    /// If the server is over its limit, asks the worker with the largest holder to shed.
    pub(super) fn publish_account(&mut self) {
        self.published_held = self.table.common.held;
        let ledger = &self.core.crew.ledger;
        ledger.accounts[self.core.index]
            .held
            .store(self.table.common.held, Relaxed);
        ledger.accounts[self.core.index]
            .most_held
            .store(self.table.common.most_held, Relaxed);
        if ledger.total() > ledger.max()
            && let Some((1.., worker)) = ledger.largest().max()
            && !ledger.accounts[worker].asked.swap(true, Relaxed)
        {
            self.core.crew.mail(worker, Mail::Shed);
        }
    }

    /// Closes connections, largest first, while the server is over and no other worker has a larger.
    pub(super) fn shed(&mut self) {
        let (ledger, me) = (&self.core.crew.ledger, self.core.index);
        ledger.accounts[me].asked.store(false, Relaxed);
        let elsewhere = ledger
            .total()
            .saturating_sub(ledger.accounts[me].held.load(Relaxed));
        let rival = ledger
            .largest()
            .filter(|&(_, worker)| worker != me)
            .max()
            .map_or(0, |(held, _)| held);

        let sizes = (0..self.table.slots())
            .filter_map(|index| Some((self.table.get(index)?.held(), index)));
        let mut holders: Vec<_> = sizes.filter(|&(held, _)| held > 0).collect();
        holders.sort_unstable_by_key(|&holder| Reverse(holder));
        self.table.common.most_held = 0;
        for (held, index) in holders {
            if held < rival || elsewhere + self.table.common.held <= ledger.max() {
                self.table.common.most_held = held;
                break;
            }
            let (conn, common) = self.table.edit(index);
            conn.kill(CloseReason::MemoryLimit, common);
        }
        self.publish_account();
    }
}
