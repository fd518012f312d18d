//! The types that a handler's callbacks are given.
//!
//! The callbacks name these types, whose methods need the callbacks in turn. So they are declared
//! here, below `handler`, and `socket` and `adapter` implement them above it.

use super::decoder::Scratch;
use super::options::Options;
use super::state::State;
use crate::service::Conn;
use crate::worker::deadlines::DeadlineTimers;

/// The [`Service`](crate::Service) that speaks WebSocket for a [`Handler`](super::Handler). It
/// dereferences to the handler, so the closures of timers and posts reach the handler's fields.
///
/// ```
/// use coreloop::web::websocket::{Handler, Options, WebSocket};
///
/// /// The function to pass to `Server::run` or `Server::on`.
/// fn make<H: Handler + Default>(_: &mut coreloop::Worker<WebSocket<H>>) -> coreloop::Result<WebSocket<H>> {
///     Ok(WebSocket::with_options(H::default(), Options::default().protocol("chat")))
/// }
/// ```
pub struct WebSocket<H> {
    pub(super) handler: H,
    pub(super) options: Options,
    pub(super) scratch: Scratch,
    pub(super) timers: DeadlineTimers,
}

/// A WebSocket whose handshake is done. It dereferences to the connection's
/// [`Stream`](crate::Stream), for `id`, `peer`, `tls`, `is_congested` and the like.
///
/// ```
/// use coreloop::web::websocket::{CloseCode, Handler, Socket};
///
/// fn turn_away<H: Handler>(socket: &mut Socket<H>) {
///     socket.send(&format!("sorry, {}", socket.peer()));
///     socket.close(CloseCode::POLICY_VIOLATION, "not on the list");
/// }
/// ```
pub struct Socket<'a, 'w, H> {
    pub(super) conn: &'a mut Conn<'w, WebSocket<H>>,
    pub(super) state: &'a mut State,
}
