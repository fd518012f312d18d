//! The trait that a WebSocket application implements.

use super::close_code::CloseCode;
use super::context::{Socket, WebSocket};
use super::head::Request;
use super::message::Message;
use super::rejection::Rejection;
use crate::conn::{CloseReason, ConnId, Stream};
use crate::error::Result;
use crate::service::{Rebalance, Worker};
use crate::shared::messages::DrainReason;
use coreloop_config::Config;

/// A WebSocket application. A handler gets whole messages, where a [`Service`](crate::Service) gets bytes.
///
/// When one of a socket's callbacks returns `Err`, the socket closes with 1011. The error is
/// logged, and the peer is not told its text.
///
/// This needs the cargo feature `websocket`.
///
/// ```
/// # use doctest::*;
/// use coreloop::web::websocket::{Handler, Message, Rejection, Request, Socket, WebSocket};
///
/// /// The path of the request names a room.
/// struct Rooms;
///
/// impl Handler for Rooms {
///     type Session = String;
///     type Event = ();
///
///     fn on_request(&mut self, _: &Stream, request: &Request) -> Result<String, Rejection> {
///         Ok(request.uri().path().into())
///     }
///
///     fn on_open(&mut self, socket: &mut Socket<Self>, room: &mut String, _: Option<&str>) -> Result {
///         socket.subscribe(room)?;
///         Ok(())
///     }
///
///     fn on_message(&mut self, socket: &mut Socket<Self>, room: &mut String, message: Message) -> Result {
///         socket.publish_to_others(room, message)?;
///         Ok(())
///     }
/// }
///
/// let server = TestServer::new(Config::default(), |_| Ok(WebSocket::new(Rooms)))?;
/// let (ann, bob) = (Browser::open(&server, "/red"), Browser::open(&server, "/red"));
/// ann.send("hello");
/// assert_eq!(bob.receive(), ["hello"]);
/// # Result::<()>::Ok(())
/// ```
#[allow(unused_variables)]
pub trait Handler: Sized + 'static {
    /// The state of one WebSocket.
    type Session: 'static;
    /// What other workers and threads send to [`on_event`](Self::on_event).
    type Event: Send + 'static;

    /// See [`Service::REBALANCE`](crate::Service::REBALANCE).
    const REBALANCE: Rebalance<WebSocket<Self>> = Rebalance::OFF;

    /// See [`Service::UPGRADE`](crate::Service::UPGRADE). A socket keeps its subscriptions and the
    /// message that it is receiving. For state, implement [`PersistHandler`](super::PersistHandler).
    /// This needs the cargo feature `upgrade`.
    #[cfg(feature = "upgrade")]
    const UPGRADE: crate::service::Upgrade<WebSocket<Self>> = crate::service::Upgrade::DRAIN;

    /// A client has sent a valid request, from an allowed origin. Accept it by returning its
    /// session. This doesn't run for a connection that [has its session](super::Session) already.
    ///
    /// The default refuses, which suits a service that gets its connections from HTTP handlers or dials out.
    fn on_request(
        &mut self,
        stream: &Stream,
        request: &Request,
    ) -> Result<Self::Session, Rejection> {
        Err(Rejection::new(
            http::StatusCode::NOT_IMPLEMENTED,
            "the handler has no on_request",
        ))
    }

    /// The handshake is done, and has agreed on the subprotocol `protocol`.
    fn on_open(
        &mut self,
        socket: &mut Socket<Self>,
        session: &mut Self::Session,
        protocol: Option<&str>,
    ) -> Result {
        Ok(())
    }

    /// A whole message has arrived.
    fn on_message(
        &mut self,
        socket: &mut Socket<Self>,
        session: &mut Self::Session,
        message: Message,
    ) -> Result;

    /// The socket [was congested](Stream::is_congested), and has room again.
    fn on_writable(&mut self, socket: &mut Socket<Self>, session: &mut Self::Session) -> Result {
        Ok(())
    }

    /// The connection has ended. This runs exactly once for each session, also for one that has had
    /// no `on_open`, as when dialing out has failed.
    fn on_close(
        &mut self,
        worker: &mut Worker<WebSocket<Self>>,
        id: ConnId,
        session: Self::Session,
        why: Closed,
    ) {
    }

    /// See [`Service::on_drain_start`](crate::Service::on_drain_start).
    fn on_drain_start(&mut self, worker: &mut Worker<WebSocket<Self>>, why: DrainReason) {}

    /// The server is shutting down, and waits up to `timeouts.drain` for this socket to close. The
    /// default closes with 1001. A socket that is paused gets this call once it has been resumed, and
    /// its waiting messages have been delivered.
    fn on_drain(&mut self, socket: &mut Socket<Self>, session: &mut Self::Session) -> Result {
        socket.close(CloseCode::GOING_AWAY, "the server is stopping");
        Ok(())
    }

    /// See [`Service::on_leave`](crate::Service::on_leave).
    fn on_leave(
        &mut self,
        worker: &mut Worker<WebSocket<Self>>,
        id: ConnId,
        session: &mut Self::Session,
    ) {
    }

    /// See [`Service::on_arrive`](crate::Service::on_arrive).
    fn on_arrive(
        &mut self,
        socket: &mut Socket<Self>,
        session: &mut Self::Session,
        old: ConnId,
    ) -> Result {
        Ok(())
    }

    /// See [`Service::on_event`](crate::Service::on_event).
    fn on_event(&mut self, worker: &mut Worker<WebSocket<Self>>, event: Self::Event) {}

    /// See [`Service::on_reload`](crate::Service::on_reload).
    fn on_reload(&mut self, worker: &mut Worker<WebSocket<Self>>, config: &Config) -> Result {
        Ok(())
    }

    /// See [`Service::on_panic`](crate::Service::on_panic).
    fn on_panic(&mut self, worker: &mut Worker<WebSocket<Self>>, message: &str) -> Result {
        Ok(())
    }

    /// See [`Service::on_stop`](crate::Service::on_stop).
    fn on_stop(self, worker: &mut Worker<WebSocket<Self>>) -> Result {
        Ok(())
    }
}

/// How a WebSocket has ended, for [`Handler::on_close`].
///
/// This needs the cargo feature `websocket`.
///
/// ```
/// # use doctest::*;
/// # use coreloop::web::websocket::*;
/// # let server = echo_socket(Options::default());
/// let browser = Browser::open(&server, "/");
/// drop(browser); // Without a Close frame.
/// server.with(0, |chat, _| {
///     let why: &Closed = &chat.closed[0]; // What `on_close` was given.
///     assert_eq!(why.code, CloseCode::ABNORMAL);
/// });
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Closed {
    /// The code of the first Close frame, from either side, or [`ABNORMAL`](CloseCode::ABNORMAL)
    /// if there was none.
    pub code: CloseCode,
    /// That frame's reason, which may be empty.
    pub reason: String,
    /// Why the connection itself ended.
    pub cause: CloseReason,
}
