//! A task's handle for writing to a connection and controlling it.

use super::conn_error::ConnError;
use crate::conn::{ConnId, Encoder, Stream};
use crate::error::Result;
use crate::executor::{ConnFlags, ConnWaiters, ExecutorId, Resource};
use crate::net::address::Address;
use crate::worker::scope::{self, Scope};
use crate::worker::tasks;
use bytes::Bytes;
use std::fmt;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

/// Writes to an [`AsyncConn`](super::AsyncConn), which dereferences to this.
///
/// A clone lets a second task write while the first reads. A clone does not keep the connection open.
///
/// ```
/// # use doctest::*;
/// async fn echo_with_heartbeat(mut conn: AsyncConn) -> Result {
///     let mut writer = conn.writer();
///     task::spawn_daemon(async move {
///         while writer.send("beat\n").await.is_ok() {
///             task::sleep(Duration::from_secs(30)).await;
///         }
///     })?;
///     loop {
///         let bytes = conn.chunk().await?;
///         conn.write(bytes);
///     }
/// }
///
/// # let server = serve_async(echo_with_heartbeat);
/// let client = server.connect();
/// server.advance(Duration::from_secs(45));
/// client.send("hello\n");
/// assert_eq!(client.read_text(), "beat\nbeat\nhello\n");
/// ```
pub struct AsyncWriter {
    id: ConnId,
    executor: ExecutorId,
    /// The place of the connection's waiters in the executor.
    key: u32,
    /// Tells this handle from the connection's others.
    serial: u32,
}

impl AsyncWriter {
    /// The first handle of a connection.
    pub(super) fn owner(id: ConnId, executor: ExecutorId, key: u32) -> Self {
        Self {
            id,
            executor,
            key,
            serial: ConnWaiters::OWNER,
        }
    }

