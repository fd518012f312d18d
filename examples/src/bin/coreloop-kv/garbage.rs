//! Freeing the memory of removed keys in short steps.

use crate::entry::{Entry, SHARED};
use hashbrown::hash_table;
use std::collections::{BTreeMap, btree_set};
use std::hint;

/// After so many entries have been freed, the allocator is made to merge their memory.
const MERGE_EVERY: usize = 256;
/// One small allocation is kept in each range of addresses of this size that has held keys.
const REGION: usize = 8 << 20;

/// What `FLUSHALL` has removed and has yet to be freed. The newest is freed first, so that a client
/// who sets and flushes large values does not pile them up behind many small ones.
#[derive(Default)]
pub(crate) struct Garbage {
    entries: Vec<hash_table::IntoIter<Entry>>,
    deadlines: Vec<btree_set::IntoIter<(i64, u64)>>,
    freed: usize,
    /// The allocation that is kept in each region. Without these, freeing the last key would make
    /// glibc unmap the whole empty heap in one call. The free memory is used for new keys instead.
    kept: BTreeMap<usize, Box<[u8]>>,
}

impl Garbage {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.deadlines.is_empty()
    }

    pub(crate) fn add_entries(&mut self, entries: hash_table::IntoIter<Entry>) {
        self.entries.push(entries);
    }

    pub(crate) fn add_deadlines(&mut self, deadlines: btree_set::IntoIter<(i64, u64)>) {
        if deadlines.len() > 0 {
            self.deadlines.push(deadlines);
        }
    }

    /// Frees one entry and one deadline, and returns the cost of that.
    pub(crate) fn free_next(&mut self) -> usize {
        pop(&mut self.deadlines);
        pop(&mut self.entries).map_or(1, |entry| self.free(entry))
    }

    /// Frees `entry` at once, and returns the cost of that.
    pub(crate) fn free(&mut self, entry: Entry) -> usize {
        self.freed += 1;
        if self.freed.is_multiple_of(MERGE_EVERY) {
            // glibc only lists small freed blocks, and merges all of them at the next large
            // allocation. After millions of keys, that one call would take most of a second.
            hint::black_box(Vec::<u8>::with_capacity(4096));
        }
        let (cost, block) = (entry.cost_of_freeing(), entry.into_key_block());
        if (1..SHARED).contains(&block.len()) {
            let region = block.as_ptr().addr() / REGION;
            self.kept.entry(region).or_insert(block);
        }
        cost
    }
}

/// Takes an item from the last iterator, and drops that iterator if the item was its last.
fn pop<I: ExactSizeIterator>(stack: &mut Vec<I>) -> Option<I::Item> {
    let item = stack.last_mut()?.next();
    stack.pop_if(|rest| rest.len() == 0);
    item
}
