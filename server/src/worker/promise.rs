//! Results that come back to a worker: promises, `gather` and the blocking pool.

use super::{Host, Service, Worker};
use crate::conn::{ConnId, ReplyPath, Ticket};
use crate::observe::metrics::Activity;
use bytes::Bytes;
use coreloop_loop::{Handle, Loop};
use std::any::Any;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, mem, thread};

type Outcome = Result<Box<dyn Any + Send>, Dropped>;
pub(super) type Continuation<S> = Box<dyn FnOnce(&mut S, &mut Worker<S>, Outcome)>;

/// Why a continuation got no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Dropped {
    /// The promise was dropped, or the worker stopped first.
    #[error("a promise was dropped")]
    Abandoned,
    /// What was to make the value panicked.
    #[error("the work panicked")]
    Panicked,
    /// The blocking pool was full, and the work never began.
    #[error("the blocking pool is full")]
    Refused,
}

/// The way back to a worker, without the type of its service.
pub(super) trait PromisePath: Send + Sync {
    fn settle(&self, key: usize, outcome: Outcome);
}

// A worker that has stopped has ended its connections, and run its continuations.

impl<S: Service> PromisePath for Handle<Host<S>> {
    fn settle(&self, key: usize, outcome: Outcome) {
        let _ = self.post(move |host, lp| {
            let then = host.core.promises.remove(key);
            host.call(lp, Activity::Continuation, |service, worker| {
                then(service, worker, outcome)
            });
        });
    }
}

impl<S: Service> ReplyPath for Handle<Host<S>> {
    fn deliver(&self, id: ConnId, ticket: Ticket, reply: Option<Bytes>) {
        let _ = self.post(move |host, _| {
            if let Ok(index) = host.table.locate(id) {
                let (conn, common) = host.table.edit(index);
                conn.redeem(ticket, reply, common);
            }
        });
    }
}

/// The duty to give a worker a value, from [`Worker::promise`]. Any thread can fulfil it.
///
/// ```
/// # use coreloop::{Service, Worker};
/// fn ask_a_thread<S: Service>(worker: &mut Worker<S>) {
///     let promise = worker.promise(|_, _, answer: Result<u64, _>| tracing::info!(?answer));
///     coreloop::unpinned(|| std::thread::spawn(|| promise.send(6 * 7)));
/// }
/// ```
#[must_use = "dropping it passes an error to its continuation"]
pub struct Promise<T> {
    key: usize,
    path: Option<Arc<dyn PromisePath>>,
    value: PhantomData<fn(T)>,
}

impl<T: Send + 'static> Promise<T> {
    /// Passes `value` to the continuation. This never blocks or fails.
    pub fn send(mut self, value: T) {
        self.settle(Ok(Box::new(value)));
    }
}

impl<T> Promise<T> {
    fn settle(&mut self, outcome: Outcome) {
        if let Some(path) = self.path.take() {
            path.settle(self.key, outcome);
        }
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        self.settle(Err(if thread::panicking() {
            Dropped::Panicked
        } else {
            Dropped::Abandoned
        }));
    }
}

impl<T> fmt::Debug for Promise<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Promise").finish_non_exhaustive()
    }
}

/// The answers to one `gather`. The last worker to let go of it keeps the promise.
struct Gathering<T: Send + 'static> {
    answers: Mutex<Vec<Result<T, Dropped>>>,
    promise: Promise<Vec<T>>,
}

impl<T: Send + 'static> Gathering<T> {
    fn answers(&self) -> MutexGuard<'_, Vec<Result<T, Dropped>>> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Send + 'static> Drop for Gathering<T> {
    fn drop(&mut self) {
        let all: Result<Vec<T>, _> = self.answers().drain(..).collect();
        self.promise.settle(all.map(|all| Box::new(all) as _));
    }
}

/// # Results from elsewhere
///
/// Each `then` runs exactly once, on this worker and in a later turn, so it need not be `Send`.
/// A shutdown waits for it, and passes it an error once `timeouts.drain` is over. Only one that is
/// set up after that never runs.
impl<S: Service> Worker<'_, S> {
    /// Makes a promise, to hand to another thread or worker. `then` gets its value.
    pub fn promise<T: Send + 'static>(
        &mut self,
        then: impl FnOnce(&mut S, &mut Worker<S>, Result<T, Dropped>) + 'static,
    ) -> Promise<T> {
        let key = self
            .core
            .promises
            .insert(Box::new(|service, worker, outcome| {
                let value = outcome.map(|value| *value.downcast().expect("a promise has one type"));
                then(service, worker, value);
            }));
        Promise {
            key,
            path: Some(self.core.promise_path.clone()),
            value: PhantomData,
        }
    }

    /// Runs `ask` on every worker, this one included, and passes their answers to `then`, by
    /// index. It keeps its order with this worker's other posts.
    pub fn gather<T: Send + 'static>(
        &mut self,
        ask: impl FnOnce(&mut S, &mut Worker<S>) -> T + Clone + Send + 'static,
        then: impl FnOnce(&mut S, &mut Worker<S>, Result<Vec<T>, Dropped>) + 'static,
    ) {
        let answers = Mutex::new((0..self.count()).map(|_| Err(Dropped::Abandoned)).collect());
        let gathering = Arc::new(Gathering {
            answers,
            promise: self.promise(then),
        });
        for index in 0..self.count() {
            let (ask, gathering) = (ask.clone(), gathering.clone());
            // A post that is refused leaves its answer missing.
            let _ = self.post(index, move |service, worker| {
                gathering.answers()[index] = Err(Dropped::Panicked); // Unless it returns.
                let answer = ask(service, worker);
                gathering.answers()[index] = Ok(answer);
            });
        }
    }

    /// Runs `work` on an unpinned thread where it may block, and passes its result to `then`.
    ///
    /// The server has up to `limits.blocking_threads` of them, and lets 65,536 jobs wait.
    pub fn spawn_blocking<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
        then: impl FnOnce(&mut S, &mut Worker<S>, Result<T, Dropped>) + 'static,
    ) {
        let promise = self.promise(then);
        if let Err(mut promise) = self
            .core
            .crew
            .blocking
            .run(promise, |promise| promise.send(work()))
        {
            promise.settle(Err(Dropped::Refused));
        }
    }
}

impl<S: Service> Host<S> {
    /// After the loop has stopped.
    pub(super) fn break_promises(&mut self, lp: &mut Loop<Self>) {
        for (_, then) in mem::take(&mut self.core.promises) {
            self.call(lp, Activity::Continuation, |service, worker| {
                then(service, worker, Err(Dropped::Abandoned))
            });
        }
    }
}
