//! A worker's sources: what it waits for besides connections and timers.

use coreloop_loop::Interest;
use slab::Slab;
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

/// Names a descriptor, signal, child process or wall-clock time that a worker waits for. No id is
/// used twice, so a stale one is harmless.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// let id = server.with(0, |_, worker| worker.watch_signal(signal::SIGWINCH, |_, _| ()))?;
/// assert!(server.with(0, |_, worker| worker.cancel_source(id)));
/// assert!(!server.with(0, |_, worker| worker.cancel_source(id)));
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceId {
    key: u32,
    serial: u64,
}

impl SourceId {
    pub(super) fn key(self) -> u32 {
        self.key
    }
}

/// What a source waits for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trigger {
    Fd(RawFd, Interest),
    Date(SystemTime),
    /// In a test server, which installs no signal handler.
    VirtualSignal(i32),
}

/// `T` is what runs when a source fires.
pub(crate) struct SourceTable<T> {
    entries: Slab<Entry<T>>,
    /// The sources that wait for a date, earliest first, and else in the order of their making.
    dates: BTreeSet<(SystemTime, u64, u32)>,
    fds: BTreeMap<RawFd, SourceId>,
}

struct Entry<T> {
    serial: u64,
    trigger: Trigger,
    /// Absent while it runs.
    source: Option<T>,
}

impl<T> SourceTable<T> {
    pub(super) fn new() -> Self {
        Self {
            entries: Slab::new(),
            dates: BTreeSet::new(),
            fds: BTreeMap::new(),
        }
    }

    pub(super) fn insert(&mut self, trigger: Trigger, source: T) -> SourceId {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let serial = SERIALS.fetch_add(1, Relaxed);
        let key = self.entries.insert(Entry {
            serial,
            trigger,
            source: Some(source),
        }) as u32;
        let id = SourceId { key, serial };
        self.index(id, trigger, true);
        id
    }

    /// The inner `None` is a source that is running.
    pub(super) fn remove(&mut self, id: SourceId) -> Option<Option<T>> {
        self.index(id, self.trigger(id)?, false);
        Some(self.entries.remove(id.key as usize).source)
    }

    pub(super) fn id(&self, key: u32) -> Option<SourceId> {
        let serial = self.entries.get(key as usize)?.serial;
        Some(SourceId { key, serial })
    }

    pub(super) fn ids(&self) -> Vec<SourceId> {
        let keys = self.entries.iter().map(|(key, _)| key as u32);
        keys.filter_map(|key| self.id(key)).collect()
    }

    pub(super) fn trigger(&self, id: SourceId) -> Option<Trigger> {
        let entry = self.entries.get(id.key as usize)?;
        (entry.serial == id.serial).then_some(entry.trigger)
    }

    pub(super) fn set_trigger(&mut self, id: SourceId, trigger: Trigger) {
        if let Some(old) = self.trigger(id) {
            self.index(id, old, false);
            self.index(id, trigger, true);
            self.entries[id.key as usize].trigger = trigger;
        }
    }

    /// The place of a source that has not been removed. It is empty while the source runs.
    pub(super) fn place(&mut self, id: SourceId) -> Option<&mut Option<T>> {
        self.trigger(id)?;
        Some(&mut self.entries[id.key as usize].source)
    }

    pub(super) fn earliest(&self) -> Option<(SystemTime, SourceId)> {
        let &(date, serial, key) = self.dates.first()?;
        Some((date, SourceId { key, serial }))
    }

    pub(super) fn watcher(&self, fd: RawFd) -> Option<SourceId> {
        self.fds.get(&fd).copied()
    }

    #[cfg(feature = "testing")]
    pub(crate) fn has_fds(&self) -> bool {
        !self.fds.is_empty()
    }

    fn index(&mut self, id: SourceId, trigger: Trigger, is_present: bool) {
        match (trigger, is_present) {
            (Trigger::Fd(fd, _), true) => _ = self.fds.insert(fd, id),
            (Trigger::Fd(fd, _), false) => _ = self.fds.remove(&fd),
            (Trigger::Date(date), true) => _ = self.dates.insert((date, id.serial, id.key)),
            (Trigger::Date(date), false) => _ = self.dates.remove(&(date, id.serial, id.key)),
            (Trigger::VirtualSignal(_), _) => {}
        }
    }
}
