//! The steps before a connection carries the service's bytes: connecting or a PROXY header, and
//! then the TLS handshake.

use super::close_reason::CloseReason;
use super::dial::Dialer;
use super::transport::{Side, Transport};
use crate::net::endpoint::Endpoint;
use crate::net::proxy_header::{self, Parsed};
use crate::net::tls::TlsSession;
use coreloop_loop::Time;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Weak;
use std::time::Duration;

/// The time that a handshake has left once the server shuts down.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

pub(super) enum Handshake {
    Dial(Dialer),
    ProxyHeader {
        until: Time,
    },
    /// TLS has just been set up. Nothing is read until the callback that did so has returned.
    TlsRequested {
        until: Time,
    },
    Tls {
        until: Time,
    },
    /// An earlier process finishes the TLS handshake.
    #[cfg(feature = "upgrade")]
    Relayed {
        until: Time,
    },
}

/// What the worker must do after a step of the handshake.
pub(crate) enum HandshakeEvent {
    /// Find the endpoint's addresses and pass them to `resolved`, unless the `Weak` is dead by then.
    Resolve(Endpoint, Weak<()>),
    /// Watch the connection's new socket.
    NewSocket,
    /// Admit or refuse the client, whose address is known now.
    PeerKnown,
    /// Tell the service that the connection is ready.
    Established,
}

impl Handshake {
    pub(super) fn deadline(&self) -> Time {
        match *self {
            Self::Dial(ref dialer) => dialer.deadline(),
            Self::ProxyHeader { until } | Self::TlsRequested { until } | Self::Tls { until } => {
                until
            }
            #[cfg(feature = "upgrade")]
            Self::Relayed { until } => until,
        }
    }

    /// Shortens the time limit for a shutdown. False if the connection has not begun to connect,
    /// and is not worth waiting for.
    pub(super) fn hurry(&mut self, now: Time) -> bool {
        match self {
            Self::Dial(dialer) => return !dialer.is_delayed(now),
            Self::ProxyHeader { until } | Self::TlsRequested { until } | Self::Tls { until } => {
                *until = (now + SHUTDOWN_GRACE).min(*until);
            }
            #[cfg(feature = "upgrade")]
            Self::Relayed { until } => *until = (now + SHUTDOWN_GRACE).min(*until),
        }
        true
    }

    /// Whether the next step waits for no event and no deadline.
    pub(super) fn can_advance(&self, session: Option<&TlsSession>, transport: &Transport) -> bool {
        match self {
            Self::TlsRequested { .. } => true,
            Self::Tls { .. } => !matches!(has_finished_tls(session, transport), Ok(false)),
            _ => false,
        }
    }
}

pub(super) fn has_finished_tls(
    session: Option<&TlsSession>,
    transport: &Transport,
) -> Result<bool, CloseReason> {
    match session.is_some_and(TlsSession::is_handshaking) {
        true if transport.input() != Side::Open => Err(ended("in the TLS handshake")),
        is_handshaking => Ok(!is_handshaking),
    }
}

/// The source and the destination that a PROXY header states, if it states any.
type Stated = Option<(SocketAddr, SocketAddr)>;

/// Takes the PROXY header, if all of it has arrived. Whatever follows stays in the socket.
pub(super) fn take_proxy_header(transport: &mut Transport) -> Result<Option<Stated>, CloseReason> {
    let mut buffer = [0; proxy_header::LARGEST];
    let arrived = transport.peek(&mut buffer).map_err(CloseReason::Io)?;
    match proxy_header::parse(&buffer[..arrived]) {
        Parsed::Complete { len, addresses } => {
            let header = &mut buffer[..len];
            transport.skip(header).map_err(CloseReason::Io)?;
            Ok(Some(addresses))
        }
        Parsed::Incomplete if !transport.may_have_ended() => Ok(None),
        // A health check that only connects deserves no warning.
        _ if arrived == 0 => Err(ended("before its PROXY header")),
        _ => Err(CloseReason::ProxyHeader),
    }
}

fn ended(when: &str) -> CloseReason {
    let text = format!("closed {when}");
    CloseReason::Io(io::Error::new(ErrorKind::UnexpectedEof, text))
}
