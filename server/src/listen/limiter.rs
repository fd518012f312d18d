//! The server's count of connections, from accept to close.

use crossbeam_utils::CachePadded;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

/// A client keeps a second descriptor free until its `on_open`, where the service may connect for
/// it. Without that, a flood of clients would leave a proxy none for its upstreams.
const SPARE: u64 = 1 << 32;

pub(crate) struct ConnLimiter {
    max: AtomicUsize,
    room: AtomicUsize,
    /// ConnLimiter, and spares in units of `SPARE`.
    taken: CachePadded<AtomicU64>,
    /// An acceptor has paused for lack of a seat.
    wanted: AtomicBool,
    /// Tells the acceptors to go on.
    announce: Box<dyn Fn() + Send + Sync>,
    by_worker: Vec<CachePadded<AtomicUsize>>,
}

impl ConnLimiter {
    pub(crate) fn new(workers: usize, announce: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            max: usize::MAX.into(),
            room: usize::MAX.into(),
            taken: CachePadded::default(),
            wanted: AtomicBool::new(false),
            announce: Box::new(announce),
            by_worker: (0..workers).map(|_| CachePadded::default()).collect(),
        }
    }

    pub(super) fn max(&self) -> usize {
        self.max.load(SeqCst)
    }

    /// `room` is how many descriptors there are for connections.
    pub(crate) fn set_max(&self, max: usize, room: usize) {
        self.max.store(max, SeqCst);
        self.room.store(room, SeqCst);
        self.announce_if_wanted();
    }

    #[cfg(feature = "testing")]
    pub(crate) fn has_room(&self) -> bool {
        self.admits(self.taken.load(SeqCst))
    }

    fn admits(&self, taken: u64) -> bool {
        let (seats, spares) = ((taken % SPARE) as usize, (taken / SPARE) as usize);
        seats < self.max() && seats + spares < self.room.load(SeqCst)
    }

    /// Takes a seat with a spare. If there is none, the next free one is announced.
    pub(crate) fn take(&self) -> bool {
        let take = || {
            self.taken
                .fetch_update(SeqCst, SeqCst, |n| self.admits(n).then_some(n + 1 + SPARE))
                .is_ok()
        };
        // The second try finds a seat that was freed before the flag was up.
        take() || {
            self.wanted.store(true, SeqCst);
            take()
        }
    }

    /// Undoes `take`.
    pub(super) fn give_back(&self) {
        self.free(1 + SPARE);
    }

    /// For a client that has had its `on_open`, or never will.
    pub(crate) fn free_spare(&self) {
        self.free(SPARE);
    }

    fn free(&self, amount: u64) {
        self.taken.fetch_sub(amount, SeqCst);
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
        self.free(1);
    }

    pub(crate) fn load(&self, worker: usize) -> usize {
        self.by_worker[worker].load(Relaxed)
    }
}
