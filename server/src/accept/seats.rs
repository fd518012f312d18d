//! The server's count of connections, from accept to close.

use crossbeam_utils::CachePadded;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

pub(crate) struct Seats {
    max: AtomicUsize,
    taken: CachePadded<AtomicUsize>,
    /// An acceptor has paused for lack of a seat.
    wanted: AtomicBool,
    /// Tells the acceptors to go on.
    announce: Box<dyn Fn() + Send + Sync>,
    by_worker: Vec<CachePadded<AtomicUsize>>,
}

impl Seats {
    pub(crate) fn new(workers: usize, announce: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            max: usize::MAX.into(),
            taken: CachePadded::default(),
            wanted: AtomicBool::new(false),
            announce: Box::new(announce),
            by_worker: (0..workers).map(|_| CachePadded::default()).collect(),
        }
    }

    pub(super) fn max(&self) -> usize {
        self.max.load(SeqCst)
    }

    pub(crate) fn set_max(&self, max: usize) {
        self.max.store(max, SeqCst);
        self.announce_if_wanted();
    }

    #[cfg(feature = "testing")]
    pub(crate) fn has_room(&self) -> bool {
        self.taken.load(SeqCst) < self.max()
    }

    /// If there is no seat, the next free one is announced.
    pub(crate) fn take(&self) -> bool {
        let take = || {
            self.taken
                .fetch_update(SeqCst, SeqCst, |n| (n < self.max()).then_some(n + 1))
                .is_ok()
        };
        // The second try finds a seat that was freed before the flag was up.
        take() || {
            self.wanted.store(true, SeqCst);
            take()
        }
    }

    pub(super) fn give_back(&self) {
        self.taken.fetch_sub(1, SeqCst);
        self.announce_if_wanted();
    }

    fn announce_if_wanted(&self) {
        if self.wanted.load(SeqCst) && self.wanted.swap(false, SeqCst) {
            (self.announce)();
        }
    }

    /// For an outbound connection, which is never refused: a proxy at its limit must still reach
    /// its upstreams. Accepting pauses until there is room again.
    pub(crate) fn squeeze_in(&self, worker: usize) {
        self.taken.fetch_add(1, SeqCst);
        self.assign(worker);
    }

    /// Counts a seat that has been taken toward a worker.
    pub(crate) fn assign(&self, worker: usize) {
        self.by_worker[worker].fetch_add(1, Relaxed);
    }

    pub(crate) fn reassign(&self, from: usize, to: usize) {
        self.by_worker[from].fetch_sub(1, Relaxed);
        self.assign(to);
    }

    /// Frees a seat that was assigned.
    pub(crate) fn vacate(&self, worker: usize) {
        self.by_worker[worker].fetch_sub(1, Relaxed);
        self.give_back();
    }

    pub(crate) fn load(&self, worker: usize) -> usize {
        self.by_worker[worker].load(Relaxed)
    }
}
