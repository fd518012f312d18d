//! The server's count of connections, from accept to close, and whether there is room for another.

use crate::conn::{Account, ListenerIndex};
use crossbeam_utils::CachePadded;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

/// The unit in which `ConnLimiter::total` counts reserved descriptors.
///
/// A second descriptor is reserved for each client until its `on_open`, where the service may
/// connect outward for it. Without that, a flood of clients would leave a proxy none for its upstreams.
const RESERVED_FD: u64 = 1 << 32;
/// Each listener can have this many clients, however many the other listeners have.
const GUARANTEED: usize = 64;
/// Stands for a listener without a `max_connections` of its own.
const SHARES_LIMIT: usize = 0;

pub(crate) struct ConnLimiter {
    /// The server's `limits.max_connections`.
    max: AtomicUsize,
    /// The descriptors that there are for connections.
    fds: AtomicUsize,
    /// Connections in the low half, and reserved descriptors in the high half.
    total: CachePadded<AtomicU64>,
    /// The files that the connections' output keeps open.
    files: Account,
    /// By listener.
    listeners: Vec<CachePadded<ListenerCount>>,
    /// How many of the listeners accept connections, unlike those for UDP.
    acceptors: usize,
    /// An acceptor has paused, and must be told when there is room.
    is_awaited: AtomicBool,
    notify: Box<dyn Fn() + Send + Sync>,
    by_worker: Vec<CachePadded<AtomicUsize>>,
}

#[derive(Default)]
struct ListenerCount {
    count: AtomicUsize,
    own_max: AtomicUsize,
}

impl ConnLimiter {
    /// `notify` tells the acceptors that there is room again. There is no limit at first.
    pub(crate) fn new(
        workers: usize,
        (listeners, acceptors): (usize, usize),
        notify: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self {
            max: usize::MAX.into(),
            fds: usize::MAX.into(),
            total: CachePadded::default(),
            files: Account::default(),
            listeners: (0..listeners).map(|_| CachePadded::default()).collect(),
            acceptors,
            is_awaited: AtomicBool::new(false),
            notify: Box::new(notify),
            by_worker: (0..workers).map(|_| CachePadded::default()).collect(),
        }
    }

    /// `own` has each listener's replacement for `max`.
    pub(crate) fn set_limits(
        &self,
        max: usize,
        fds: usize,
        own: impl Iterator<Item = Option<usize>>,
    ) {
        self.max.store(max, SeqCst);
        self.fds.store(fds, SeqCst);
        for (listener, own) in self.listeners.iter().zip(own) {
            listener.own_max.store(own.unwrap_or(SHARES_LIMIT), SeqCst);
        }
        self.notify_if_awaited();
    }

    /// The limit that applies to a listener.
    pub(super) fn max(&self, listener: ListenerIndex) -> usize {
        match self.listener(listener).own_max.load(SeqCst) {
            SHARES_LIMIT => self.max.load(SeqCst),
            own => own,
        }
    }

    /// Whether a listener may accept. If not, the acceptors are notified when a connection ends.
    pub(crate) fn has_room(&self, listener: ListenerIndex) -> bool {
        self.or_await(|| {
            let count = self.listener(listener).count.load(SeqCst);
            self.admits(listener, count, self.total.load(SeqCst))
        })
    }

    /// Counts a client and its reserved descriptor, if its listener [has room](Self::has_room).
    pub(crate) fn admit(&self, listener: ListenerIndex) -> bool {
        self.or_await(|| {
            let count = self.listener(listener).count.fetch_add(1, SeqCst);
            let add = |total| {
                let has_room = self.admits(listener, count, total);
                has_room.then_some(total + 1 + RESERVED_FD)
            };
            let is_admitted = self.total.fetch_update(SeqCst, SeqCst, add).is_ok();
            if !is_admitted {
                self.listener(listener).count.fetch_sub(1, SeqCst);
            }
            is_admitted
        })
    }

    /// Whether a listener that has `count` clients may take another.
    fn admits(&self, listener: ListenerIndex, count: usize, total: u64) -> bool {
        let (connections, reserved) = (
            (total % RESERVED_FD) as usize,
            (total / RESERVED_FD) as usize,
        );
        let (max, fds) = (self.max(listener), self.fds_without_files());
        let guaranteed = match self.acceptors {
            0 | 1 => 0,
            acceptors => (fds / 8 / acceptors).clamp(1, GUARANTEED),
        };
        if count < guaranteed.min(max) {
            return connections + reserved < fds;
        }
        // Those for the other listeners' guaranteed clients, and the one that each reserves at first.
        let kept_fds = self.acceptors.saturating_sub(1) * (guaranteed + 1);
        let counted = match self.listener(listener).own_max.load(SeqCst) {
            SHARES_LIMIT => connections.saturating_sub(self.counted_apart()),
            _ => count,
        };
        counted < max && connections + reserved + kept_fds < fds
    }

    fn fds_without_files(&self) -> usize {
        self.fds.load(SeqCst).saturating_sub(self.files.total())
    }

