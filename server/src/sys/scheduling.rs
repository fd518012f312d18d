//! A thread's scheduling policy.

/// Keeps the calling thread under `SCHED_BATCH` until dropped. Such a thread keeps its share of the
/// core, but doesn't preempt another when it wakes.
pub(crate) struct SchedBatchGuard(());

impl SchedBatchGuard {
    /// `None` if the operator has chosen another policy, which then stays.
    pub(crate) fn begin() -> Option<Self> {
        // SAFETY: the call takes no pointer.
        let is_ordinary = unsafe { libc::sched_getscheduler(0) } == libc::SCHED_OTHER;
        (is_ordinary && set_policy(libc::SCHED_BATCH)).then(|| Self(()))
    }

    /// Runs `start` under the normal policy, as new threads and processes inherit the policy.
    pub(crate) fn suspend<R>(this: &mut Option<Self>, start: impl FnOnce() -> R) -> R {
        let was_on = this.take().is_some();
        let result = start();
        *this = was_on.then(Self::begin).flatten();
        result
    }
}

impl Drop for SchedBatchGuard {
    fn drop(&mut self) {
        set_policy(libc::SCHED_OTHER);
    }
}

fn set_policy(policy: libc::c_int) -> bool {
    // SAFETY: all zeros is a valid `sched_param`, which outlives the call.
    unsafe { libc::sched_setscheduler(0, policy, &std::mem::zeroed()) == 0 }
}
