//! Replies that are written later, or elsewhere.

use super::id::ConnId;
use super::input::Encoder;
use super::output::Ticket;
use bytes::Bytes;
use std::fmt;
use std::sync::Arc;

/// Takes a reply from any thread to the worker that has its connection.
pub(crate) trait ReplyPath: Send + Sync {
    /// `None` says that no reply will come.
    fn deliver(&self, conn: ConnId, ticket: Ticket, reply: Option<Bytes>);
}

/// The duty to answer one request, from [`Stream::defer`](crate::Stream::defer). Any thread can fulfil it.
///
/// Dropping it closes the connection with [`ReplyDropped`](crate::CloseReason::ReplyDropped), once what
/// comes before it has been sent.
///
/// ```
/// # use coreloop::{Reply, Stream};
/// # use std::sync::mpsc::SyncSender;
/// /// The thread that empties `jobs` calls `reply.send(answer)`.
/// fn hand_over(stream: &mut Stream, request: &[u8], jobs: &SyncSender<(Vec<u8>, Reply)>) {
///     let _ = jobs.try_send((request.to_vec(), stream.defer())); // If it is full, this closes.
/// }
/// ```
#[must_use = "dropping it closes the connection"]
pub struct Reply {
    conn: ConnId,
    /// Absent once the reply is sent, or if the connection was closing.
    path: Option<(Arc<dyn ReplyPath>, Ticket)>,
}

impl Reply {
    pub(super) fn new(conn: ConnId, path: Option<(Arc<dyn ReplyPath>, Ticket)>) -> Self {
        Self { conn, path }
    }

    /// Sends the reply, which may be empty. This never blocks or fails: if the connection has
    /// ended, the bytes are dropped.
    pub fn send(mut self, bytes: impl Into<Bytes>) {
        self.deliver(Some(bytes.into()));
    }

    /// Sends one frame as the reply. If `encoder` cannot express it, the reply is dropped.
    pub fn send_frame<E: Encoder>(self, mut encoder: E, frame: E::Frame<'_>) {
        let mut bytes = Vec::new();
        let encoded = encoder.encode(frame, |part| bytes.extend_from_slice(part));
        if encoded.is_ok() {
            self.send(bytes);
        }
    }

    /// The connection that the reply is for.
    pub fn conn(&self) -> ConnId {
        self.conn
    }

    fn deliver(&mut self, reply: Option<Bytes>) {
        if let Some((path, ticket)) = self.path.take() {
            path.deliver(self.conn, ticket, reply);
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.deliver(None);
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Reply").field(&self.conn).finish()
    }
}
