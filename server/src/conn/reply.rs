//! Replies that are written later, or elsewhere.

use super::close_reason::CloseReason;
use super::connection::{Common, Connection, Pause, Phase};
use super::id::ConnId;
use super::output::Ticket;
use super::stream::Stream;
use bytes::Bytes;
use std::fmt;
use std::sync::Arc;

/// The way back to a worker, without the type of its service.
pub(crate) trait ReplyPath: Send + Sync {
    /// `None` says that no reply will come.
    fn deliver(&self, conn: ConnId, ticket: Ticket, reply: Option<Bytes>);
}

/// The duty to answer one request, from [`Stream::defer`]. Any thread can fulfil it.
///
/// Dropping it closes the connection with [`ReplyDropped`](CloseReason::ReplyDropped), once what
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
    /// Absent once it is used, or if the connection was closing.
    way: Option<(Arc<dyn ReplyPath>, Ticket)>,
}

impl Reply {
    /// Sends the reply, which may be empty. This never blocks or fails: if the connection has
    /// ended, the bytes are dropped.
    pub fn send(mut self, bytes: impl Into<Bytes>) {
        self.settle(Some(bytes.into()));
    }

    /// The connection that it is for.
    pub fn conn(&self) -> ConnId {
        self.conn
    }

    fn settle(&mut self, reply: Option<Bytes>) {
        if let Some((path, ticket)) = self.way.take() {
            path.deliver(self.conn, ticket, reply);
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.settle(None);
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Reply").field(&self.conn).finish()
    }
}

/// # Deferred replies
///
/// While a reply is out, the connection is not idle, and closing waits for it. With
/// `limits.max_pending` of them out, reading pauses.
impl Stream<'_> {
    /// Keeps the next place in the output for a reply. Later writes and replies wait behind it, so
    /// pipelined requests are answered in order, wherever and whenever each is done.
    pub fn defer(&mut self) -> Reply {
        self.reserve(true)
    }

    /// Like [`defer`](Self::defer), for protocols whose replies name their request: this one
    /// goes to the end of the output when it comes, and holds nothing up.
    pub fn defer_unordered(&mut self) -> Reply {
        self.reserve(false)
    }

    fn reserve(&mut self, in_order: bool) -> Reply {
        let (conn, common) = self.table.edit(self.index);
        let ticket = conn
            .takes_output()
            .then(|| conn.buffers(common).output.reserve(in_order));
        if conn.pending() >= common.rules.max_pending {
            conn.pause(Pause::Pending);
        }
        Reply {
            conn: conn.id,
            way: ticket.map(|ticket| (common.reply_path.clone(), ticket)),
        }
    }
}

impl Connection {
    /// Replies that are out.
    #[inline]
    pub(crate) fn pending(&self) -> usize {
        self.buffers
            .as_ref()
            .map_or(0, |buffers| buffers.output.pending())
    }

    /// Whether its timers still run. After a close, one of them may hold a reply.
    #[inline]
    pub(crate) fn is_served(&self) -> bool {
        self.is_open() || self.phase == Phase::Closing && self.pending() > 0
    }

    /// A reply was asked for, so however large the backlog, it makes nobody a slow consumer.
    pub(crate) fn redeem(&mut self, ticket: Ticket, reply: Option<Bytes>, common: &mut Common) {
        let is_dropped = reply.is_none();
        if !self
            .buffers
            .as_mut()
            .is_some_and(|buffers| buffers.output.redeem(ticket, reply))
        {
            return;
        }
        if is_dropped {
            self.fail(CloseReason::ReplyDropped, common);
        }
        self.note_congestion();
        if self.is_paused(Pause::Pending) && self.pending() < common.rules.max_pending {
            self.resume(Pause::Pending);
        }
    }
}
