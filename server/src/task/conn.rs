//! A connection as its task sees it.

use super::conn_error::ConnError;
use super::input::Read;
use super::publish::publish_except;
use super::writer::AsyncWriter;
use crate::conn::{Decoder, Elsewhere, FrameTooLarge, Input, Stream, backlog};
use crate::error::Result;
use crate::executor::ConnFlags;
use crate::service::{Service, hand_over};
use crate::shared::topics::TopicError;
use crate::worker::scope;
use crate::worker::subscriptions::WhenBehind;
use crate::worker::topics;
use bytes::Bytes;
use std::fmt;
use std::future::poll_fn;
use std::ops::{Deref, DerefMut};

/// A connection that a task reads and writes. Dropping it sends what is queued, and closes.
///
/// An `AsyncConn` dereferences to an [`AsyncWriter`], which has the calls for writing. Every read can be
/// cancelled, as by a [`timeout`](super::timeout), without losing input. A read waits while the
/// connection is congested, so a peer that doesn't take its answers is not served further.
///
/// The timeouts for input run while a task waits for input. At other times the connection counts as
/// busy, and is not read.
///
/// ```
/// # use doctest::*;
/// /// Reads a length on a line, and then as many bytes.
/// async fn count_zeros(mut conn: AsyncConn) -> Result {
///     loop {
///         let len = String::from_utf8(conn.line(20).await?)?.parse()?;
///         let body = conn.exactly(len).await?;
///         writeln!(conn, "{}", body.iter().filter(|&&byte| byte == 0).count());
///     }
/// }
///
/// # let server = serve_async(count_zeros);
/// let client = server.connect();
/// client.send("3\n\0a\0");
/// assert_eq!(client.read_text(), "2\n");
/// ```
///
/// With the cargo feature `tokio` or `futures-io`, an `AsyncConn` has that crate's `AsyncRead` and `AsyncWrite`. The type is
/// `Send`, as some libraries ask for that, but panics if it is used anywhere but on its own worker.
pub struct AsyncConn(AsyncWriter);

impl AsyncConn {
    pub(super) fn new(owner: AsyncWriter) -> Self {
        Self(owner)
    }

    /// Waits for input, and takes all that has come. That is at least one byte.
    #[inline]
    pub fn chunk(&mut self) -> impl Future<Output = Result<Vec<u8>, ConnError>> + Send + Unpin {
        Read::new(self, |_, input| {
            Ok((!input.peek().is_empty()).then(|| input.take_all().to_vec()))
        })
    }

    /// Reads a line of at most `max` bytes, and returns it without its LF or CRLF.
    #[inline]
    pub fn line(
        &mut self,
        max: usize,
    ) -> impl Future<Output = Result<Vec<u8>, ConnError>> + Send + Unpin {
        Read::new(
            self,
            #[inline(always)]
            move |_, input| Ok(input.line(max)?.map(<[u8]>::to_vec)),
        )
    }

    /// Reads `len` bytes. This fails at once if that is more than `limits.max_frame`, and takes
    /// memory only as the bytes arrive.
    #[inline]
    pub fn exactly(
        &mut self,
        len: usize,
    ) -> impl Future<Output = Result<Vec<u8>, ConnError>> + Send + Unpin {
        Read::new(self, move |_, input| match input.max_frame() {
            max if len > max => Err(FrameTooLarge { max }.into()),
            _ => Ok(input.take(len).map(<[u8]>::to_vec)),
        })
    }

    /// Reads a frame of a [codec](crate::codec) whose frames are bytes. For any other codec, call
    /// [`Input::frame`] in [`read_with`](Self::read_with).
    ///
    /// ```
    /// # use doctest::*;
    /// use coreloop::codec::LengthPrefix;
    ///
    /// async fn shout(mut conn: AsyncConn) -> Result {
    ///     let request = conn.frame(LengthPrefix::new(1)).await?;
    ///     conn.write_frame(LengthPrefix::new(1), &request.to_ascii_uppercase())
    /// }
    ///
    /// # let server = serve_async(shout);
    /// let client = server.connect();
    /// client.send("\x02hi");
    /// assert_eq!(client.read_text(), "\x02HI");
    /// ```
    #[inline]
    pub fn frame<D>(
        &mut self,
        mut decoder: D,
    ) -> impl Future<Output = Result<Vec<u8>, ConnError>> + Unpin
    where
        D: for<'a> Decoder<Frame<'a> = &'a [u8]>,
    {
        self.read_with(move |_, input| Ok(input.frame(&mut decoder)?.map(<[u8]>::to_vec)))
    }

