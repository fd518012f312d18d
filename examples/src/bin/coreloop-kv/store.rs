//! One worker's keys, and their expiry.

use crate::entry::{Entry, SHARED, Value};
use crate::garbage::Garbage;
use crate::key::Key;
use crate::table::Table;
use crate::{Kv, value_sizes};
use coreloop::{Idle, Time, TimerId, Worker};
use smallvec::SmallVec;
use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::{Duration, UNIX_EPOCH};
use std::{hint, mem};

/// How many small entries one callback frees, after `FLUSHALL` or when they have expired.
const FREED_AT_ONCE: usize = 500;
/// How many flushed entries each new key frees, and how many expired ones each new deadline. With
/// this, no client can make dead entries faster than they are freed.
const FREED_PER_WRITE: usize = 2;

pub(crate) struct Store {
    entries: Table,
    /// The deadline and the hash of each key that expires. Unlike an array, a B-tree grows and
    /// shrinks without a pause.
    deadlines: BTreeSet<(i64, u64)>,
    /// The timer that removes expired keys, and the deadline that it was set for.
    timer: Option<(TimerId, i64)>,
    garbage: Garbage,
    /// Whether the idle work that frees `garbage` has been added.
    is_freeing: bool,
    /// When the store was made: on the loop's clock, and as the time since 1970.
    start: (Time, Duration),
}

impl Store {
    pub(crate) fn new(worker: &Worker<Kv>) -> Self {
        Self {
            entries: Table::new(),
            deadlines: BTreeSet::new(),
            timer: None,
            garbage: Garbage::default(),
            is_freeing: false,
            start: (worker.now(), since_1970(worker)),
        }
    }

    /// Milliseconds since 1970, on a clock that never jumps.
    pub(crate) fn now(&self, worker: &Worker<Kv>) -> i64 {
        millis_since_1970(self.start, worker)
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Each entry with its deadline on the wall clock, which may have been set since the store was made.
    pub(crate) fn entries(
        &self,
        worker: &Worker<Kv>,
    ) -> impl Iterator<Item = (&Entry, Option<i64>)> + use<'_> {
        let step = since_1970(worker).as_millis() as i64 - self.now(worker);
        (self.entries.iter())
            .map(move |entry| (entry, entry.expires_at().map(|at| at.saturating_add(step))))
    }

    /// Brings the entries with these hashes into the CPU's cache. A lookup has three cache misses in
    /// a row. These loops are so short that the CPU overlaps the misses of all keys.
    #[inline]
    pub(crate) fn prefetch(&self, hashes: impl Iterator<Item = u64>) {
        let mut likely = SmallVec::<[_; 32]>::new();
        likely.extend(hashes.filter_map(|hash| self.entries.find(hash, |_| true)));
        let ends = |entry: &&Entry| Some(entry.key().first()? ^ entry.value().last()?);
        hint::black_box(
            likely
                .iter()
                .filter_map(ends)
                .fold(0, |sum, byte| sum ^ byte),
        );
    }

    /// An entry that has expired is absent, even if it has yet to be removed.
    #[inline]
    pub(crate) fn get(&mut self, worker: &Worker<Kv>, key: Key) -> Option<&mut Entry> {
        let start = self.start;
        let entry = self.entries.find_mut(key.hash, key.name)?;
        is_alive(entry, start, worker).then_some(entry)
    }

    /// Sets the key's value, and removes its deadline.
    #[inline]
    pub(crate) fn set(&mut self, worker: &Worker<Kv>, Key { hash, name }: Key, value: &[u8]) {
        let value = match value.len() {
            ..SHARED => Value::Small(value),
            len => {
                value_sizes::note(hash, len);
                Value::Large(worker.to_bytes(value))
            }
        };
        match self.entries.set(hash, name, value) {
            Some(entry) => {
                if let Some(old) = entry.replace_deadline(None) {
                    self.deadlines.remove(&(old, hash));
                }
            }
            None if self.garbage.is_empty() => {}
            None => (0..FREED_PER_WRITE).for_each(|_| _ = self.garbage.free_next()),
        }
    }

