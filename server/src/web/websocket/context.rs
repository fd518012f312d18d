//! The types that a handler's callbacks are given.
//!
//! The callbacks name these types, whose methods need the callbacks in turn. So they are declared
//! here, below `handler`, and `socket` and `adapter` implement them above it.

use super::decoder::Scratch;
use super::options::Options;
use super::state::State;
use crate::service::Conn;
use crate::worker::deadlines::DeadlineTimers;

/// The [`Service`](crate::Service) that speaks WebSocket for a [`Handler`](super::Handler). A `WebSocket`
/// dereferences to the handler, so the closures of timers and posts reach the handler's fields.
///
/// This needs the cargo feature `websocket`.
///
/// ```
/// # use doctest::*;
/// use coreloop::web::websocket::{Options, WebSocket};
///
/// /// The function to pass to `Server::run` or `Server::on`.
/// fn make(_: &mut Worker<WebSocket<Chat>>) -> Result<WebSocket<Chat>> {
///     Ok(WebSocket::with_options(Chat::default(), Options::default().max_message(64 << 10)))
/// }
///
/// let server = TestServer::new(Config::default(), make)?;
/// assert!(Browser::open(&server, "/").response.starts_with("HTTP/1.1 101"));
/// # Result::<()>::Ok(())
/// ```
pub struct WebSocket<H> {
    pub(super) handler: H,
    pub(super) options: Options,
    pub(super) scratch: Scratch,
    pub(super) timers: DeadlineTimers,
}

/// A WebSocket whose handshake is done. A `Socket` dereferences to the connection's
/// [`Stream`](crate::Stream), for `id`, `peer`, `tls`, `is_congested` and the like.
///
/// This needs the cargo feature `websocket`.
///
/// ```
/// # use doctest::*;
/// use coreloop::web::websocket::{CloseCode, Message, Socket};
///
/// fn on_message(socket: &mut Socket<Chat>, _: Message) -> Result {
///     socket.send("sorry");
///     socket.close(CloseCode::POLICY_VIOLATION, "not on the list");
///     Ok(())
/// }
///
/// # let server = serve_socket(on_message);
/// let browser = Browser::open(&server, "/");
/// browser.send("let me in");
/// assert_eq!(browser.receive(), ["sorry", "close 1008"]);
/// ```
pub struct Socket<'a, 'w, H> {
    pub(super) conn: &'a mut Conn<'w, WebSocket<H>>,
    pub(super) state: &'a mut State,
}