    /// Calls `take` with the input so far, and again whenever more has come, until it gives a value.
    ///
    /// `take` is like [`Service::on_data`]: it sees the bytes where they were read, so nothing is
    /// copied or allocated, and it can answer at once. The input may be empty. What `take` takes stays
    /// taken, even if it gives no value. Its error comes back as [`Failed`](ConnError::Failed), or as
    /// [`FrameTooLarge`](ConnError::FrameTooLarge) if it is that.
    ///
    /// ```
    /// # use doctest::*;
    /// async fn double(mut conn: AsyncConn) -> Result {
    ///     let number = conn.read_with(|_, input| match input.line(20)? {
    ///         Some(line) => Ok(Some(str::from_utf8(line)?.parse::<u32>()?)),
    ///         None => Ok(None),
    ///     });
    ///     let number = u64::from(number.await?);
    ///     writeln!(conn, "{}", 2 * number);
    ///     Ok(())
    /// }
    ///
    /// # let server = serve_async(double);
    /// let client = server.connect();
    /// client.send("21\n");
    /// assert_eq!(client.read_text(), "42\n");
    /// ```
    #[inline]
    pub fn read_with<T>(
        &mut self,
        mut take: impl FnMut(&mut Stream, &mut Input) -> Result<Option<T>>,
    ) -> impl Future<Output = Result<T, ConnError>> + Unpin {
        Read::new(
            self,
            #[inline(always)]
            move |stream, input| take(stream, input).map_err(ConnError::of_decoder),
        )
    }

    /// See [`AsyncWriter::write`]. This is repeated here so that it takes precedence over the method of
    /// the same name in `AsyncWriteExt`.
    #[inline(always)]
    pub fn write(&self, bytes: impl AsRef<[u8]>) {
        self.0.write(bytes);
    }

    /// A handle with which another task can write to the connection.
    pub fn writer(&self) -> AsyncWriter {
        self.0.clone()
    }

    /// Sets whether a request is under way that a shutdown should let finish.
    ///
    /// In a shutdown, a read fails with [`Draining`](ConnError::Draining) once the peer is between
    /// requests: the task has answered the last input and no more has come, or the peer has been
    /// silent for a second. A request of several exchanges looks the same, so set this for its
    /// duration. The task then has until `timeouts.drain`.
    ///
    /// ```
    /// # use doctest::*;
    /// async fn order(mut conn: AsyncConn) -> Result {
    ///     conn.line(80).await?;
    ///     conn.delay_drain(true);
    ///     conn.write("sure?\n");
    ///     conn.line(80).await?;
    ///     conn.write("ordered\n");
    ///     Ok(())
    /// }
    ///
    /// # let server = serve_async(order);
    /// let client = server.connect();
    /// client.send("one pizza\n");
    /// server.shutdown();
    /// server.advance(Duration::from_secs(5));
    /// client.send("yes\n");
    /// assert_eq!(client.read_text(), "sure?\nordered\n");
    /// # Result::<()>::Ok(())
    /// ```
    pub fn delay_drain(&mut self, delays: bool) {
        scope::with(|scope| (self.waiters(scope).flags).set(ConnFlags::DELAYS_DRAIN, delays));
    }

    /// Tells the server how many bytes the task holds of what it has read, such as a message that it gathers
    /// from many lines. They count toward `limits.max_buffered` until the next call, or until the connection is
    /// dropped. If memory runs short and the peer stalls, the connection is closed, as for an unfinished frame.
    ///
    /// ```
    /// # use doctest::*;
    /// async fn receive_mail(mut conn: AsyncConn) -> Result {
    ///     let mut mail = Vec::new();
    ///     loop {
    ///         match conn.line(1000).await? {
    ///             line if line == b"." => return Ok(writeln!(conn, "{} bytes", mail.len())),
    ///             line => mail.extend(line),
    ///         }
    ///         conn.set_gathered(mail.capacity());
    ///     }
    /// }
    ///
    /// # let server = serve_async(receive_mail);
    /// let client = server.connect();
    /// client.send("hello\nworld\n.\n");
    /// assert_eq!(client.read_text(), "10 bytes\n");
    /// ```
    pub fn set_gathered(&mut self, bytes: usize) {
        scope::with(|scope| {
            let charge = scope.w.table.cx().memory.account().charge(bytes);
            self.waiters(scope).set_gathered(charge);
            if let Ok(index) = self.locate(scope) {
                let (conn, context) = scope.w.table.mark_dirty(index);
                let before = backlog::elsewhere(conn);
                let moved = before.moved + bytes.abs_diff(before.bytes) as u64;
                let unfinished = bytes;
                backlog::note_elsewhere(
                    conn,
                    Elsewhere {
                        bytes,
                        unfinished,
                        moved,
                    },
                    context,
                );
            }
        });
    }

