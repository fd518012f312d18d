//! Starting work that ends with a call to the service: blocking jobs, and tasks with a continuation.

use super::callbacks::Service;
use super::context::Worker;
use super::driver;
use super::promise::Promise;
use crate::conn::{Reply, ServiceId};
use crate::error::Dropped;
use crate::executor::{SpawnError, TaskInfo, TaskKind, Then};
use crate::observe::metrics::Activity;
use crate::shared::cause::Cause;
use crate::shared::serial_queue::SerialQueue;
use crate::worker::state::WorkerContext;
use crate::worker::{scope, tasks};
use bytes::Bytes;
use std::sync::Arc;

/// Until this is dropped, a job counts toward the connection that has caused it, and an upgrade
/// does not save the state of the service that has started it.
struct JobGuard {
    cause: Option<Arc<Cause>>,
    #[cfg(feature = "upgrade")]
    _holds_up_upgrade: Option<Arc<()>>,
}

impl JobGuard {
    #[cfg_attr(not(feature = "upgrade"), allow(clippy::extra_unused_type_parameters))]
    fn new<S: Service>(w: &mut WorkerContext) -> Self {
        Self {
            cause: w.state.outboxes.causes.count_job(),
            #[cfg(feature = "upgrade")]
            _holds_up_upgrade: (S::UPGRADE.hooks.state)
                .map(|_| w.state.shared.status.upgrade().job()),
        }
    }

    /// Whose turn in the blocking pool the job takes. Jobs without a connection share one turn.
    fn owner(&self) -> u64 {
        let conn = self.cause.as_ref().and_then(|cause| cause.origin().conn());
        conn.map_or(0, u64::from)
    }
}

/// Runs `work` in the blocking pool, and fulfils `promise` with its result.
pub(super) fn spawn_blocking<S: Service, T: Send + 'static>(
    w: &mut WorkerContext,
    work: impl FnOnce() -> T + Send + 'static,
    promise: Promise<T>,
) {
    let (guard, pool) = (JobGuard::new::<S>(w), &w.state.shared.blocking);
    let job = |(promise, _guard): (Promise<T>, _)| promise.send(work());
    if let Err((mut promise, _)) = pool.run(guard.owner(), (promise, guard), job) {
        promise.settle(Err(Dropped::Refused));
    }
}

/// Like [`spawn_blocking`], behind the earlier jobs of `queue`.
pub(super) fn spawn_serial<S: Service, V: Send + 'static, T: Send + 'static>(
    w: &mut WorkerContext,
    queue: &SerialQueue<V>,
    work: impl FnOnce(&mut V) -> T + Send + 'static,
    promise: Promise<T>,
) {
    let (guard, pool) = (JobGuard::new::<S>(w), &w.state.shared.blocking);
    let job = |value: &mut V, (promise, _guard): (Promise<T>, _)| promise.send(work(value));
    if let Err((mut promise, _)) = queue.push(pool, (promise, guard), job) {
        promise.settle(Err(Dropped::Refused));
    }
}

/// Runs `work` in the blocking pool, unless `reply` is no longer wanted by then.
pub(super) fn spawn_reply<S: Service>(
    w: &mut WorkerContext,
    reply: Reply,
    work: impl FnOnce(Reply) + Send + 'static,
) -> Result<(), Reply> {
    let (guard, pool) = (JobGuard::new::<S>(w), &w.state.shared.blocking);
    let job = |(reply, _guard): (Reply, _)| match reply.is_wanted() {
        true => work(reply),
        false => reply.send(Bytes::new()),
    };
    pool.run(reply.conn().into(), (reply, guard), job)
        .map_err(|(reply, _)| reply)
}

/// Runs `future` as a task, and passes its result to the service with this id.
pub(super) fn spawn_then<S: Service, F: Future + 'static>(
    w: &mut WorkerContext,
    id: ServiceId,
    future: F,
    then: impl FnOnce(&mut S, &mut Worker<S>, Result<F::Output, Dropped>) + 'static,
) -> Result<(), SpawnError> {
    let (info, guard) = (task_info(w, id, TaskKind::Continued), JobGuard::new::<S>(w));
    #[cfg(feature = "upgrade")]
    let guard = (guard, w.state.continued_tasks.clone());
    let complete = move |result| {
        drop(guard);
        let then = |service: &mut S, worker: &mut Worker<S>| then(service, worker, result);
        scope::with(|scope| driver::call(&mut scope.w, id, Activity::Continuation, then));
    };
    let slot = tasks::insert(w, Then::<F, _, _>::new(future, complete), info)?;
    tasks::executor(w.state).queue().push(slot);
    Ok(())
}

/// A task that a callback spawns works for the connection whose input is being served, if there is one.
pub(super) fn task_info(w: &WorkerContext, id: ServiceId, kind: TaskKind) -> TaskInfo {
    TaskInfo::new(kind, id, w.state.outboxes.causes.reading())
}
