//! Jobs that wait for a thread. Their owners take turns, so that one with many holds up no other.

use rustc_hash::FxHashMap;
use std::collections::VecDeque;

pub(super) type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct JobQueue {
    by_owner: FxHashMap<u64, VecDeque<Job>>,
    /// The owners that have a job, in the order of their turns.
    turns: VecDeque<u64>,
}

impl JobQueue {
    pub(super) fn push(&mut self, owner: u64, job: Job) {
        let jobs = self.by_owner.entry(owner).or_default();
        if jobs.is_empty() {
            self.turns.push_back(owner);
        }
        jobs.push_back(job);
    }

    pub(super) fn pop(&mut self) -> Option<Job> {
        let owner = self.turns.pop_front()?;
        let jobs = self.by_owner.get_mut(&owner)?;
        let job = jobs.pop_front();
        match jobs.is_empty() {
            true => _ = self.by_owner.remove(&owner),
            false => self.turns.push_back(owner),
        }
        job
    }
}