    /// `at` is in milliseconds since 1970. Returns false if there is no such key.
    pub(crate) fn expire_at(&mut self, worker: &mut Worker<Kv>, key: Key, at: i64) -> bool {
        let (hash, now) = (key.hash, self.now(worker));
        if at <= now {
            return self.remove(worker, key);
        }
        let entry = self.entries.find_mut(hash, key.name);
        let Some(entry) = entry.filter(|entry| is_alive(entry, self.start, worker)) else {
            return false;
        };
        if let Some(old) = entry.replace_deadline(Some(at)) {
            self.deadlines.remove(&(old, hash));
        }
        self.deadlines.insert((at, hash));
        (0..FREED_PER_WRITE).for_each(|_| _ = self.expire_next(now));
        self.set_timer(worker, at);
        true
    }

    /// False if there is no such key.
    pub(crate) fn remove(&mut self, worker: &Worker<Kv>, key: Key) -> bool {
        let Key { hash, name } = key;
        let Some(entry) = self.entries.remove(hash, |entry| entry.key() == name) else {
            return false;
        };
        if let Some(at) = entry.expires_at() {
            self.deadlines.remove(&(at, hash));
        }
        let was_alive = is_alive(&entry, self.start, worker);
        self.garbage.free(entry);
        was_alive
    }

    /// Removes all keys at once. Their memory is freed when the worker is idle, or slowly if it never is.
    pub(crate) fn clear(&mut self, worker: &mut Worker<Kv>) {
        self.entries.clear(|all| self.garbage.add_entries(all));
        let deadlines = mem::take(&mut self.deadlines);
        self.garbage.add_deadlines(deadlines.into_iter());
        if self.garbage.is_empty() || mem::replace(&mut self.is_freeing, true) {
            return;
        }
        let how = Idle::forever()
            .pause(Duration::ZERO)
            .max_delay(Duration::from_millis(1));
        worker.idle(how, |Kv { store, .. }, _| {
            free_a_batch(|| (!store.garbage.is_empty()).then(|| store.garbage.free_next()));
            store.is_freeing = !store.garbage.is_empty();
            match store.is_freeing {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        });
    }

    /// Makes sure that the timer runs once the millisecond `at` has passed, if not earlier.
    fn set_timer(&mut self, worker: &mut Worker<Kv>, at: i64) {
        match self.timer {
            Some((_, set_for)) if set_for <= at => return,
            Some((timer, _)) => _ = worker.cancel(timer),
            None => {}
        }
        let wait = u64::try_from(at - self.now(worker) + 1).unwrap_or(0);
        let when = worker.now() + Duration::from_millis(wait);
        let timer = worker.after(when, |Kv { store, .. }, worker| {
            let now = store.now(worker);
            free_a_batch(|| store.expire_next(now));
            store.timer = None;
            if let Some(&(next, _)) = store.deadlines.first() {
                store.set_timer(worker, next);
            }
        });
        self.timer = Some((timer, at));
    }

    /// Removes the key with the earliest deadline if that has passed, and returns the cost of that.
    fn expire_next(&mut self, now: i64) -> Option<usize> {
        self.deadlines.first().filter(|&&(at, _)| at < now)?;
        let (at, hash) = self.deadlines.pop_first()?;
        let is_due = |entry: &Entry| entry.expires_at() == Some(at);
        let removed = self.entries.remove(hash, is_due);
        Some(removed.map_or(1, |entry| self.garbage.free(entry)))
    }
}

/// Calls `free` until it has nothing left, or the costs that it returns reach `FREED_AT_ONCE`.
fn free_a_batch(mut free: impl FnMut() -> Option<usize>) {
    let mut spent = 0;
    while spent < FREED_AT_ONCE
        && let Some(cost) = free()
    {
        spent += cost;
    }
}

#[inline]
fn is_alive(entry: &Entry, start: (Time, Duration), worker: &Worker<Kv>) -> bool {
    entry
        .expires_at()
        .is_none_or(|at| at >= millis_since_1970(start, worker))
}

fn since_1970(worker: &Worker<Kv>) -> Duration {
    worker
        .wall_clock()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
}

fn millis_since_1970(start: (Time, Duration), worker: &Worker<Kv>) -> i64 {
    (start.1 + (worker.now() - start.0)).as_millis() as i64
}
