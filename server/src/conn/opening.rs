//! Taking a connection through its [`Handshake`], step by step.

use super::close_reason::CloseReason;
use super::connection::Connection;
use super::context::ConnContext;
use super::dial::{DialContext, DialEvent};
use super::failure;
use super::handshake::{self, Handshake, HandshakeEvent};
use super::transport::Side;
use crate::error::Result;
use crate::net::address::PackedAddress;
use crate::net::tls::{Setup, TlsSession};
use coreloop_loop::Time;
use socket2::SockAddr;
use std::io::{self};

fn tls_setup<'a>(conn: &'a Connection, cx: &'a ConnContext) -> Option<&'a Setup> {
    match conn.extra(|extras| extras.attempt.as_ref()) {
        Some(attempt) => attempt.endpoint().setup(),
        None => cx.listener(conn.listener()).tls.as_ref(),
    }
}

/// Begins TLS if the listener or endpoint speaks it from the start. True if it does.
pub(crate) fn begin_implicit_tls(conn: &mut Connection, cx: &mut ConnContext, now: Time) -> bool {
    let setup = tls_setup(conn, cx).filter(|setup| !setup.starttls);
    match setup.map(|setup| setup.session(cx.alpn[usize::from(conn.service())])) {
        Some(Ok(session)) => begin_tls(conn, session, 0, cx, now),
        Some(Err(error)) => failure::abort(conn, CloseReason::Tls(error), cx),
        None => return false,
    }
    true
}

pub(super) fn can_start_tls(conn: &Connection, cx: &ConnContext) -> bool {
    conn.tls().is_none() && tls_setup(conn, cx).is_some()
}

pub(super) fn start_tls(conn: &mut Connection, cx: &ConnContext, now: Time) -> Result {
    let is_busy = conn.is_opening() || conn.pending() > 0;
    if is_busy || !conn.takes_output() || conn.transport.input() != Side::Open {
        let why = "cannot start TLS while a connection opens, closes or waits for a reply";
        return Err(why.into());
    }
    let session = match tls_setup(conn, cx) {
        _ if conn.tls_info().is_some() => Err("the connection already has TLS".into()),
        Some(setup) => setup.session(cx.alpn[usize::from(conn.service())]),
        None => Err("the connection's listener or endpoint has no TLS settings".into()),
    };
    begin_tls(conn, session?, conn.queued(), cx, now);
    Ok(())
}

fn begin_tls(
    conn: &mut Connection,
    session: TlsSession,
    in_clear: usize,
    cx: &ConnContext,
    now: Time,
) {
    conn.extras().filters.start_tls(session, in_clear);
    let until = now + conn.limits(cx).handshake;
    conn.begin_handshake(Handshake::TlsRequested { until });
}

pub(crate) fn resolved(conn: &mut Connection, addresses: io::Result<Vec<SockAddr>>) {
    if let Some(Handshake::Dial(dialer)) = conn.extras().handshake.as_deref_mut() {
        dialer.resolved(addresses);
    }
}

/// Shortens the handshake, because the server is shutting down.
pub(crate) fn hurry(conn: &mut Connection, cx: &mut ConnContext, now: Time) {
    let handshake = conn.extras().handshake.as_mut();
    if handshake.is_some_and(|handshake| !handshake.hurry(now)) {
        failure::abort(conn, CloseReason::Shutdown, cx);
    }
}

/// Takes the handshake's next step, if its time has come.
pub(crate) fn advance(
    conn: &mut Connection,
    cx: &mut ConnContext,
    now: Time,
) -> Option<HandshakeEvent> {
    let step = match *conn.handshake()? {
        Handshake::Dial(_) => dial(conn, cx, now),
        Handshake::ProxyHeader { .. } => take_proxy_header(conn),
        Handshake::TlsRequested { .. } if !conn.reader.is_empty() => Err(CloseReason::Tls(
            "plain text was sent behind STARTTLS".into(),
        )),
        Handshake::TlsRequested { until } => {
            conn.begin_handshake(Handshake::Tls { until });
            Ok(None)
        }
        Handshake::Tls { .. } => handshake::has_finished_tls(conn.tls(), &conn.transport)
            .map(|is_done| is_done.then(|| establish(conn, now))),
        #[cfg(feature = "upgrade")]
        Handshake::Relayed { .. } => {
            (conn.take_relayed_handshake()).map(|is_done| is_done.then(|| establish(conn, now)))
        }
    };
    let is_late = conn
        .handshake()
        .is_some_and(|step| !matches!(step, Handshake::Dial(_)) && step.deadline() <= now);
    match step {
        Err(reason) => failure::abort(conn, reason, cx),
        Ok(None) if is_late => failure::abort(conn, CloseReason::HandshakeTimeout, cx),
        Ok(event) => return event,
    }
    None
}

fn dial(
    conn: &mut Connection,
    cx: &mut ConnContext,
    now: Time,
) -> Result<Option<HandshakeEvent>, CloseReason> {
    let timeout = conn.limits(cx).connect;
    let extras = &mut **conn.extras.get_or_insert_default();
    let (Some(Handshake::Dial(dialer)), Some(attempt)) =
        (extras.handshake.as_deref_mut(), &extras.attempt)
    else {
        return Ok(None);
    };
    let endpoint = attempt.endpoint();
    let event = dialer.advance(&mut DialContext {
        endpoint,
        network: cx.network.as_ref(),
        transport: &mut conn.transport,
        peer: &mut conn.peer,
        timeout,
        now,
    });
    let event = event.map_err(|error| {
        let text = format!("cannot connect to {endpoint}: {error}");
        CloseReason::ConnectFailed(io::Error::new(error.kind(), text))
    })?;
    Ok(match event {
        DialEvent::Waiting => None,
        DialEvent::Resolve(wanted) => Some(HandshakeEvent::Resolve(endpoint.clone(), wanted)),
        DialEvent::NewSocket => Some(HandshakeEvent::NewSocket),
        DialEvent::Connected => match begin_implicit_tls(conn, cx, now) {
            true => advance(conn, cx, now),
            false => Some(establish(conn, now)),
        },
    })
}

fn take_proxy_header(conn: &mut Connection) -> Result<Option<HandshakeEvent>, CloseReason> {
    let Some(stated) = handshake::take_proxy_header(&mut conn.transport)? else {
        return Ok(None);
    };
    if let Some((source, destination)) = stated {
        conn.peer = PackedAddress::new(&source.into());
        conn.extras().destination = Some(PackedAddress::new(&destination.into()).into());
    }
    conn.end_handshake();
    Ok(Some(HandshakeEvent::PeerKnown))
}

fn establish(conn: &mut Connection, now: Time) -> HandshakeEvent {
    if let Some(attempt) = &mut conn.extras().attempt {
        attempt.note_success(now);
    }
    conn.end_handshake();
    HandshakeEvent::Established
}
