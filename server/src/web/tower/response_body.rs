//! A response's body, whose data is counted until hyper has written it.

use super::traffic::{ActiveRequest, Traffic};
use crate::conn::{CloseReason, failure};
use crate::worker::scope;
use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

/// A piece of this size may be one that many responses share, and is counted once for all of them.
const SHARED_PIECE: usize = 16 << 10;

pin_project! {
    pub(super) struct ResponseBody<B> {
        #[pin]
        inner: B,
        request: ActiveRequest,
    }
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(super) fn new(inner: B, request: ActiveRequest) -> Self {
        Self { inner, request }
    }
}

impl<B: Body> Body for ResponseBody<B> {
    type Data = Piece;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Piece>, B::Error>>> {
        let this = self.project();
        let to_piece = |mut data: B::Data| {
            Piece::new(data.copy_to_bytes(data.remaining()), this.request.traffic())
        };
        let guard = ResetOnPanic(this.request.traffic());
        let polled = this.inner.poll_frame(cx);
        mem::forget(guard);
        polled.map_ok(|frame| frame.map_data(to_piece))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

/// A response that breaks off must not look whole, as it would to a client of HTTP/1.0 after a close.
struct ResetOnPanic<'a>(&'a Traffic);

impl Drop for ResetOnPanic<'_> {
    #[cold]
    fn drop(&mut self) {
        scope::try_with(|scope| {
            if let Ok(index) = self.0.link.conn.locate(scope)
                && !self.0.is_http2
            {
                let (conn, context) = scope.w.table.mark_dirty(index);
                failure::abort(conn, CloseReason::Panicked, context);
            }
        });
    }
}

/// The data of one frame of a body.
pub(super) struct Piece {
    bytes: Bytes,
    /// The length at first, which stays in memory until the whole piece is dropped.
    len: usize,
    traffic: Rc<Traffic>,
}

impl Piece {
    #[inline]
    fn new(mut bytes: Bytes, traffic: &Rc<Traffic>) -> Self {
        let len = bytes.len();
        traffic.unsent.update(|unsent| unsent + len);
        match len {
            ..SHARED_PIECE => traffic.unsent_small.update(|small| small + len),
            _ => bytes = scope::with(|scope| scope.w.table.cx_mut().memory.share(&bytes)),
        }
        let traffic = traffic.clone();
        Self {
            bytes,
            len,
            traffic,
        }
    }
}

impl Buf for Piece {
    #[inline]
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.traffic.sent.update(|sent| sent + count as u64);
        self.bytes.advance(count);
    }
}

impl Drop for Piece {
    #[inline]
    fn drop(&mut self) {
        self.traffic.unsent.update(|unsent| unsent - self.len);
        if self.len < SHARED_PIECE {
            self.traffic.unsent_small.update(|small| small - self.len);
        }
    }
}
