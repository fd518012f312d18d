//! Values that come back to a worker from other threads.

use crate::error::Dropped;
use crate::sys::Mutex;
use crate::worker::callback;
use crate::worker::state::{WorkerContext, WorkerHandle};
use std::marker::PhantomData;
use std::sync::{Arc, MutexGuard};
use std::{fmt, thread};

/// The sending end for one value that a worker waits for, from
/// [`Worker::promise`](crate::Worker::promise). Any thread can send the value.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// let promise = server.with(0, |_, worker| {
///     worker.promise(|app, _, answer| app.count = answer.unwrap_or(0))
/// });
/// std::thread::spawn(|| promise.send(6 * 7)).join().unwrap();
/// assert_eq!(server.with(0, |app, _| app.count), 42);
/// ```
#[must_use = "dropping it passes an error to its continuation"]
pub struct Promise<T> {
    key: usize,
    /// Absent once the promise is settled.
    worker: Option<Arc<WorkerHandle>>,
    /// Passes on an error. `Drop` cannot do that itself, as it knows nothing of `T`.
    fail: fn(&mut Self, Dropped),
    value: PhantomData<fn(T)>,
}

impl<T: Send + 'static> Promise<T> {
    pub(super) fn new(
        w: &mut WorkerContext,
        then: impl FnOnce(&mut WorkerContext, Result<T, Dropped>) + 'static,
    ) -> Self {
        let key = w.state.continuations.insert(Box::new(|w, outcome| {
            let outcome = outcome.map(|any| *any.downcast().expect("a promise has one type"));
            then(w, outcome.unwrap_or(Err(Dropped::Abandoned)));
        }));
        Self {
            key,
            worker: Some(w.state.home.clone()),
            fail: |promise, why| promise.settle(Err(why)),
            value: PhantomData,
        }
    }

    /// Passes `value` to the continuation. This never blocks or fails.
    pub fn send(mut self, value: T) {
        self.settle(Ok(value));
    }

    /// A worker that refuses the post has stopped, and has run its continuations with an error.
    pub(super) fn settle(&mut self, outcome: Result<T, Dropped>) {
        let Some(worker) = self.worker.take() else {
            return;
        };
        let (key, outcome) = (self.key, Box::new(outcome));
        let _ = worker.post(move |worker, lp| {
            let w = &mut worker.context(lp);
            w.state.continuations.remove(key)(w, Some(outcome));
            callback::end(w);
        });
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        let why = match thread::panicking() {
            true => Dropped::Panicked,
            false => Dropped::Abandoned,
        };
        (self.fail)(self, why);
    }
}

impl<T> fmt::Debug for Promise<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Promise").finish_non_exhaustive()
    }
}

/// The answers to one `gather`. The last worker to let go of it fulfils the promise.
pub(super) struct Gathering<T: Send + 'static> {
    answers: Mutex<Vec<Result<T, Dropped>>>,
    promise: Promise<Vec<T>>,
}

impl<T: Send + 'static> Gathering<T> {
    pub(super) fn new(workers: usize, promise: Promise<Vec<T>>) -> Self {
        let answers = (0..workers).map(|_| Err(Dropped::Abandoned));
        Self {
            answers: Mutex::new(answers.collect()),
            promise,
        }
    }

    /// Notes what `ask` returns as a worker's answer, or that it panicked.
    pub(super) fn answer(&self, worker: usize, ask: impl FnOnce() -> T) {
        self.answers()[worker] = Err(Dropped::Panicked);
        let answer = ask();
        self.answers()[worker] = Ok(answer);
    }

    fn answers(&self) -> MutexGuard<'_, Vec<Result<T, Dropped>>> {
        self.answers.lock()
    }
}

impl<T: Send + 'static> Drop for Gathering<T> {
    fn drop(&mut self) {
        let all = self.answers().drain(..).collect();
        self.promise.settle(all);
    }
}
