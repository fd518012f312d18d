//! Reaching the worker and its services from a task.

use super::service::AsyncService;
use super::time::sleep;
use crate::conn::{ConnId, Pause};
use crate::error::Result;
use crate::service::{Service, Worker};
use crate::shared::topics::TopicError;
use crate::worker::{callback, scope, topics};
use bytes::Bytes;
use std::time::Duration;

/// How often a publisher that is ahead of its subscribers looks whether it may go on.
const PACING_STEP: Duration = Duration::from_millis(1);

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

/// Like [`Worker::publish`]. A task that works for a connection waits here while that connection is
/// ahead of the subscribers. Any other task publishes as a timer does.
///
/// ```
/// # use doctest::*;
/// async fn announce(conn: AsyncConn) -> Result {
///     conn.subscribe("room")?;
///     task::publish("room", "somebody has come in\n").await?;
///     Ok(task::draining().await)
/// }
///
/// # let server = serve_async(announce);
/// assert_eq!(server.connect().read_text(), "somebody has come in\n");
/// ```
pub async fn publish(
    topic: impl AsRef<[u8]>,
    message: impl Into<Bytes>,
) -> Result<usize, TopicError> {
    publish_except(None, topic, message).await
}

/// Publishes to all subscribers but `except`. That connection, or else the task's own, is the
/// publisher whom the subscribers can slow down.
pub(super) async fn publish_except(
    except: Option<ConnId>,
    topic: impl AsRef<[u8]>,
    message: impl Into<Bytes>,
) -> Result<usize, TopicError> {
    let publisher = except.or_else(|| scope::with(|scope| scope.task.conn()));
    let is_ahead = |scope: &mut scope::Scope| {
        let conn = publisher.and_then(|id| scope.w.table.find(id));
        conn.is_some_and(|conn| conn.is_paused(Pause::IN_FLIGHT))
    };
    while scope::with(is_ahead) {
        sleep(PACING_STEP).await;
    }
    let (topic, message) = (topic.as_ref(), message.into());
    scope::with(|scope| {
        let except = except.and_then(|id| scope.w.table.locate(id).ok());
        callback::caused_by(&mut scope.w, publisher, |w| {
            topics::publish(w, topic, message, except)
        })
    })
}
