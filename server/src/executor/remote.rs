//! Reaching an executor from any thread by its number, also after it has gone.

use super::remote_wakes::RemoteWakes;
use super::run_queue::Slot;
use coreloop_loop::TimerId;
use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};

/// A waker has this many bits for the index of its executor.
pub(super) const INDEX_BITS: u32 = 12;
const EXECUTORS: usize = 1 << INDEX_BITS;

/// The process's executors. The table is all zeros at first, so only the used part takes memory.
static REMOTES: [CachePadded<RwLock<Option<Arc<Remote>>>>; EXECUTORS] =
    [const { CachePadded::new(RwLock::new(None)) }; EXECUTORS];

/// Names an executor. A later executor may have the same index, but not the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ExecutorId(u32);

/// What an executor is told through its worker's mailbox.
pub(crate) enum Notice {
    /// Other threads have woken tasks.
    Woken,
    /// Something was dropped where its worker could not be reached.
    Release(Resource),
}

/// What a future or a handle holds in its executor.
#[derive(Clone, Copy)]
pub(crate) enum Resource {
    Timer(TimerId),
    Wait { key: u32 },
    ConnHandle { key: u32, serial: u32 },
}

struct Remote {
    id: ExecutorId,
    wakes: RemoteWakes,
    notify: Box<dyn Fn(Notice) + Send + Sync>,
}

/// An executor's entry in the table, which is removed when this is dropped.
pub(super) struct Registration(Arc<Remote>);

impl Registration {
    pub(super) fn new(notify: Box<dyn Fn(Notice) + Send + Sync>) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let ids = (0..2 * EXECUTORS).map(|_| ExecutorId(NEXT.fetch_add(1, Relaxed)));
        let lock = |id: ExecutorId| REMOTES[id.index()].write();
        let (id, mut entry) = ids
            .map(|id| (id, lock(id).unwrap_or_else(PoisonError::into_inner)))
            .find(|(_, entry)| entry.is_none())
            .expect("at most 4,096 workers of one process run tasks at the same time");
        let wakes = RemoteWakes::default();
        Self(entry.insert(Arc::new(Remote { id, wakes, notify })).clone())
    }

    pub(super) fn id(&self) -> ExecutorId {
        self.0.id
    }

    pub(super) fn take_woken(&self) -> impl Iterator<Item = Slot> + use<> {
        self.0.wakes.take().into_iter()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let entry = REMOTES[self.0.id.index()].write();
        *entry.unwrap_or_else(PoisonError::into_inner) = None;
    }
}

impl ExecutorId {
    #[inline]
    pub(super) fn index(self) -> usize {
        self.0 as usize % EXECUTORS
    }

    /// Has the executor free `resource` in a later turn, unless the executor has gone.
    pub(crate) fn release_later(self, resource: Resource) {
        with_remote(self.index(), |remote| {
            if remote.id == self {
                (remote.notify)(Notice::Release(resource));
            }
        });
    }
}

#[inline(never)]
pub(super) fn wake(index: usize, slot: Slot) {
    with_remote(index, |remote| {
        if remote.wakes.add(slot) {
            (remote.notify)(Notice::Woken);
        }
    });
}

fn with_remote(index: usize, f: impl FnOnce(&Remote)) {
    let entry = REMOTES[index].read();
    if let Some(remote) = &*entry.unwrap_or_else(PoisonError::into_inner) {
        f(remote);
    }
}
