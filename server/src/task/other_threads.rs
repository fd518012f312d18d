//! Awaiting work on the blocking pool or on another worker.

use super::worker::worker;
use crate::error::{Dropped, Result};
use crate::service::{Service, Worker};
use crate::shared::serial_queue::SerialQueue;
use crate::sys::Mutex;
use crate::worker::{callback, scope};
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

/// Like [`Worker::spawn_blocking`]. The work begins at once, and goes on if the future is dropped.
///
/// ```
/// # use doctest::*;
/// # run_task(async {
/// let load = task::spawn_blocking(|| std::fs::read_to_string("/proc/loadavg")).await??;
/// assert!(load.ends_with('\n'));
/// # Ok(()) });
/// # Result::<()>::Ok(())
/// ```
#[track_caller]
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T, Dropped>> + Send + 'static {
    let (answer, fill) = Answer::new();
    start_job(fill, |worker, guard, fill| {
        let work = move || (work(), guard).0;
        worker.spawn_blocking(work, |_, _, result| fill(result));
    });
    answer
}

/// Like [`Worker::spawn_serial`]. The work is queued at once, and is done even if the future is dropped.
///
/// ```
/// # use doctest::*;
/// # run_task(async {
/// let journal = SerialQueue::new(Vec::new());
/// let first = task::spawn_serial(&journal, |records| records.push("one"));
/// let second = task::spawn_serial(&journal, |records| records.len());
/// assert_eq!(second.await?, 1);
/// first.await?;
/// # Ok(()) });
/// # Result::<()>::Ok(())
/// ```
#[track_caller]
pub fn spawn_serial<V: Send + 'static, T: Send + 'static, W>(
    queue: &SerialQueue<V>,
    work: W,
) -> impl Future<Output = Result<T, Dropped>> + Send + use<V, T, W>
where
    W: FnOnce(&mut V) -> T + Send + 'static,
{
    let (answer, fill) = Answer::new();
    start_job(fill, |worker, guard, fill| {
        let work = move |value: &mut V| (work(value), guard).0;
        worker.spawn_serial(queue, work, |_, _, result| fill(result));
    });
    answer
}

/// Runs `start` so that its job counts toward the task's connection. If the task belongs to a service
/// with state, the job may write to that service's files. So an upgrade waits until the job has dropped
/// its guard, and the job is refused once the new process has the service.
#[track_caller]
fn start_job<T, F: FnOnce(Result<T, Dropped>)>(
    fill: F,
    start: impl FnOnce(&mut Worker<super::service::AsyncService>, Option<Arc<()>>, F),
) {
    scope::with(|scope| {
        #[cfg(not(feature = "upgrade"))]
        let guard = None;
        #[cfg(feature = "upgrade")]
        let guard = {
            let (state, owner) = (&scope.w.state, scope.task.service);
            let hooks = scope.w.driver(owner).upgrade().state;
            if hooks.is_some() && state.upgrade.handed_over.contains(&owner) {
                return fill(Err(Dropped::Refused));
            }
            hooks.map(|_| state.shared.status.upgrade().job())
        };
        let service = scope.w.state.services.built_in();
        callback::caused_by(&mut scope.w, scope.task.conn(), |w| {
            start(&mut Worker::new(w, service), guard, fill);
        });
    });
}

/// Runs `f` on the service `S` of the worker with this index, and waits for its result.
///
/// This fails as [`Worker::service`] and [`Worker::post`] do, if `f` panics, and if `index` is not below
/// [`Worker::count`].
///
/// ```
/// # use doctest::*;
/// # run_task(async {
/// let owner = task::worker(|worker| worker.shard("room 7"));
/// let answered_by = task::ask(owner, |_: &mut Lobby, worker| worker.index()).await?;
/// assert_eq!(answered_by, owner);
/// # Ok(()) });
/// # Result::<()>::Ok(())
/// ```
pub async fn ask<S: Service, T: Send + 'static>(
    index: usize,
    f: impl FnOnce(&mut S, &mut Worker<S>) -> T + Send + 'static,
) -> Result<T> {
    let answer = worker(|worker| -> Result<_> {
        if index >= worker.count() {
            return Err(format!(
                "there is no worker {index}: the server has {}",
                worker.count()
            )
            .into());
        }
        let (answer, fill) = Answer::new();
        let promise = worker.promise(|_, _, result| fill(result));
        let question = |service: &mut S, worker: &mut Worker<S>| promise.send(f(service, worker));
        let posted = worker.service::<S>()?.post(index, question);
        posted.map_err(|refused| refused.why)?;
        Ok(answer)
    });
    Ok(answer?.await?)
}

/// The future for the result that a continuation gets. Its lock is only there to make it `Send`.
struct Answer<T>(Arc<Mutex<Progress<T>>>);

enum Progress<T> {
    Awaited(Option<Waker>),
    Arrived(Result<T, Dropped>),
}

impl<T> Answer<T> {
    /// The future, and the function that completes it.
    fn new() -> (Self, impl FnOnce(Result<T, Dropped>)) {
        let place = Arc::new(Mutex::new(Progress::Awaited(None)));
        let other = Self(place.clone());
        let fill = move |result| {
            if let Progress::Awaited(Some(waker)) = other.replace(Progress::Arrived(result)) {
                waker.wake();
            }
        };
        (Self(place), fill)
    }

    fn replace(&self, next: Progress<T>) -> Progress<T> {
        mem::replace(&mut self.0.lock(), next)
    }
}

impl<T> Future for Answer<T> {
    type Output = Result<T, Dropped>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        match self.replace(Progress::Awaited(Some(cx.waker().clone()))) {
            Progress::Arrived(result) => Poll::Ready(result),
            Progress::Awaited(_) => Poll::Pending,
        }
    }
}