    /// Like [`Stream::start_tls`], and waits for the end of the handshake.
    pub async fn start_tls(&mut self) -> Result<(), ConnError> {
        (self.stream(|stream| stream.start_tls())?).map_err(ConnError::Failed)?;
        self.established().await
    }

    /// Waits until the connection is connected, and has finished any handshake.
    pub(super) async fn established(&mut self) -> Result<(), ConnError> {
        let is_established = |stream: &mut Stream| {
            let conn = stream.conn();
            (conn.is_open() && !conn.is_opening()).then_some(())
        };
        poll_fn(|cx| self.poll_until(cx, is_established)).await
    }

    /// Hands the connection to the service `T`, as [`Conn::hand_to`](crate::Conn::hand_to) does. So a client can log in with
    /// `await`, and then idle without a task. If this fails, the connection closes.
    ///
    /// ```
    /// # use doctest::*;
    /// async fn log_in(mut conn: AsyncConn) -> Result {
    ///     let name = String::from_utf8(conn.line(32).await?)?;
    ///     conn.hand_to::<Lobby>(name)
    /// }
    ///
    /// # let server = serve_async(log_in);
    /// let client = server.connect();
    /// client.send("ann\nhello\n");
    /// assert_eq!(client.read_text(), "ann: hello\n");
    /// ```
    pub fn hand_to<T: Service>(self, session: T::Session) -> Result {
        scope::with(|scope| {
            let index = self.locate(scope)?;
            hand_over::<T>(&mut scope.w, index, session)
        })
    }
}

/// # Topics
///
/// These calls are those of a [`Conn`](crate::Conn#topics). To publish to all subscribers, use
/// [`task::publish`](super::publish()).
impl AsyncConn {
    /// See [`Conn::subscribe`](crate::Conn::subscribe).
    ///
    /// ```
    /// # use doctest::*;
    /// async fn chat(mut conn: AsyncConn) -> Result {
    ///     conn.subscribe("room")?;
    ///     loop {
    ///         let line = conn.line(80).await?;
    ///         conn.publish_to_others("room", line).await?;
    ///     }
    /// }
    ///
    /// # let server = serve_async(chat);
    /// let (ann, bob) = (server.connect(), server.connect());
    /// ann.send("hello\n");
    /// assert_eq!((ann.read_text(), bob.read_text()), ("".into(), "hello".into()));
    /// ```
    pub fn subscribe(&self, topic: impl AsRef<[u8]>) -> Result<bool, TopicError> {
        self.subscribe_with(topic, WhenBehind::Close)
    }

    /// See [`Conn::subscribe_with`](crate::Conn::subscribe_with).
    pub fn subscribe_with(
        &self,
        topic: impl AsRef<[u8]>,
        when_behind: WhenBehind,
    ) -> Result<bool, TopicError> {
        scope::with(|scope| {
            let index = self.locate(scope).map_err(|_| TopicError::Closed)?;
            topics::subscribe(&mut scope.w, index, topic.as_ref(), when_behind)
        })
    }

    /// See [`Conn::unsubscribe`](crate::Conn::unsubscribe).
    pub fn unsubscribe(&self, topic: impl AsRef<[u8]>) -> bool {
        scope::with(|scope| {
            let index = self.locate(scope);
            index.is_ok_and(|index| topics::unsubscribe(&mut scope.w, index, topic.as_ref()))
        })
    }

    /// See [`Conn::dropped_messages`](crate::Conn::dropped_messages). This is zero once the
    /// connection has ended.
    pub fn dropped_messages(&self) -> u64 {
        scope::with(|scope| {
            let index = self.locate(scope);
            index.map_or(0, |index| scope.w.state.subscriptions.dropped(index))
        })
    }

    /// Like [`task::publish`](super::publish()), but this connection doesn't get the message, and is
    /// not counted.
    pub async fn publish_to_others(
        &self,
        topic: impl AsRef<[u8]>,
        message: impl Into<Bytes>,
    ) -> Result<usize, TopicError> {
        publish_except(Some(self.id()), topic, message).await
    }
}

impl Deref for AsyncConn {
    type Target = AsyncWriter;

    #[inline(always)]
    fn deref(&self) -> &AsyncWriter {
        &self.0
    }
}

impl DerefMut for AsyncConn {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut AsyncWriter {
        &mut self.0
    }
}

impl fmt::Debug for AsyncConn {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("AsyncConn").field(&self.id()).finish()
    }
}
