//! Threads for work that blocks. They start as they are needed, and end with their pool.

use crate::observe::log::Throttle;
use crate::observe::panics;
use crate::shared::cores::unpinned;
use coreloop_loop::Clock;
use crossbeam_channel::{Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use tracing::{error, warn};

/// Most jobs that wait for a thread.
const QUEUE_LIMIT: usize = 65_536;

type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct Pool {
    name: &'static str,
    /// Without them, its jobs wait for `take_job`.
    has_threads: bool,
    sender: Sender<Job>,
    receiver: Receiver<Job>,
    state: Arc<Mutex<State>>,
}

struct State {
    max_threads: usize,
    threads: usize,
    /// Waiting or running.
    jobs: usize,
    reports: Throttle,
}

impl Pool {
    pub(crate) fn new(name: &'static str, max_threads: usize, has_threads: bool) -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        let state = State {
            max_threads,
            threads: 0,
            jobs: 0,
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
        lock(&self.state).max_threads = max_threads;
    }

    #[cfg(feature = "testing")]
    pub(crate) fn take_job(&self) -> Option<impl FnOnce() + use<>> {
        let job = self.receiver.try_recv().ok()?;
        lock(&self.state).jobs -= 1;
        Some(|| _ = panics::catch(job))
    }

    /// Has a thread pass `value` to `job`, or hands `value` back.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        value: T,
        job: impl FnOnce(T) + Send + 'static,
    ) -> Result<(), T> {
        let mut state = lock(&self.state);
        if self.has_threads && state.jobs >= state.threads && state.threads < state.max_threads {
            let (jobs, shared) = (self.receiver.clone(), self.state.clone());
            let builder = thread::Builder::new().name(format!("{}-{}", self.name, state.threads));
            match unpinned(|| builder.spawn(move || serve(&jobs, &shared))) {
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
        drop(state);
        self.sender
            .send(Box::new(|| job(value)))
            .expect("the pool has a receiver");
        Ok(())
    }
}

impl Drop for Pool {
    /// Nobody is left to take the results of the jobs that have not begun.
    fn drop(&mut self) {
        self.receiver.try_iter().for_each(drop);
    }
}

fn serve(jobs: &Receiver<Job>, state: &Mutex<State>) {
    panics::mark_worker();
    for job in jobs {
        let outcome = panics::catch(job);
        let is_surplus = {
            let mut state = lock(state);
            let is_surplus = state.threads > state.max_threads;
            (state.jobs, state.threads) = (state.jobs - 1, state.threads - usize::from(is_surplus));
            is_surplus
        };
        if let Err(panic) = outcome
            && let Some(suppressed) = { lock(state).reports.admit(Clock::system().now()) }
        {
            error!(
                panic = panic.message(),
                at = panic.location(),
                suppressed,
                "a blocking job panicked"
            );
        }
        if is_surplus {
            return;
        }
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
