//! A hash table that never moves more than about a thousandth of its entries at once.
//!
//! The table consists of many segments, each an ordinary hash table that is resized by itself.

use crate::entry::{Entry, Value};
use hashbrown::hash_table::{self, HashTable};
use std::mem;

const SEGMENTS: usize = 1024;
/// A segment with no more buckets than this is not worth shrinking.
const MIN_BUCKETS: usize = 16;

pub(crate) struct Table {
    segments: Box<[HashTable<Entry>; SEGMENTS]>,
    len: usize,
}

impl Table {
    pub(crate) fn new() -> Self {
        Self {
            segments: Box::new([const { HashTable::new() }; SEGMENTS]),
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.segments.iter().flatten()
    }

    #[inline]
    pub(crate) fn find(&self, hash: u64, test: impl Fn(&Entry) -> bool) -> Option<&Entry> {
        self.segments[segment_of(hash)].find(widen(hash as u32), test)
    }

    #[inline]
    pub(crate) fn find_mut(&mut self, hash: u64, key: &[u8]) -> Option<&mut Entry> {
        self.segments[segment_of(hash)].find_mut(widen(hash as u32), |entry| entry.key() == key)
    }

    /// Adds the key or changes its value. Returns the entry if the key was there before.
    #[inline]
    pub(crate) fn set(&mut self, hash: u64, key: &[u8], value: Value) -> Option<&mut Entry> {
        let segment = &mut self.segments[segment_of(hash)];
        match segment.entry(widen(hash as u32), |entry| entry.key() == key, rehash) {
            hash_table::Entry::Occupied(place) => {
                let entry = place.into_mut();
                entry.set_value(value);
                Some(entry)
            }
            hash_table::Entry::Vacant(place) => {
                place.insert(Entry::new(hash, key, value));
                self.len += 1;
                None
            }
        }
    }

    pub(crate) fn remove(&mut self, hash: u64, test: impl Fn(&Entry) -> bool) -> Option<Entry> {
        let segment = &mut self.segments[segment_of(hash)];
        let is_match = |entry: &Entry| entry.short_hash() == hash as u32 && test(entry);
        let found = segment.find_entry(widen(hash as u32), is_match).ok()?;
        let (entry, _) = found.remove();
        self.len -= 1;
        if segment.num_buckets() > MIN_BUCKETS.max(8 * segment.len()) {
            segment.shrink_to(2 * segment.len(), rehash);
        }
        Some(entry)
    }

    /// Empties the table, and passes the entries of each segment to `take`.
    pub(crate) fn clear(&mut self, mut take: impl FnMut(hash_table::IntoIter<Entry>)) {
        if mem::take(&mut self.len) > 0 {
            let used = self.segments.iter_mut().filter(|all| !all.is_empty());
            used.for_each(|segment| take(mem::take(segment).into_iter()));
        }
    }
}

/// Equal segments would all fill up, and be resized, at nearly the same moment. So the shares of
/// the keys differ: they fall steadily from the first segment to the last, which gets half as many.
#[inline]
fn segment_of(hash: u64) -> usize {
    // With `x` as a fraction of one, this is `SEGMENTS * (x² + 2x) / 3`.
    let x = hash >> 48;
    ((x * (x + (2 << 16)) * SEGMENTS as u64 / 3) >> 32) as usize % SEGMENTS
}

/// hashbrown uses both the lowest and the highest bits of a hash.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

fn rehash(entry: &Entry) -> u64 {
    widen(entry.short_hash())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    #[test]
    fn resizing_is_spread_evenly_over_insertions_and_removals() {
        const KEYS: u32 = 500_000;
        const BURST: u32 = 2000;
        let mut table = Table::new();
        for is_growing in [true, false] {
            let mut moved = 0;
            for n in 0..KEYS {
                let key = n.to_be_bytes();
                let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(n);
                let before = table.segments[segment_of(hash)].num_buckets();
                match is_growing {
                    true => assert!(table.set(hash, &key, Value::Small(b"")).is_none()),
                    false => assert!(table.remove(hash, |entry| entry.key() == key).is_some()),
                }
                let segment = &table.segments[segment_of(hash)];
                if segment.num_buckets() != before {
                    moved += segment.len() as u32;
                }
                if n % BURST == 0 {
                    assert!(mem::take(&mut moved) < 5 * BURST, "near key {n}");
                }
            }
        }
        assert_eq!(table.len(), 0);
        let mut sizes = table.segments.iter().map(HashTable::num_buckets);
        assert!(sizes.all(|buckets| buckets <= MIN_BUCKETS));
    }
}
