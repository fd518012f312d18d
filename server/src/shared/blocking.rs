//! Threads for work that blocks. They start as they are needed, and end with their pool.

use super::job_queue::JobQueue;
use crate::observe::log::Throttle;
use crate::observe::panics;
use crate::shared::cores::unpinned;
use crate::sys::Mutex;
use coreloop_loop::Clock;
use crossbeam_channel::{Receiver, Sender};
use std::sync::Arc;
use std::thread;
use tracing::{error, warn};

/// The most jobs that wait for a thread.
pub(super) const QUEUE_LIMIT: usize = 65_536;

pub(crate) struct BlockingPool {
    name: &'static str,
    /// False in a test server, whose jobs wait for `take_job`.
    has_threads: bool,
    /// Carries one message for each job in the queue, which wakes a thread.
    sender: Sender<()>,
    receiver: Receiver<()>,
    state: Arc<Mutex<State>>,
}

struct State {
    max_threads: usize,
    threads: usize,
    /// The jobs that are waiting or running.
    jobs: usize,
    queue: JobQueue,
    reports: Throttle,
}

impl BlockingPool {
    pub(crate) fn new(name: &'static str, max_threads: usize, has_threads: bool) -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        let state = State {
            max_threads,
            threads: 0,
            jobs: 0,
            queue: JobQueue::default(),
            reports: Throttle::new(10),
        };
        Self {
            name,
            has_threads,
            sender,
            receiver,
            state: Arc::new(state.into()),
        }
    }

    pub(crate) fn set_max_threads(&self, max_threads: usize) {
        self.state.lock().max_threads = max_threads;
    }

    pub(super) fn panic_guard(&self) -> PanicGuard {
        PanicGuard(self.state.clone())
    }

    #[cfg(feature = "testing")]
    pub(crate) fn take_job(&self) -> Option<impl FnOnce() + use<>> {
        self.receiver.try_recv().ok()?;
        let mut state = self.state.lock();
        state.jobs -= 1;
        let job = state.queue.pop()?;
        Some(|| _ = panics::catch(job))
    }

    /// Has a thread pass `value` to `job`, or hands `value` back. Jobs of one `owner` begin in order.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        owner: u64,
        value: T,
        job: impl FnOnce(T) + Send + 'static,
    ) -> Result<(), T> {
        let mut state = self.state.lock();
        if self.has_threads && state.jobs >= state.threads && state.threads < state.max_threads {
            let (jobs, guard) = (self.receiver.clone(), self.panic_guard());
            let builder = thread::Builder::new().name(format!("{}-{}", self.name, state.threads));
            match unpinned(|| builder.spawn(move || serve(&jobs, &guard))) {
                Ok(_) => state.threads += 1,
                Err(error) if state.reports.admit(Clock::system().now()).is_some() => {
                    warn!(%error, pool = self.name, "cannot start a thread");
                }
                Err(_) => {}
            }
        }
        if self.has_threads && state.threads == 0 || state.jobs >= state.threads + QUEUE_LIMIT {
            return Err(value);
        }
        state.jobs += 1;
        state.queue.push(owner, Box::new(|| job(value)));
        drop(state);
        self.sender.send(()).expect("the pool has a receiver");
        Ok(())
    }
}

impl Drop for BlockingPool {
    /// Nobody is left to take the results of the jobs that have not begun.
    fn drop(&mut self) {
        let queue = std::mem::take(&mut self.state.lock().queue);
        drop(queue);
    }
}

/// Runs a job so that a panic is logged, and ends only that job.
pub(super) struct PanicGuard(Arc<Mutex<State>>);

impl PanicGuard {
    pub(super) fn contain(&self, job: impl FnOnce()) {
        if let Err(panic) = panics::catch(job)
            && let Some(suppressed) = { self.0.lock().reports.admit(Clock::system().now()) }
        {
            error!(
                panic = panic.message(),
                at = panic.location(),
                suppressed,
                "a blocking job panicked"
            );
        }
    }
}

fn serve(jobs: &Receiver<()>, guard: &PanicGuard) {
    panics::mark_worker();
    for () in jobs {
        let Some(job) = guard.0.lock().queue.pop() else {
            return;
        };
        guard.contain(job);
        let mut state = guard.0.lock();
        state.jobs -= 1;
        if state.threads > state.max_threads {
            return state.threads -= 1;
        }
    }
}
