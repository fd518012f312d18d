//! Counting memory or descriptors that no single connection owns, and that any thread may free.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// One worker's count of such bytes, or the server's of such descriptors.
#[derive(Clone, Default)]
pub(crate) struct Account(Arc<AtomicUsize>);

impl Account {
    pub(crate) fn new(count: Arc<AtomicUsize>) -> Self {
        Self(count)
    }

    #[inline]
    pub(crate) fn total(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Counts `amount` until the charge is dropped.
    pub(crate) fn charge(&self, amount: usize) -> Charge {
        self.add(amount);
        Charge(self.clone(), amount)
    }

    pub(crate) fn add(&self, amount: usize) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub(crate) fn subtract(&self, amount: usize) {
        self.0.fetch_sub(amount, Relaxed);
    }
}

/// Is kept beside what it counts.
pub(crate) struct Charge(Account, usize);

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.subtract(self.1);
    }
}