    /// The server's connections, in both directions.
    pub(crate) fn connections(&self) -> usize {
        (self.total.load(Relaxed) % RESERVED_FD) as usize
    }

    pub(crate) fn files(&self) -> &Account {
        &self.files
    }

    /// Whether the queued files take as many descriptors as are left.
    pub(crate) fn lacks_descriptors(&self) -> bool {
        let files = self.files.total();
        files > 0 && files + self.connections() >= self.fds_without_files()
    }

    /// Whether the connections and their files have taken all but a sixteenth of the descriptors.
    pub(crate) fn is_out_of_fds(&self) -> bool {
        self.connections() + self.fds.load(SeqCst) / 16 >= self.fds_without_files()
    }

    /// The clients of the listeners that have a limit of their own.
    fn counted_apart(&self) -> usize {
        let apart = (self.listeners.iter()).filter(|one| one.own_max.load(SeqCst) != SHARES_LIMIT);
        apart.map(|one| one.count.load(SeqCst)).sum()
    }

    /// The second try finds room that was freed before the flag was set.
    fn or_await(&self, has_room: impl Fn() -> bool) -> bool {
        has_room() || {
            self.is_awaited.store(true, SeqCst);
            has_room()
        }
    }

    /// Undoes [`admit`](Self::admit), because no client was waiting after all.
    pub(super) fn cancel(&self, listener: ListenerIndex) {
        self.listener(listener).count.fetch_sub(1, SeqCst);
        self.subtract(1 + RESERVED_FD);
    }

    /// For a client that has had its `on_open`, or never will.
    pub(crate) fn release_reserved_fd(&self) {
        self.subtract(RESERVED_FD);
    }

    /// Counts an outbound connection. That is never refused, since a proxy at its limit must still
    /// reach its upstreams. Accepting pauses until there is room again.
    pub(crate) fn add_outbound(&self, worker: usize) {
        self.total.fetch_add(1, SeqCst);
        self.assign(worker);
    }

    /// Counts a connection that an upgrade has kept, whatever the limits are.
    #[cfg(feature = "upgrade")]
    pub(crate) fn add_inherited(&self, worker: usize, listener: ListenerIndex, reserves_fd: bool) {
        if let Some(listener) = self.listeners.get(usize::from(listener)) {
            listener.count.fetch_add(1, SeqCst);
        }
        self.total
            .fetch_add(1 + u64::from(reserves_fd) * RESERVED_FD, SeqCst);
        self.assign(worker);
    }

    /// Counts a client that has been admitted toward a worker's load.
    pub(crate) fn assign(&self, worker: usize) {
        self.by_worker[worker].fetch_add(1, Relaxed);
    }

    pub(crate) fn reassign(&self, from: usize, to: usize) {
        self.by_worker[from].fetch_sub(1, Relaxed);
        self.assign(to);
    }

    /// For a connection whose socket has been closed.
    pub(crate) fn release(&self, worker: usize, listener: ListenerIndex) {
        self.by_worker[worker].fetch_sub(1, Relaxed);
        if let Some(listener) = self.listeners.get(usize::from(listener)) {
            listener.count.fetch_sub(1, SeqCst);
        }
        self.subtract(1);
    }

    /// A worker's number of connections.
    pub(crate) fn load(&self, worker: usize) -> usize {
        self.by_worker[worker].load(Relaxed)
    }

    fn listener(&self, index: ListenerIndex) -> &ListenerCount {
        &self.listeners[usize::from(index)]
    }

    fn subtract(&self, amount: u64) {
        self.total.fetch_sub(amount, SeqCst);
        self.notify_if_awaited();
    }

    /// Tells the acceptors that have paused to look for room again.
    pub(crate) fn notify_if_awaited(&self) {
        if self.is_awaited.load(SeqCst) && self.is_awaited.swap(false, SeqCst) {
            (self.notify)();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many clients each listener gets, when they fill up one after the other.
    fn fill<const N: usize>(max: usize, fds: usize, own: [Option<usize>; N]) -> [usize; N] {
        let limiter = ConnLimiter::new(1, (N, N), || ());
        limiter.set_limits(max, fds, own.into_iter());
        std::array::from_fn(|listener| {
            let admitted = (0..).take_while(|_| limiter.admit(listener as ListenerIndex));
            admitted.inspect(|_| limiter.release_reserved_fd()).count()
        })
    }

    #[test]
    fn a_full_listener_leaves_room_for_the_others() {
        assert_eq!(fill(1000, 10_000, [None]), [1000]);
        assert_eq!(fill(1000, 10_000, [None; 3]), [1000, 64, 64]);
        assert_eq!(fill(2, 10_000, [None; 2]), [2, 2]);
        assert_eq!(fill(10_000, 10_000, [None; 2]), [9935, 64]);
    }

    #[test]
    fn a_listener_with_its_own_limit_is_counted_apart() {
        assert_eq!(fill(100, 10_000, [Some(500), None]), [500, 100]);
        assert_eq!(fill(100, 10_000, [None, Some(500)]), [100, 500]);
        assert_eq!(fill(100, 10_000, [None, Some(3)]), [100, 3]);
    }
}
