//! Reaching the worker and its services from a task.

use super::service::AsyncService;
use crate::error::Result;
use crate::service::{Service, Worker};
use crate::worker::scope;

/// Runs `f` on the task's worker, for its index, settings, metrics and the like.
///
/// ```
/// # use doctest::*;
/// # run_task(async {
/// assert_eq!(task::worker(|worker| worker.index()), 0);
/// # Ok(()) });
/// ```
#[track_caller]
pub fn worker<R>(f: impl FnOnce(&mut Worker<AsyncService>) -> R) -> R {
    scope::with(|scope| {
        let service = scope.w.state.services.built_in();
        f(&mut Worker::new(&mut scope.w, service))
    })
}

/// Runs `f` at once on this worker's service `S`, like one of its callbacks. This fails as
/// [`Worker::with_service`] does.
///
/// ```
/// # use doctest::*;
/// # run_task(async {
/// task::with_service(|app: &mut App, _| app.received.push("hello".into()))?;
/// assert_eq!(task::with_service(|app: &mut App, _| app.received.len())?, 1);
/// # Ok(()) });
/// # Result::<()>::Ok(())
/// ```
#[track_caller]
pub fn with_service<S: Service, R>(f: impl FnOnce(&mut S, &mut Worker<S>) -> R) -> Result<R> {
    worker(|worker| worker.with_service(f))
}
