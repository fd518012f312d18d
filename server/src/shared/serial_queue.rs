//! Blocking jobs that run one at a time, in order.

use super::blocking::{BlockingPool, QUEUE_LIMIT};
use crate::sys::Mutex;
use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, MutexGuard};

type Job<T> = Box<dyn FnOnce(&mut T) + Send>;

/// A value, such as a journal's file, that blocking jobs use one at a time, in the order in which
/// they were [spawned](crate::Worker::spawn_serial). Clones are the same queue, so all workers can
/// share one. A queue has no thread of its own, and borrows one from the blocking pool while it has jobs.
///
/// ```
/// # use doctest::*;
/// use std::{fs::File, io::Write};
///
/// fn append(worker: &mut Worker<App>, journal: &SerialQueue<File>, record: &'static str) {
///     let write = |file: &mut File| file.write_all(record.as_bytes());
///     worker.spawn_serial(journal, write, |app, _, written| {
///         app.count += u64::from(matches!(written, Ok(Ok(()))));
///     });
/// }
///
/// # let (server, _folder) = (server(), enter_folder());
/// let journal = SerialQueue::new(File::create("journal")?);
/// server.with(0, |_, worker| {
///     append(worker, &journal, "one\n");
///     append(worker, &journal, "two\n");
/// });
/// assert_eq!(server.with(0, |app, _| app.count), 2);
/// assert_eq!(std::fs::read_to_string("journal")?, "one\ntwo\n");
/// # Result::<()>::Ok(())
/// ```
pub struct SerialQueue<T>(Arc<Mutex<State<T>>>);

struct State<T> {
    /// Absent while a thread is running the jobs.
    value: Option<T>,
    jobs: VecDeque<Job<T>>,
}

impl<T: Send + 'static> SerialQueue<T> {
    /// A queue whose jobs get `&mut` to `value`.
    pub fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(State {
            value: Some(value),
            jobs: VecDeque::new(),
        })))
    }

    /// Has `job` run with `input` after the jobs before it, or hands `input` back.
    pub(crate) fn push<I: Send + 'static>(
        &self,
        pool: &BlockingPool,
        input: I,
        job: impl FnOnce(&mut T, I) + Send + 'static,
    ) -> Result<(), I> {
        let mut state = self.lock();
        if state.jobs.len() >= QUEUE_LIMIT {
            return Err(input);
        }
        if let Some(value) = state.value.take() {
            let (queue, run) = (self.clone(), pool.panic_guard());
            let started = pool.run(
                Arc::as_ptr(&self.0).addr() as u64,
                value,
                move |mut value| {
                    loop {
                        let mut state = queue.lock();
                        let Some(job) = state.jobs.pop_front() else {
                            return state.value = Some(value);
                        };
                        drop(state);
                        run.contain(|| job(&mut value));
                    }
                },
            );
            if let Err(value) = started {
                state.value = Some(value);
                return Err(input);
            }
        }
        state.jobs.push_back(Box::new(|value| job(value, input)));
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.0.lock()
    }
}

impl<T> Clone for SerialQueue<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for SerialQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SerialQueue").finish_non_exhaustive()
    }
}
