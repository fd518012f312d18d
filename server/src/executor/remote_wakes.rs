//! The wakes that other threads have for one executor.
//!
//! A waker calls `add`, and notifies the executor if that returns true. The executor calls `take`
//! once for each notice. So a task that is woken a million times takes one entry and one post.

use super::sync::{Mutex, MutexGuard};
use rustc_hash::FxHashSet;
use std::mem;
use std::sync::PoisonError;

#[derive(Default)]
pub(crate) struct RemoteWakes(Mutex<FxHashSet<u32>>);

impl RemoteWakes {
    /// True if the caller must notify the executor.
    pub(crate) fn add(&self, slot: u32) -> bool {
        let mut slots = self.lock();
        slots.insert(slot) && slots.len() == 1
    }

    pub(crate) fn take(&self) -> FxHashSet<u32> {
        mem::take(&mut self.lock())
    }

    fn lock(&self) -> MutexGuard<'_, FxHashSet<u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
