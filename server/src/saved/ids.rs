//! What the ids in a service's saved data mean in the process that reads them.
//!
//! serde passes no context to the types that it reads and writes, so the context is the thread's.

use crate::sys::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::sync::Arc;

thread_local! {
    static READING: RefCell<Option<Arc<Translation>>> = const { RefCell::new(None) };
    /// The keys of the UDP sockets that have been written.
    static WRITTEN: RefCell<Option<FxHashSet<u32>>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub(crate) struct Translation {
    pub(crate) workers: usize,
    /// The new id of each connection that is kept.
    pub(crate) connections: FxHashMap<u64, u64>,
    /// For each of the old listeners, the position of the first new one with its name.
    pub(crate) listeners: Vec<Option<u16>>,
    /// The new key of each UDP socket. Absent in a test server, where the keys stay.
    pub(crate) udp_sockets: Option<FxHashMap<u32, u32>>,
    /// A number for each other id that has been read, so that different ids stay different.
    pub(crate) unknown: Mutex<FxHashMap<u64, usize>>,
}

impl Translation {
    pub(crate) fn number_of_unknown(&self, id: u64) -> usize {
        let mut unknown = self.unknown.lock();
        let next = unknown.len() + 1;
        *unknown.entry(id).or_insert(next)
    }

    /// Runs `read`, in which ids are translated by this.
    pub(crate) fn apply<R>(self: &Arc<Self>, read: impl FnOnce() -> R) -> R {
        READING.set(Some(self.clone()));
        let result = read();
        READING.set(None);
        result
    }
}

/// The translation that is being [applied](Translation::apply).
pub(crate) fn with_translation<R>(f: impl FnOnce(Option<&Translation>) -> R) -> R {
    READING.with_borrow(|translation| f(translation.as_deref()))
}

/// Runs `write`, and adds the keys of the UDP sockets that it mentions to `keys`.
pub(crate) fn collect_udp_sockets<R>(keys: &mut FxHashSet<u32>, write: impl FnOnce() -> R) -> R {
    WRITTEN.set(Some(std::mem::take(keys)));
    let result = write();
    *keys = WRITTEN.take().unwrap_or_default();
    result
}

pub(crate) fn note_udp_socket(key: u32) {
    WRITTEN.with_borrow_mut(|keys| keys.as_mut().map(|keys| keys.insert(key)));
}
