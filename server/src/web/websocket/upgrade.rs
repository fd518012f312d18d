//! Taking a connection over from an HTTP handler.

use super::context::WebSocket;
use super::handler::Handler;
use super::handshake;
use super::rejection::Rejection;
use super::session::Session;
use crate::service::hand_over;
use crate::task;
use crate::web::tower::handover::Handover;
use http::{Response, StatusCode, request::Parts};

/// In a handler of [`web::http`](crate::web::http()), answers a request for a WebSocket. Once the response is
/// sent, the connection belongs to the server's [`WebSocket<H>`], with `session` as its session. This needs
/// the cargo features `http` and `websocket`.
///
/// The request is checked under that service's [`Options`](super::Options). If it fails the check, the
/// response is a refusal, and `session` is dropped.
///
/// ```
/// # use doctest::*;
/// use axum::{Router, http::request::Parts, routing::get};
/// use coreloop::web::websocket::{self, WebSocket};
///
/// let join = async |request: Parts| websocket::upgrade::<Chat>(&request, ());
/// let server = Server::new(Config::default())
///     .service(|_| Ok(WebSocket::new(Chat::default())))
///     .on("main", move |_| Ok(web::http(Router::new().route("/chat", get(join)))));
///
/// # let server = TestServer::from_server(server, None)?;
/// let browser = Browser::open(&server, "/chat");
/// browser.send("hello");
/// assert_eq!(browser.receive(), ["hello"]);
/// # Result::<()>::Ok(())
/// ```
pub fn upgrade<H: Handler<Session: Send>>(
    request: &Parts,
    session: H::Session,
) -> Response<String> {
    let judged =
        task::with_service(
            |service: &mut WebSocket<H>, worker| match worker.is_draining() {
                true => Err(Rejection::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the server is stopping",
                )),
                false => handshake::accept(
                    &request.method,
                    request.version,
                    &request.headers,
                    &service.options,
                ),
            },
        );
    let accepted = judged.unwrap_or_else(|error| {
        tracing::error!(%error, "cannot upgrade to a WebSocket; add its service with Server::service");
        Err(StatusCode::INTERNAL_SERVER_ERROR.into())
    });
    accepted.map_or_else(Rejection::into_response, |accepted| {
        let session = Session::established(accepted.protocol, session);
        let handover = Handover::new(|w, index| hand_over::<WebSocket<H>>(w, index, session));
        let mut response = Response::new(String::new());
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        *response.headers_mut() = accepted.headers;
        response.extensions_mut().insert(handover);
        response
    })
}
