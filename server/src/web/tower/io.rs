//! A connection as hyper reads and writes it.

use super::feed::Feed;
use crate::conn::{Input, Stream, send};
use crate::task::{AsyncConn, ConnError, input, io};
use crossbeam_utils::atomic::AtomicCell;
use hyper::rt::{Read, ReadBufCursor, Write};
use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

/// From this size on, a write is cheaper with a system call of its own than with a copy.
const LARGE_WRITE: usize = 64 << 10;
/// After large writes of this many bytes, other connections get their turn.
const SENT_AT_ONCE: usize = 2 << 20;

/// What hyper's side of a connection shares with the rest of its task. Only one thread uses this, but
/// hyper's upgrades ask for `Send`.
pub(super) struct Link {
    pub(super) conn: AsyncConn,
    /// The message that hyper has just begun, unless [`Io`] has seen that.
    next: AtomicCell<Next>,
    body_len: AtomicCell<u64>,
    /// hyper has output for which the connection had no room.
    pub(super) is_write_pending: AtomicCell<bool>,
}

#[derive(Clone, Copy)]
enum Next {
    Nothing,
    Body,
    ChunkedBody,
    Upgraded,
}

impl Link {
    pub(super) fn new(conn: AsyncConn) -> Arc<Self> {
        Arc::new(Self {
            conn,
            next: AtomicCell::new(Next::Nothing),
            body_len: AtomicCell::new(0),
            is_write_pending: AtomicCell::new(false),
        })
    }

    /// Says that hyper has read an HTTP/1 head, whose body has this length unless it is chunked.
    #[inline]
    pub(super) fn expect_body(&self, len: Option<u64>) {
        self.body_len.store(len.unwrap_or(0));
        self.next
            .store(len.map_or(Next::ChunkedBody, |_| Next::Body));
    }

    /// Says that the rest of the input is not HTTP.
    pub(super) fn expect_other_protocol(&self) {
        self.next.store(Next::Upgraded);
    }

    #[inline]
    fn take_next(&self) -> Option<Feed> {
        let feed = match self.next.load() {
            Next::Nothing => return None,
            Next::Body => Feed::for_body(Some(self.body_len.load())),
            Next::ChunkedBody => Feed::for_body(None),
            Next::Upgraded => Feed::Everything,
        };
        self.next.store(Next::Nothing);
        Some(feed)
    }
}

pub(super) struct Io {
    link: Arc<Link>,
    feed: Feed,
    max_head: usize,
    /// The bytes of large writes since the task last gave way.
    sent: usize,
}

impl Io {
    pub(super) fn new(link: Arc<Link>, feed: Feed, max_head: usize) -> Self {
        Self {
            link,
            feed,
            max_head,
            sent: 0,
        }
    }

    /// Sends straight from hyper's buffers, unless the bytes have to queue.
    fn poll_write_large(&mut self, cx: &mut Context, parts: &[IoSlice]) -> Poll<Result<usize>> {
        if self.sent >= SENT_AT_ONCE {
            self.sent = 0;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let sent = ready!(self.link.conn.poll_write_with(cx, |stream| {
            let (now, (table, index)) = (stream.now(), stream.slot());
            let (conn, context) = table.mark_dirty(index);
            send::send_now(conn, parts, SENT_AT_ONCE, context, now)
        }))?;
        self.sent += sent;
        match sent {
            0 => io::poll_write(&self.link.conn, cx, parts),
            _ => Poll::Ready(Ok(sent)),
        }
    }

    #[inline]
    fn feed(&mut self) -> Feed {
        self.feed = self.link.take_next().unwrap_or(self.feed);
        self.feed
    }
}

impl Read for Io {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        mut buffer: ReadBufCursor,
    ) -> Poll<Result<()>> {
        self.feed();
        let Self {
            link,
            feed,
            max_head,
            ..
        } = &mut *self;
        let take = |_: &mut Stream, input: &mut Input| {
            input.take(feed.skippable(input.peek()));
            let len = feed.take(input.peek(), buffer.remaining(), *max_head);
            buffer.put_slice(input.take(len).unwrap_or_default());
            Ok((len > 0 || buffer.remaining() == 0).then_some(()))
        };
        Poll::Ready(match ready!(input::poll(&link.conn, cx, take)) {
            Ok(()) | Err(ConnError::Eof) => Ok(()),
            Err(error) => Err(error.into()),
        })
    }
}

impl Write for Io {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<Result<usize>> {
        let written = match parts.iter().map(|part| part.len()).sum() {
            ..LARGE_WRITE => io::poll_write(&self.link.conn, cx, parts),
            _ => self.poll_write_large(cx, parts),
        };
        self.link.is_write_pending.store(written.is_pending());
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// Output leaves at the end of the turn, together with that of pipelined requests.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// When hyper is done with HTTP/1, its task closes the connection, and gives the reason.
    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Result<()>> {
        match self.feed() {
            Feed::Everything => io::shutdown(&self.link.conn),
            _ => Poll::Ready(Ok(())),
        }
    }
}
