//! One worker's keys, and their expiry.

use crate::{BATCH, Kv};
use coreloop::{Idle, Time, TimerId, Worker};
use hashbrown::hash_table::{self, HashTable};
use smallvec::SmallVec;
use std::hash::{BuildHasher, Hasher, RandomState};
use std::ops::ControlFlow;
use std::time::{Duration, UNIX_EPOCH};
use std::{hint, mem};

/// How many entries are freed at once after `FLUSHALL`.
const FREED_AT_ONCE: usize = 1000;

pub(crate) struct Store {
    entries: HashTable<Entry>,
    hasher: RandomState,
    /// When the store was made: on the loop's clock, and as the time since 1970.
    start: (Time, Duration),
    will_shrink: bool,
}

pub(crate) struct Entry {
    /// The key and then the value, in one allocation.
    bytes: Box<[u8]>,
    key_len: usize,
    /// The deadline in milliseconds since 1970, and the timer that removes the entry then.
    expiry: Option<Box<(i64, TimerId)>>,
}

impl Entry {
    fn key(&self) -> &[u8] {
        &self.bytes[..self.key_len]
    }

    pub(crate) fn value(&self) -> &[u8] {
        &self.bytes[self.key_len..]
    }

    pub(crate) fn set_value(&mut self, value: &[u8]) {
        if self.value().len() == value.len() {
            self.bytes[self.key_len..].copy_from_slice(value);
        } else {
            self.bytes = [self.key(), value].concat().into();
        }
    }

    pub(crate) fn expires_at(&self) -> Option<i64> {
        self.expiry.as_ref().map(|expiry| expiry.0)
    }

    fn persist(&mut self, worker: &mut Worker<Kv>) {
        if let Some(expiry) = self.expiry.take() {
            worker.cancel(expiry.1);
        }
    }
}

impl Store {
    pub(crate) fn new(worker: &Worker<Kv>) -> Self {
        let start = (worker.now(), UNIX_EPOCH.elapsed().unwrap_or_default());
        Self {
            entries: HashTable::new(),
            hasher: RandomState::new(),
            start,
            will_shrink: false,
        }
    }

    /// Milliseconds since 1970, on a clock that never jumps.
    pub(crate) fn now(&self, worker: &Worker<Kv>) -> i64 {
        millis_since_1970(self.start, worker)
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Brings the entries of `keys` into the CPU's cache. A lookup has three cache misses in a row.
    /// These loops are so short that the CPU overlaps the misses of all keys.
    pub(crate) fn prefetch<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) {
        let keys: SmallVec<[_; BATCH]> = keys.filter(|key| key.len() <= 256).collect();
        if keys.len() > 1 {
            let hashes: SmallVec<[_; BATCH]> =
                keys.iter().map(|key| hash_of(&self.hasher, key)).collect();
            let likely: SmallVec<[_; BATCH]> = hashes
                .iter()
                .filter_map(|&hash| self.entries.find(hash, |_| true))
                .collect();
            hint::black_box(
                likely
                    .iter()
                    .filter_map(|entry| entry.bytes.first())
                    .fold(0, |sum, byte| sum ^ byte),
            );
        }
    }

    /// An entry that has expired is absent, even if its timer has yet to run.
    #[inline]
    pub(crate) fn get(&mut self, worker: &Worker<Kv>, key: &[u8]) -> Option<&mut Entry> {
        let start = self.start;
        let entry = self
            .entries
            .find_mut(hash_of(&self.hasher, key), |entry| entry.key() == key)?;
        entry
            .expires_at()
            .is_none_or(|at| at >= millis_since_1970(start, worker))
            .then_some(entry)
    }

    #[inline]
    pub(crate) fn set(&mut self, worker: &mut Worker<Kv>, key: &[u8], value: &[u8]) {
        let rehash = |entry: &Entry| hash_of(&self.hasher, entry.key());
        match self.entries.entry(
            hash_of(&self.hasher, key),
            |entry| entry.key() == key,
            rehash,
        ) {
            hash_table::Entry::Occupied(mut place) => {
                place.get_mut().set_value(value);
                place.get_mut().persist(worker);
            }
            place => {
                _ = place.insert(Entry {
                    bytes: [key, value].concat().into(),
                    key_len: key.len(),
                    expiry: None,
                })
            }
        }
    }

    /// `at` is in milliseconds since 1970. Returns false if there is no such key.
    pub(crate) fn expire_at(&mut self, worker: &mut Worker<Kv>, key: &[u8], at: i64) -> bool {
        let (hash, now) = (hash_of(&self.hasher, key), self.now(worker));
        if at <= now {
            return self.remove(worker, key);
        }
        let Some(entry) = self.get(worker, key) else {
            return false;
        };
        entry.persist(worker);
        let timer = worker.after(
            worker.now() + Duration::from_millis(at.abs_diff(now) + 1),
            move |kv, worker| {
                let is_due = |entry: &Entry| entry.expires_at() == Some(at);
                kv.store.remove_where(worker, hash, is_due);
            },
        );
        entry.expiry = Some(Box::new((at, timer)));
        true
    }

    /// False if there is no such key.
    pub(crate) fn remove(&mut self, worker: &mut Worker<Kv>, key: &[u8]) -> bool {
        let was_alive = self.get(worker, key).is_some();
        self.remove_where(worker, hash_of(&self.hasher, key), |entry| {
            entry.key() == key
        });
        was_alive
    }

    fn remove_where(&mut self, worker: &mut Worker<Kv>, hash: u64, test: impl Fn(&Entry) -> bool) {
        let is_it = |entry: &Entry| test(entry) && hash_of(&self.hasher, entry.key()) == hash;
        if let Ok(place) = self.entries.find_entry(hash, is_it) {
            place.remove().0.persist(worker);
        }
        if self.entries.len() < self.entries.capacity() / 16
            && !mem::replace(&mut self.will_shrink, true)
        {
            worker.idle(Idle::times(1), |Kv { store, .. }, _| {
                store.entries.shrink_to(2 * store.entries.len(), |entry| {
                    hash_of(&store.hasher, entry.key())
                });
                store.will_shrink = false;
                ControlFlow::Break(())
            });
        }
    }

    /// Removes all keys at once. Their memory is freed when the worker is idle, or slowly if it never is.
    pub(crate) fn clear(&mut self, worker: &mut Worker<Kv>) {
        let mut removed = mem::take(&mut self.entries).into_iter();
        let how = Idle::forever()
            .pause(Duration::ZERO)
            .max_delay(Duration::from_millis(1));
        worker.idle(how, move |_, worker| {
            removed
                .by_ref()
                .take(FREED_AT_ONCE)
                .for_each(|mut entry| entry.persist(worker));
            if removed.len() == 0 {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
    }
}

fn millis_since_1970(start: (Time, Duration), worker: &Worker<Kv>) -> i64 {
    (start.1 + (worker.now() - start.0)).as_millis() as i64
}

/// Hashes only the bytes. `Hash` for a slice would add the length, which costs a round of SipHash.
#[inline]
fn hash_of(seed: &RandomState, key: &[u8]) -> u64 {
    let mut hasher = seed.build_hasher();
    hasher.write(key);
    hasher.finish()
}
