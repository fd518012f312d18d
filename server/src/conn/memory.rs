//! What one worker's connections hold, and how much more they may.

use super::account::Account;
use super::sharing::{self, QueuedFile, SharingRegistry};
use bytes::Bytes;
use std::fs::File;
use std::sync::Arc;

/// More queued files than this congest a connection, since each may hold a descriptor.
const FILES_HIGH_WATER: usize = 16;
/// How many of a turn's shared messages can be written again without the registry's lock.
const RECENT_MESSAGES: usize = 4;

/// What a connection, or all of a worker's, take of what the server has.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Holding {
    /// The memory of its own buffers. Shared messages are counted in an [`Account`].
    pub(crate) bytes: usize,
    /// The likely size of the deferred replies beyond each connection's first.
    pub(super) expected: usize,
    /// Queued ranges of files.
    pub(crate) files: usize,
}

/// What the worker allows its connections, as of its last look at the whole server.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    /// A connection that holds more than this is slowed. `usize::MAX` while there is plenty.
    pub(crate) per_connection: usize,
    /// The most that the deferred replies of all the worker's connections are likely to bring.
    pub(crate) replies: usize,
    /// While memory is tight, a larger buffer must not be in memory twice while it grows.
    pub(crate) largest_copy: usize,
    /// Descriptors are scarce, so one queued file congests a connection.
    pub(crate) lacks_descriptors: bool,
    /// When the worker uses this much, it must look at the whole server again.
    pub(crate) review_at: usize,
    /// The same when it has freed this much, since the allocator may be keeping that.
    pub(crate) review_freed: usize,
}

pub(crate) struct MemoryUse {
    total: Holding,
    allowance: Allowance,
    account: Account,
    /// The descriptors of the files that any worker has queued.
    descriptors: Account,
    registry: SharingRegistry,
    recent: Vec<Bytes>,
    needs_review: bool,
    /// The bytes that connections have given up since the last review.
    freed: usize,
    /// A callback has added output for a peer that is behind, while memory is tight.
    is_overfilled: bool,
    /// The slot of the connection that has grown largest since the last review, and its size.
    largest: (usize, usize),
}

impl MemoryUse {
    pub(crate) fn new(account: Account, descriptors: Account, registry: SharingRegistry) -> Self {
        Self {
            total: Holding::default(),
            allowance: Allowance {
                per_connection: usize::MAX,
                replies: usize::MAX,
                largest_copy: usize::MAX,
                lacks_descriptors: false,
                review_at: 0,
                review_freed: usize::MAX,
            },
            account,
            descriptors,
            registry,
            recent: Vec::new(),
            needs_review: true,
            freed: 0,
            is_overfilled: false,
            largest: (0, 0),
        }
    }

    #[inline]
    pub(crate) fn total(&self) -> Holding {
        self.total
    }

    /// The bytes that count toward `max_buffered` for this worker.
    #[inline]
    pub(crate) fn used(&self) -> usize {
        self.total.bytes + self.account.total()
    }

    pub(crate) fn account(&self) -> &Account {
        &self.account
    }

    #[inline]
    pub(crate) fn allowance(&self) -> &Allowance {
        &self.allowance
    }

    #[inline(always)]
    pub(crate) fn is_tight(&self) -> bool {
        self.allowance.per_connection != usize::MAX
    }

    #[inline]
    pub(super) fn files_high_water(&self) -> usize {
        match self.allowance.lacks_descriptors {
            true => 0,
            false => FILES_HIGH_WATER,
        }
    }

    /// Notes that a part of a connection holds `after` in place of `before`.
    #[inline]
    pub(super) fn replace(&mut self, before: Holding, after: Holding) {
        let total = &mut self.total;
        total.bytes = total.bytes + after.bytes - before.bytes;
        total.expected = total.expected + after.expected - before.expected;
        total.files = total.files + after.files - before.files;
        self.freed += before.bytes.saturating_sub(after.bytes);
        self.needs_review |=
            (after.files > before.files) | (self.freed >= self.allowance.review_freed);
        self.check();
    }

    /// Asks for a review if the worker's use has grown by much.
    #[inline]
    pub(crate) fn check(&mut self) {
        self.needs_review |= self.used() >= self.allowance.review_at;
    }

    #[inline]
    pub(super) fn note_size(&mut self, index: usize, size: usize) {
        if size > self.largest.1 {
            self.largest = (index, size);
        }
    }

    pub(super) fn note_overfill(&mut self) {
        (self.is_overfilled, self.needs_review) = (true, true);
    }

    /// The same bytes, counted once for as long as any connection holds them.
    pub(crate) fn share(&mut self, bytes: &Bytes) -> Bytes {
        let is_same = |known: &&Bytes| sharing::key(known) == sharing::key(bytes);
        if let Some(known) = self.recent.iter().find(is_same) {
            return known.clone();
        }
        let registered = self.registry.register(bytes, &self.account);
        self.recent.truncate(RECENT_MESSAGES - 1);
        self.recent.insert(0, registered.clone());
        registered
    }

    pub(super) fn share_file(&self, file: Arc<File>) -> QueuedFile {
        self.registry.register_file(file, &self.descriptors)
    }

    /// Lets go of the messages that were kept for [`share`](Self::share).
    #[inline]
    pub(crate) fn forget_recent(&mut self) {
        if !self.recent.is_empty() {
            self.recent.clear();
        }
    }

    #[inline(always)]
    pub(crate) fn needs_review(&self) -> bool {
        self.needs_review
    }

    /// Whether a callback has added to the backlog of a peer that is behind. Asking resets the answer.
    pub(crate) fn take_overfill(&mut self) -> bool {
        std::mem::take(&mut self.is_overfilled)
    }

    /// The bytes that connections have given up since the last call.
    pub(crate) fn take_freed(&mut self) -> usize {
        std::mem::take(&mut self.freed)
    }

    /// The slot of the connection that has grown largest since the last call.
    pub(crate) fn take_largest(&mut self) -> usize {
        std::mem::take(&mut self.largest).0
    }

    /// Ends a review.
    pub(crate) fn allow(&mut self, allowance: Allowance) {
        (self.allowance, self.needs_review) = (allowance, false);
    }
}