    /// Panics if the scope is of another worker.
    #[inline(always)]
    pub(crate) fn waiters<'a>(&self, scope: &'a mut Scope) -> &'a mut ConnWaiters {
        &mut scope.executor(self.executor).conns[self.key as usize]
    }

    pub(super) fn key(&self) -> u32 {
        self.key
    }

    pub(super) fn executor(&self) -> ExecutorId {
        self.executor
    }

    /// The connection's slot, unless it has ended.
    #[inline(always)]
    pub(crate) fn locate(&self, scope: &mut Scope) -> Result<usize, ConnError> {
        match self.waiters(scope) {
            waiters if waiters.has(ConnFlags::ENDED) => Err(why_ended(waiters)),
            _ => Ok(self.id.index()),
        }
    }

    /// Lets `write` add to the output, unless the connection has ended.
    #[inline(always)]
    fn write_with(&self, write: impl FnOnce(&mut Stream)) {
        scope::with(
            #[inline(always)]
            |scope| {
                let waiters = self.waiters(scope);
                waiters.flags |= ConnFlags::ANSWERED;
                if !waiters.has(ConnFlags::ENDED) {
                    write(&mut Stream::new(
                        scope.w.table,
                        self.id.index(),
                        scope.w.lp.now(),
                    ));
                }
            },
        );
    }

    /// Polls `f`, again after each change in congestion and each handshake, until it gives a value or
    /// the connection ends.
    #[inline]
    pub(super) fn poll_until<T>(
        &self,
        cx: &mut Context,
        f: impl FnOnce(&mut Stream) -> Option<T>,
    ) -> Poll<Result<T, ConnError>> {
        scope::with(|scope| {
            let index = self.locate(scope)?;
            let Some(value) = f(&mut Stream::new(scope.w.table, index, scope.w.lp.now())) else {
                self.await_change(self.waiters(scope), cx.waker());
                return Poll::Pending;
            };
            Poll::Ready(Ok(value))
        })
    }

    /// Has `waker` woken at the end of congestion, of a handshake or of the connection, and at a shutdown.
    pub(crate) fn await_change(&self, waiters: &mut ConnWaiters, waker: &Waker) {
        waiters.add_writer(self.serial, waker);
    }

    /// Lets `write` add to the output, once the connection is not congested.
    #[inline]
    pub(crate) fn poll_write_with<T>(
        &self,
        cx: &mut Context,
        write: impl FnOnce(&mut Stream) -> T,
    ) -> Poll<Result<T, ConnError>> {
        scope::with(|scope| {
            let index = self.locate(scope)?;
            let stream = &mut Stream::new(scope.w.table, index, scope.w.lp.now());
            let conn = stream.conn();
            if conn.is_open() && !conn.takes_output() {
                return Poll::Ready(Err(ConnError::Failed(
                    "cannot write after shutdown_write".into(),
                )));
            }
            // A connection that is closing or broken keeps the task waiting until the reason is known.
            if stream.is_congested() || conn.has_failed() {
                self.await_change(self.waiters(scope), cx.waker());
                return Poll::Pending;
            }
            let value = write(stream);
            self.waiters(scope).flags |= ConnFlags::ANSWERED;
            Poll::Ready(Ok(value))
        })
    }

    /// The id by which callbacks and other threads can find the connection.
    pub fn id(&self) -> ConnId {
        self.id
    }

    /// See [`Stream::peer`]. This is known even after the connection has ended.
    pub fn peer(&self) -> Address {
        scope::with(|scope| match self.waiters(scope).ending() {
            Some(ending) => ending.peer.clone(),
            None => scope.w.table[self.id.index()].peer_address(),
        })
    }

    /// Queues a copy of `bytes`, which leaves at the end of the turn. The `write!` macro works too.
    ///
    /// This never waits or fails, which suits the answer to a request, since a read waits while the
    /// connection is congested. A task that writes without reading should use [`send`](Self::send).
    #[inline(always)]
    pub fn write(&self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        self.write_with(
            #[inline(always)]
            |stream| stream.write(bytes),
        );
    }

    /// Like [`write`](Self::write), without a copy of a large reply.
    pub fn write_bytes(&self, bytes: impl Into<Bytes>) {
        let bytes = bytes.into();
        self.write_with(|stream| stream.write_bytes(bytes));
    }

    /// See [`Stream::write_frame`].
    #[inline]
    pub fn write_frame<E: Encoder>(&self, encoder: E, frame: E::Frame<'_>) -> Result {
        let mut result = Ok(());
        self.write_with(|stream| result = stream.write_frame(encoder, frame));
        result
    }

    /// Queues formatted text. This is what the `write!` macro calls.
    pub fn write_fmt(&self, text: fmt::Arguments) {
        self.write_with(|stream| stream.write_fmt(text));
    }

    /// Waits until the connection is not [congested](Stream::is_congested), and then queues a copy
    /// of `bytes`. If this is cancelled or fails, none of the bytes is queued.
    ///
    /// ```
    /// # use doctest::*;
    /// async fn download(mut conn: AsyncConn) -> Result {
    ///     for _ in 0..1000 {
    ///         conn.send([0; 4096]).await?;
    ///     }
    ///     Ok(())
    /// }
    ///
    /// # let server = serve_async(download);
    /// assert_eq!(server.connect().read_bytes().len(), 1000 * 4096);
    /// ```
    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) -> Result<(), ConnError> {
        poll_fn(move |cx| self.poll_write_with(cx, |stream| stream.write(&bytes))).await
    }

    /// Waits until the connection is not [congested](Stream::is_congested).
    pub async fn writable(&mut self) -> Result<(), ConnError> {
        poll_fn(|cx| self.poll_write_with(cx, |_| ())).await
    }

    /// Waits until the connection has ended, and returns why. A peer that closes its socket ends only its
    /// input, so this goes on waiting. A read reports that case, as [`Eof`](ConnError::Eof).
    pub async fn closed(&mut self) -> ConnError {
        let Err(error) =
            poll_fn(|cx| self.poll_until(cx, |_| None::<std::convert::Infallible>)).await;
        error
    }

    /// Runs `f` on the connection's [`Stream`], which has the calls that this type lacks.
    ///
    /// ```
    /// # use doctest::*;
    /// async fn greet(conn: AsyncConn) -> Result {
    ///     let is_encrypted = conn.stream(|stream| stream.tls().is_some())?;
    ///     Ok(writeln!(conn, "encrypted: {is_encrypted}"))
    /// }
    ///
    /// # let server = serve_async(greet);
    /// assert_eq!(server.connect().read_text(), "encrypted: false\n");
    /// ```
    pub fn stream<R>(&self, f: impl FnOnce(&mut Stream) -> R) -> Result<R, ConnError> {
        scope::with(|scope| {
            let index = self.locate(scope)?;
            Ok(f(&mut Stream::new(scope.w.table, index, scope.w.lp.now())))
        })
    }
}

#[cold]
pub(super) fn why_ended(waiters: &ConnWaiters) -> ConnError {
    let ending = waiters.ending().expect("a handle keeps the reason");
    ConnError::Closed(ending.reason.clone())
}

impl Clone for AsyncWriter {
    fn clone(&self) -> Self {
        let serial = scope::with(|scope| self.waiters(scope).add_handle());
        Self { serial, ..*self }
    }
}

impl Drop for AsyncWriter {
    fn drop(&mut self) {
        let (key, serial) = (self.key, self.serial);
        tasks::release(self.executor, Resource::ConnHandle { key, serial });
    }
}

impl fmt::Debug for AsyncWriter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("AsyncWriter").field(&self.id).finish()
    }
}
