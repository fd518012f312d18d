//! What a callback can do with its WebSocket.

use super::close_code::CloseCode;
use super::context::{Socket, WebSocket};
use super::handler::Handler;
use super::message::Message;
use super::session::Session;
use super::{heartbeat, send};
use crate::conn::{ConnId, Missing, Stream};
use crate::error::Result;
use crate::service::{Conn, Worker};
use crate::shared::topics::TopicError;
use crate::worker::subscriptions::WhenBehind;
use coreloop_loop::{Interval, TimerId, When};
use std::fmt;
use std::ops::Deref;

impl<'w, H: Handler> Socket<'_, 'w, H> {
    /// Queues a message: text for a `&str`, and binary for a `&[u8]`. As with [`Stream::write`], this
    /// never blocks or fails, and does nothing once the socket is closing.
    #[inline(always)]
    pub fn send<'m>(&mut self, message: impl Into<Message<'m>>) {
        let (message, is_client) = (message.into(), self.state.is_client());
        send::frame(self.conn, is_client, message.opcode(), message.as_bytes());
    }

    /// Sends a Close frame behind what is queued, and gives the peer two seconds to answer. The
    /// reason is cut to 123 bytes.
    ///
    /// No more messages are delivered, unless the code is [`GOING_AWAY`](CloseCode::GOING_AWAY):
    /// then the peer has done nothing wrong, and those that were on their way are not lost. A
    /// [pause](Self::pause) then delays the end by up to a minute.
    pub fn close(&mut self, code: CloseCode, reason: &str) {
        let delivers = code == CloseCode::GOING_AWAY;
        if self.state.close(self.conn, (code, reason), delivers) {
            heartbeat::await_close(self.conn, self.state);
        }
        if !delivers {
            self.conn.resume(); // The peer's Close frame must be read.
        }
    }

    /// Stops delivering messages until [`resume`](Self::resume), as while a login is checked. The
    /// heartbeat doesn't count this time against the peer.
    pub fn pause(&mut self) {
        if self.state.delivers() {
            self.conn.pause();
        }
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&mut self) {
        self.conn.resume();
    }

    /// The worker that owns the socket.
    #[inline]
    pub fn worker(&mut self) -> Worker<'_, WebSocket<H>> {
        self.conn.worker()
    }

    /// The connection below the socket, for its limits and rates, for `move_to` and for `abort`.
    /// Whatever you write or publish through it must be [whole frames](Message::to_frame).
    pub fn conn(&mut self) -> &mut Conn<'w, WebSocket<H>> {
        self.conn
    }

    /// Like [`Worker::with`], for another WebSocket of this service and worker. A socket whose handshake
    /// is under way is [`Busy`](Missing::Busy), as is the one whose callback is running.
    ///
    /// ```
    /// # use doctest::*;
    /// # use coreloop::web::websocket::*;
    /// # let server = echo_socket(Options::default());
    /// let browser = Browser::open(&server, "/");
    /// server.with(0, |_, worker| {
    ///     let id = worker.connections()[0];
    ///     Socket::with(worker, id, |socket, _| socket.send("psst"))
    /// })?;
    /// assert_eq!(browser.receive(), ["psst"]);
    /// # Result::<()>::Ok(())
    /// ```
    pub fn with<R>(
        worker: &mut Worker<WebSocket<H>>,
        id: ConnId,
        f: impl FnOnce(&mut Socket<H>, &mut H::Session) -> R,
    ) -> Result<R, Missing> {
        let result = worker.with(id, |conn, session| enter(conn, session, f))?;
        result.ok_or(Missing::Busy)
    }

    /// Like [`Conn::after`]: runs `f` once, unless the connection has ended by then.
    pub fn after(
        &mut self,
        when: impl Into<When>,
        f: impl FnOnce(&mut H, &mut Socket<H>, &mut H::Session) -> Result + 'static,
    ) -> TimerId {
        (self.conn).after(when, |service, conn, session| {
            call(&mut service.handler, conn, session, f)
        })
    }

    /// Like [`Conn::every`]: runs `f` repeatedly, until the connection ends.
    pub fn every(
        &mut self,
        interval: impl Into<Interval>,
        mut f: impl FnMut(&mut H, &mut Socket<H>, &mut H::Session) -> Result + 'static,
    ) -> TimerId {
        (self.conn).every(interval, move |service, conn, session| {
            call(&mut service.handler, conn, session, &mut f)
        })
    }
}

/// # Topics
///
/// A message is framed once, and all subscribers share those bytes.
impl<H: Handler> Socket<'_, '_, H> {
    /// See [`Conn::subscribe`]. This fails for a socket that has dialed out, because a client must
    /// mask each frame with a key of its own.
    pub fn subscribe(&mut self, topic: impl AsRef<[u8]>) -> Result<bool, TopicError> {
        self.subscribe_with(topic, WhenBehind::Close)
    }

    /// Like [`subscribe`](Self::subscribe), with a choice of what happens if the peer falls behind.
    pub fn subscribe_with(
        &mut self,
        topic: impl AsRef<[u8]>,
        when_behind: WhenBehind,
    ) -> Result<bool, TopicError> {
        if self.state.is_client() {
            return Err(TopicError::WebSocketClient);
        }
        self.conn.subscribe_with(topic, when_behind)
    }

    /// See [`Conn::unsubscribe`].
    pub fn unsubscribe(&mut self, topic: impl AsRef<[u8]>) -> bool {
        self.conn.unsubscribe(topic)
    }

    /// Sends a message to all subscribers of `topic`, as [`Worker::publish`] does with bytes.
    pub fn publish<'m>(
        &mut self,
        topic: impl AsRef<[u8]>,
        message: impl Into<Message<'m>>,
    ) -> Result<usize, TopicError> {
        self.worker().publish(topic, message.into().to_frame())
    }

    /// Like [`publish`](Self::publish), but this socket doesn't get the message.
    pub fn publish_to_others<'m>(
        &mut self,
        topic: impl AsRef<[u8]>,
        message: impl Into<Message<'m>>,
    ) -> Result<usize, TopicError> {
        (self.conn).publish_to_others(topic, message.into().to_frame())
    }
}

/// Runs `f` on the socket. `None` before the handshake is done.
#[inline(always)]
fn enter<H: Handler, R>(
    conn: &mut Conn<WebSocket<H>>,
    session: &mut Session<H::Session>,
    f: impl FnOnce(&mut Socket<H>, &mut H::Session) -> R,
) -> Option<R> {
    let state = &mut session.state;
    let own = session.own.as_mut().filter(|_| state.has_opened())?;
    Some(f(&mut Socket { conn, state }, own))
}

/// Runs one of the handler's callbacks, if the handshake is done. An error closes with 1011.
#[inline(always)]
pub(super) fn call<H: Handler>(
    handler: &mut H,
    conn: &mut Conn<WebSocket<H>>,
    session: &mut Session<H::Session>,
    f: impl FnOnce(&mut H, &mut Socket<H>, &mut H::Session) -> Result,
) -> Result {
    let result = enter(
        conn,
        session,
        #[inline(always)]
        |socket, own| f(handler, socket, own),
    );
    result.unwrap_or(Ok(())).inspect_err(|_| {
        (session.state).close(conn, (CloseCode::INTERNAL_ERROR, ""), false);
    })
}

impl<'w, H: Handler> Deref for Socket<'_, 'w, H> {
    type Target = Stream<'w>;

    #[inline]
    fn deref(&self) -> &Stream<'w> {
        self.conn
    }
}

impl<H: Handler> fmt::Debug for Socket<'_, '_, H> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Socket").field(&**self).finish()
    }
}
