//! Counting a message or a file once, however many connections and workers have it queued.

use super::account::{Account, Charge};
use crate::sys::Mutex;
use bytes::Bytes;
use crossbeam_utils::CachePadded;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::hash_map::Entry;
use std::fs::File;
use std::hash::BuildHasher;
use std::sync::{Arc, MutexGuard};

/// About what the registry and the reference counts take for one message.
const OVERHEAD: usize = 160;
const SHARDS: usize = 16;

/// An address, and the length of the message there or else zero.
type Key = (usize, usize);
/// For each key, how many registrations it has, and its one charge.
type Shard = FxHashMap<Key, (usize, Charge)>;

/// The shared messages and the files that a server has queued.
#[derive(Clone, Default)]
pub(crate) struct SharingRegistry(Arc<[CachePadded<Mutex<Shard>>; SHARDS]>);

impl SharingRegistry {
    /// The same bytes, which count toward `account` until the last clone of the result is dropped.
    /// They are not counted again if they are registered already.
    pub(crate) fn register(&self, bytes: &Bytes, account: &Account) -> Bytes {
        Bytes::from_owner(Registered {
            _registration: self.add(key(bytes), account, bytes.len() + OVERHEAD),
            value: bytes.clone(),
        })
    }

    /// Counts one descriptor in the same way.
    pub(super) fn register_file(&self, file: Arc<File>, account: &Account) -> QueuedFile {
        Box::new(Registered {
            _registration: self.add((Arc::as_ptr(&file).addr(), 0), account, 1),
            value: file,
        })
    }

    fn add(&self, key: Key, account: &Account, amount: usize) -> Registration {
        let first = || (0, account.charge(amount));
        self.shard(key).entry(key).or_insert_with(first).0 += 1;
        Registration(key, self.clone())
    }

    fn shard(&self, key: Key) -> MutexGuard<'_, Shard> {
        let shard = &self.0[(FxBuildHasher.hash_one(key) >> 32) as usize % SHARDS];
        shard.lock()
    }
}

#[inline]
pub(super) fn key(bytes: &Bytes) -> Key {
    (bytes.as_ptr().addr(), bytes.len())
}

pub(super) type QueuedFile = Box<Registered<Arc<File>>>;

pub(super) struct Registered<T> {
    /// This is dropped first, while no other value can have the address.
    _registration: Registration,
    pub(super) value: T,
}

impl AsRef<[u8]> for Registered<Bytes> {
    fn as_ref(&self) -> &[u8] {
        &self.value
    }
}

struct Registration(Key, SharingRegistry);

impl Drop for Registration {
    fn drop(&mut self) {
        let mut shard = self.1.shard(self.0);
        if let Entry::Occupied(mut entry) = shard.entry(self.0) {
            entry.get_mut().0 -= 1;
            if entry.get().0 == 0 {
                entry.remove();
            }
        }
        if shard.is_empty() {
            shard.shrink_to(64);
        }
    }
}
