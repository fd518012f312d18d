//! Publishing from a task, at the pace of the subscribers.

use super::time::sleep;
use crate::conn::{ConnId, Pause};
use crate::shared::topics::TopicError;
use crate::worker::{callback, scope, topics};
use bytes::Bytes;
use std::time::Duration;

/// How often a publisher that is ahead of its subscribers looks whether it may go on.
const PACING_STEP: Duration = Duration::from_millis(1);

/// Like [`Worker::publish`](crate::Worker::publish). A task that works for a connection waits here while that connection is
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
