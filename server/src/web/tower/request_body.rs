//! A request's body: counted for as long as a handler holds it, and failed if it comes too slowly.

use super::expect::WithheldBody;
use crate::conn::{Account, Charge, credit_for};
use crate::sys::Mutex;
use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use std::error::Error;
use std::pin::Pin;
use std::sync::{Arc, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{fmt, io, mem};

/// A smaller piece is copied, or it would keep one of hyper's read buffers alive.
const SMALL_PIECE: usize = 4096;
/// About what a piece takes beside its bytes.
const BYTES_PER_PIECE: usize = 128;
/// How many times `timeouts.frame` a gRPC stream may pause before its response has begun.
const GRPC_PAUSE: u32 = 10;

/// The body of a request. The client is read only as fast as the body is polled. This needs the cargo
/// feature `http`.
///
/// The body's data counts toward `limits.max_buffered` until that data is dropped. The body fails if the
/// client keeps a handler waiting for `timeouts.frame`, and each byte that arrives earns the client
/// another millisecond. A gRPC stream may pause for ten times as long, and forever once its response
/// has begun.
///
/// ```
/// # use doctest::*;
/// use axum::{Router, routing::post};
///
/// // axum's extractors read the body.
/// let router = || Router::new().route("/", post(async |body: String| body.to_uppercase()));
/// let server = TestServer::new(Config::default(), |_| Ok(web::http(router())))?;
/// let client = server.connect();
/// client.send("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5\r\n\r\nhello");
/// assert!(client.read_text().ends_with("HELLO"));
/// # Result::<()>::Ok(())
/// ```
pub struct RequestBody {
    inner: Source,
    /// Absent if the request has no body.
    upload: Option<Arc<Upload>>,
}

#[derive(Debug)]
pub(super) enum Source {
    Direct(Incoming),
    Withheld(WithheldBody),
}

impl Source {
    #[inline]
    fn inspect<R>(&self, f: impl FnOnce(&Incoming) -> R) -> R {
        match self {
            Self::Direct(body) => f(body),
            Self::Withheld(body) => body.inspect(f),
        }
    }

    #[inline]
    fn poll_frame(&mut self, cx: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match self {
            Self::Direct(body) => Pin::new(body).poll_frame(cx),
            Self::Withheld(body) => body.poll(|body| Pin::new(body).poll_frame(cx)),
        }
    }
}

/// What a body shares with its connection's task.
pub(super) struct Upload {
    /// The worker's account, and the connection's own.
    accounts: [Account; 2],
    state: Mutex<UploadState>,
}

/// How long a client may keep a handler waiting.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Patience {
    /// The body as a whole is timed, like a frame.
    #[default]
    Frame,
    /// Only each pause is timed. This is for a body that calls itself gRPC, as any client's can.
    Pauses,
    /// The handler has answered with gRPC.
    Unlimited,
}

#[derive(Default)]
struct UploadState {
    /// Present while the handler waits for the client.
    waiter: Option<Waker>,
    /// The bytes that have come since the last tick.
    received: usize,
    waited: Duration,
    patience: Patience,
    has_begun: bool,
    has_ended: bool,
    is_too_slow: bool,
}

impl RequestBody {
    #[inline]
    pub(super) fn new(inner: Source, upload: Option<Arc<Upload>>) -> Self {
        Self { inner, upload }
    }
}

impl Upload {
    pub(super) fn new(accounts: [Account; 2], patience: Patience) -> Arc<Self> {
        let state = Mutex::new(UploadState {
            patience,
            ..UploadState::default()
        });
        Arc::new(Self { accounts, state })
    }

    /// Whether the body still exists, and has more to give.
    pub(super) fn is_under_way(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1 && !self.state().has_ended
    }

    pub(super) fn patience(&self) -> Patience {
        self.state().patience
    }

    pub(super) fn stop_timing(&self) {
        self.state().patience = Patience::Unlimited;
    }

    /// Counts `time` against a client that the handler is waiting for, and fails the body at `limit`.
    /// Returns how many bytes have come since the last call.
    pub(super) fn tick(&self, time: Duration, limit: Duration) -> usize {
        let mut state = self.state();
        let received = mem::take(&mut state.received);
        let spent = state.waiter.as_ref().map_or(Duration::ZERO, |_| time);
        let (credit, limit) = match state.patience {
            Patience::Frame => (credit_for(received), limit),
            Patience::Pauses if received == 0 => (Duration::ZERO, limit.saturating_mul(GRPC_PAUSE)),
            Patience::Pauses | Patience::Unlimited => (Duration::MAX, limit),
        };
        state.waited = (state.waited + spent).saturating_sub(credit);
        state.is_too_slow |= state.waited > limit;
        if state.is_too_slow
            && let Some(waiter) = state.waiter.take()
        {
            waiter.wake();
        }
        received
    }

    fn state(&self) -> MutexGuard<'_, UploadState> {
        self.state.lock()
    }

    fn count(&self, bytes: Bytes) -> Bytes {
        struct Counted(Bytes, #[expect(dead_code)] [Charge; 2]);

        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        let charges =
            (self.accounts.each_ref()).map(|one| one.charge(bytes.len() + BYTES_PER_PIECE));
        Bytes::from_owner(match bytes.len() {
            ..SMALL_PIECE => Counted(Bytes::copy_from_slice(&bytes), charges),
            _ => Counted(bytes, charges),
        })
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Box<dyn Error + Send + Sync>;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Self { inner, upload } = &mut *self;
        let polled = inner.poll_frame(cx);
        let Some(upload) = upload else {
            return polled.map_err(Into::into);
        };
        let mut state = upload.state();
        state.waiter = polled.is_pending().then(|| cx.waker().clone());
        let frame = match polled {
            Poll::Ready(Some(Ok(frame))) => frame,
            Poll::Pending if state.is_too_slow => {
                let why = "the request's body took longer than timeouts.frame";
                return Poll::Ready(Some(Err(
                    io::Error::new(io::ErrorKind::TimedOut, why).into()
                )));
            }
            other => {
                state.has_ended |= other.is_ready();
                return other.map_err(Into::into);
            }
        };
        state.has_ended = inner.inspect(Incoming::is_end_stream);
        let is_whole = state.has_ended & !mem::replace(&mut state.has_begun, true);
        Poll::Ready(Some(Ok(frame.map_data(|bytes| {
            state.received += bytes.len();
            match is_whole && bytes.len() < SMALL_PIECE {
                true => bytes,
                false => upload.count(bytes),
            }
        }))))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.inspect(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.inspect(Incoming::size_hint)
    }
}

impl fmt::Debug for RequestBody {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("RequestBody").field(&self.inner).finish()
    }
}
