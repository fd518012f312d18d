//! Starting a task from a task.

use crate::executor::{JoinHandle, SpawnError, TaskInfo, TaskKind};
use crate::worker::{scope, tasks};
use std::future::poll_fn;
use std::mem;
use std::task::Poll;

/// Runs `future` as a task of its own on this worker. From a callback, use [`Worker::spawn`](crate::Worker::spawn).
///
/// A shutdown waits for the task, and drops it once `timeouts.drain` is over. If the task panics,
/// that is logged, its handle gives an error, and nothing else ends.
///
/// ```
/// # use doctest::*;
/// # run_task(async {
/// let answer = task::spawn(async { 6 * 7 })?;
/// assert_eq!(answer.await?, 42);
/// # Ok(()) });
/// # Result::<()>::Ok(())
/// ```
#[inline]
#[track_caller]
pub fn spawn<F: Future + 'static>(future: F) -> Result<JoinHandle<F::Output>, SpawnError> {
    spawn_as(TaskKind::Plain, future)
}

/// Like [`spawn`], for a task that a shutdown should not wait for, such as an endless loop.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// server.with(0, |_, worker| worker.spawn(async { task::spawn_daemon(std::future::pending::<()>()) }))?;
/// server.stop()?;
/// assert!(server.elapsed() < Duration::from_secs(1)); // Without waiting for `timeouts.drain`.
/// # Result::<()>::Ok(())
/// ```
#[track_caller]
pub fn spawn_daemon<F: Future + 'static>(future: F) -> Result<JoinHandle<F::Output>, SpawnError> {
    spawn_as(TaskKind::Daemon, future)
}

#[inline(always)]
#[track_caller]
fn spawn_as<F: Future + 'static>(
    kind: TaskKind,
    future: F,
) -> Result<JoinHandle<F::Output>, SpawnError> {
    scope::with(|scope| {
        let info = TaskInfo::new(kind, scope.task.service, scope.task.conn());
        tasks::spawn(&mut scope.w, future, info)
    })
}

/// Lets the worker serve its sockets, timers and other tasks before this one goes on. Call it between
/// the steps of a long computation.
///
/// ```
/// # use doctest::*;
/// # run_task(async {
/// let other = task::spawn(async {})?;
/// task::yield_now().await;
/// assert!(other.is_finished());
/// # Ok(()) });
/// # Result::<()>::Ok(())
/// ```
pub async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
