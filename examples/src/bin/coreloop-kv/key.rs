//! A key with its hash, which is computed once for each command.

use coreloop::Worker;
use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::LazyLock;

/// All workers use one secret, so that a hash is of use to the worker that owns the key.
static SECRET: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    pub(crate) hash: u64,
    pub(crate) name: &'a [u8],
}

impl<'a> Key<'a> {
    /// Hashes only the bytes. `Hash` for a slice would add the length, which costs a round of SipHash.
    #[inline]
    pub(crate) fn new(name: &'a [u8]) -> Self {
        let mut hasher = SECRET.build_hasher();
        hasher.write(name);
        let hash = hasher.finish();
        Self { hash, name }
    }
}

/// The worker that owns a key. This uses the 16 bits of the hash that a table does not.
#[inline]
pub(crate) fn owner<S: coreloop::Service>(worker: &Worker<S>, hash: u64) -> usize {
    (usize::from((hash >> 32) as u16) * worker.count()) >> 16
}
