//! From a connection to an open WebSocket: as a server, as a client, or after a handover.

use super::context::WebSocket;
use super::handler::Handler;
use super::head::{self, MAX_HEAD, Request};
use super::rejection::Rejection;
use super::session::Session;
use super::state::Phase;
use super::{handshake, heartbeat, socket};
use crate::conn::Input;
use crate::error::Result;
use crate::service::Conn;
use http::StatusCode;

/// For a connection that has just come to the service, in whichever way.
pub(super) fn begin<H: Handler>(
    service: &mut WebSocket<H>,
    conn: &mut Conn<WebSocket<H>>,
    session: &mut Session<H::Session>,
) -> Result {
    match session.state.phase_mut() {
        Some(Phase::Handshake { client, .. }) => {
            if let Some(client) = client {
                conn.write(client.request(&service.options, conn.tls().is_some())?);
            }
            session.state.wait_from(conn.now(), false);
            heartbeat::watch(service, conn, &mut session.state);
            Ok(())
        }
        Some(Phase::HandedOver { protocol }) => {
            let (protocol, is_client) = (protocol.take(), conn.listener().is_none());
            open(service, conn, session, protocol, is_client)
        }
        _ => Ok(()),
    }
}

/// Takes the peer's head, if all of it has come.
#[cold]
pub(super) fn read_head<H: Handler>(
    service: &mut WebSocket<H>,
    conn: &mut Conn<WebSocket<H>>,
    session: &mut Session<H::Session>,
    input: &mut Input,
) -> Result {
    let Some(Phase::Handshake { client, seen }) = session.state.phase_mut() else {
        return Ok(());
    };
    let (bytes, max) = (input.peek(), MAX_HEAD.min(input.max_frame()));
    // A head that comes byte by byte is parsed once for each line, and not for each byte.
    let old = std::mem::replace(seen, bytes.len());
    if old > 0 && bytes.len() < max && !bytes[old..].contains(&b'\n') {
        return Ok(());
    }
    if let Some(client) = client {
        let parsed = head::parse_response(bytes, max);
        let parsed = parsed.map_err(|why| format!("bad response: {}", why.reason()))?;
        let Some((response, len)) = parsed else {
            return Ok(());
        };
        let protocol = client.check(&response)?;
        input.take(len);
        return open(service, conn, session, protocol, true);
    }
    let accepted = match head::parse_request(bytes, max) {
        Ok(None) => return Ok(()),
        Ok(Some((request, len))) => {
            input.take(len);
            accept(service, conn, &request)
        }
        Err(rejection) => Err(rejection),
    };
    match accepted {
        Ok((own, protocol)) => {
            session.own = Some(own);
            open(service, conn, session, protocol, false)
        }
        Err(rejection) => {
            tracing::debug!(conn = %conn.id(), %rejection, "refused a WebSocket");
            conn.write(head::write_rejection(rejection));
            conn.close();
            input.take_all();
            Ok(())
        }
    }
}

/// Judges a request, asks the handler, and answers with 101. Returns the session and the subprotocol.
fn accept<H: Handler>(
    service: &mut WebSocket<H>,
    conn: &mut Conn<WebSocket<H>>,
    request: &Request,
) -> Result<(H::Session, Option<String>), Rejection> {
    let (method, headers) = (request.method(), request.headers());
    let accepted = handshake::accept(method, request.version(), headers, &service.options)?;
    if conn.is_draining() {
        let status = StatusCode::SERVICE_UNAVAILABLE;
        return Err(Rejection::new(status, "the server is stopping"));
    }
    let own = service.handler.on_request(conn, request)?;
    conn.write(head::write(
        "HTTP/1.1 101 Switching Protocols",
        &accepted.headers,
    ));
    Ok((own, accepted.protocol))
}

fn open<H: Handler>(
    service: &mut WebSocket<H>,
    conn: &mut Conn<WebSocket<H>>,
    session: &mut Session<H::Session>,
    protocol: Option<String>,
    is_client: bool,
) -> Result {
    session.state.open(is_client, conn.now());
    heartbeat::watch(service, conn, &mut session.state);
    socket::call(
        &mut service.handler,
        conn,
        session,
        |handler, socket, own| handler.on_open(socket, own, protocol.as_deref()),
    )
}
