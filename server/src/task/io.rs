//! `AsyncRead` and `AsyncWrite`, for libraries that are written against those.

use super::conn_error::ConnError;
use super::writer::AsyncWriter;
use crate::conn::Stream;
use std::io::{self, IoSlice};
use std::task::{Context, Poll};
#[cfg(any(feature = "futures-io", feature = "tokio"))]
use {
    super::conn::AsyncConn,
    super::input,
    crate::conn::{Input, timeouts},
    crate::worker::scope,
};

/// The most that one write takes, so that a huge buffer is copied only as the peer takes it.
const MAX_WRITE: usize = 64 << 10;

/// Passes up to `room` bytes of input to `put`. At the end of the input it passes none.
#[cfg(any(feature = "futures-io", feature = "tokio"))]
#[inline]
fn poll_read(
    conn: &AsyncConn,
    cx: &mut Context,
    room: usize,
    put: impl FnOnce(&[u8]),
) -> Poll<io::Result<usize>> {
    let take = |_: &mut Stream, input: &mut Input| {
        let bytes = input.take(room.min(input.peek().len()));
        let bytes = bytes.filter(|bytes| !bytes.is_empty() || room == 0);
        Ok(bytes.map(|bytes| (put(bytes), bytes.len()).1))
    };
    match input::poll(conn, cx, take) {
        Poll::Ready(Err(ConnError::Eof)) => Poll::Ready(Ok(0)),
        Poll::Ready(other) => Poll::Ready(other.map_err(Into::into)),
        Poll::Pending => scope::with(|scope| {
            let table = &*scope.w.table;
            let is_timed = (table.find(conn.id()))
                .is_some_and(|conn| timeouts::limits_silence(conn, table.cx()));
            let executor = scope.executor(conn.executor());
            if let Some(slot) = executor.slot_of(cx.waker()).filter(|_| is_timed) {
                executor.polled_reads.note(slot, conn.key());
            }
            Poll::Pending
        }),
    }
}

#[inline]
pub(crate) fn poll_write(
    writer: &AsyncWriter,
    cx: &mut Context,
    parts: &[IoSlice],
) -> Poll<io::Result<usize>> {
    let write = |stream: &mut Stream| {
        parts.iter().fold(0, |written, part| {
            let part = &part[..part.len().min(MAX_WRITE - written)];
            stream.write(part);
            written + part.len()
        })
    };
    writer.poll_write_with(cx, write).map_err(Into::into)
}

/// Output leaves at the end of the turn in any case, so this only reports a connection that has broken.
#[cfg(any(feature = "futures-io", feature = "tokio"))]
fn flush(writer: &AsyncWriter) -> Poll<io::Result<()>> {
    unless_broken(writer.stream(|_| ()))
}

pub(crate) fn shutdown(writer: &AsyncWriter) -> Poll<io::Result<()>> {
    unless_broken(writer.stream(|stream| stream.shutdown_write()))
}

fn unless_broken(result: Result<(), ConnError>) -> Poll<io::Result<()>> {
    Poll::Ready(match result {
        Err(ConnError::Closed(reason)) if !reason.is_broken() => Ok(()),
        other => other.map_err(Into::into),
    })
}

/// The two crates' traits for writing differ only in the name of the last method.
#[cfg(any(feature = "futures-io", feature = "tokio"))]
macro_rules! impl_write {
    ($trait:path, $shutdown:ident, $extra:tt) => {
        impl_write!(@for AsyncConn, $trait, $shutdown, $extra);
        impl_write!(@for AsyncWriter, $trait, $shutdown, $extra);
    };
    (@for $type:ty, $trait:path, $shutdown:ident, { $($extra:tt)* }) => {
        impl $trait for $type {
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
                poll_write(&self, cx, &[IoSlice::new(bytes)])
            }

            fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context, parts: &[IoSlice]) -> Poll<io::Result<usize>> {
                poll_write(&self, cx, parts)
            }

            fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
                flush(&self)
            }

            fn $shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
                shutdown(&self)
            }

            $($extra)*
        }
    };
}

#[cfg(feature = "tokio")]
mod for_tokio {
    use super::*;
    use std::pin::Pin;
    use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

    impl AsyncRead for AsyncConn {
        fn poll_read(
            self: Pin<&mut Self>,
            cx: &mut Context,
            buffer: &mut ReadBuf,
        ) -> Poll<io::Result<()>> {
            let room = buffer.remaining();
            poll_read(&self, cx, room, |bytes| buffer.put_slice(bytes)).map_ok(drop)
        }
    }

    impl_write!(AsyncWrite, poll_shutdown, {
        fn is_write_vectored(&self) -> bool {
            true
        }
    });
}

#[cfg(feature = "futures-io")]
mod for_futures {
    use super::*;
    use futures_io::{AsyncRead, AsyncWrite};
    use std::pin::Pin;

    impl AsyncRead for AsyncConn {
        fn poll_read(
            self: Pin<&mut Self>,
            cx: &mut Context,
            buffer: &mut [u8],
        ) -> Poll<io::Result<usize>> {
            poll_read(&self, cx, buffer.len(), |bytes| {
                buffer[..bytes.len()].copy_from_slice(bytes)
            })
        }
    }

    impl_write!(AsyncWrite, poll_close, {});
}
