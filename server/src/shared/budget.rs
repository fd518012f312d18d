//! How much of `limits.max_buffered` each worker's connections use.

use crossbeam_utils::CachePadded;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

#[derive(Default)]
struct Usage {
    held: AtomicUsize,
    /// At least what the worker's largest connection holds. Shedding makes it exact.
    most_held: AtomicUsize,
    /// The worker has been told to shed, and has not begun.
    is_told: AtomicBool,
}

pub(crate) struct MemoryBudget {
    max: AtomicUsize,
    workers: Vec<CachePadded<Usage>>,
}

impl MemoryBudget {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            max: usize::MAX.into(),
            workers: (0..workers).map(|_| CachePadded::default()).collect(),
        }
    }

    pub(super) fn set_max(&self, max: usize) {
        self.max.store(max, Relaxed);
    }

    /// A worker keeps a smaller change to itself, so that a steady exchange shares no cache line.
    #[inline]
    pub(crate) fn least_change(&self) -> usize {
        self.max.load(Relaxed) / 256 / self.workers.len()
    }

    /// Notes a worker's usage. If the server is over its limit, returns the worker with the
    /// largest connection, unless that has been told to shed already.
    pub(crate) fn publish(&self, worker: usize, held: usize, most_held: usize) -> Option<usize> {
        self.workers[worker].held.store(held, Relaxed);
        self.workers[worker].most_held.store(most_held, Relaxed);
        let total: usize = self.workers.iter().map(|one| one.held.load(Relaxed)).sum();
        let (most, largest) = self.largest().max()?;
        let is_over = total > self.max.load(Relaxed) && most > 0;
        (is_over && !self.workers[largest].is_told.swap(true, Relaxed)).then_some(largest)
    }

    /// For a worker that begins to shed: what it may hold in all, and what the largest connection
    /// of any other worker holds.
    pub(crate) fn begin_shedding(&self, worker: usize) -> (usize, usize) {
        self.workers[worker].is_told.store(false, Relaxed);
        let others = || (0..self.workers.len()).filter(|&other| other != worker);
        let elsewhere = others().map(|other| self.workers[other].held.load(Relaxed));
        let rival = self.largest().filter(|&(_, other)| other != worker).max();
        let allowed = self.max.load(Relaxed).saturating_sub(elsewhere.sum());
        (allowed, rival.map_or(0, |(most, _)| most))
    }

    /// The most that one connection of a worker may hold, with that worker's index.
    fn largest(&self) -> impl Iterator<Item = (usize, usize)> {
        let most = self.workers.iter().map(|one| one.most_held.load(Relaxed));
        most.zip(0..)
    }
}
