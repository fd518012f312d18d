//! The session that the engine keeps for a WebSocket.

use super::client::ClientHandshake;
use super::head::Request;
use super::random;
use super::state::{Phase, State};
use crate::error::Result;
use std::fmt;

/// A [`WebSocket`](super::WebSocket) service's session: the protocol's state, and the handler's
/// own session `T`. You make one to dial out, or to hand a connection over.
///
/// The default is a client whose request has yet to be read. Hand a connection over with that if
/// its request is still in the input.
///
/// This needs the cargo feature `websocket`.
///
/// ```
/// # use doctest::*;
/// use coreloop::web::websocket::{Session, http};
///
/// # let server = echo_socket(Default::default());
/// let feed = server.listen("feed.internal:8080");
/// let endpoint: Endpoint = "feed.internal:8080".parse()?;
/// let request = http::Request::get("ws://feed.internal:8080/prices").body(())?;
/// let session = Session::client(request, ())?;
/// server.with(0, |_, worker| worker.connect(&endpoint, session).id());
/// assert!(feed.accept().unwrap().read_text().starts_with("GET /prices HTTP/1.1"));
/// # Result::<()>::Ok(())
/// ```
pub struct Session<T> {
    pub(super) state: State,
    /// Absent until the handler has accepted a client's request.
    pub(super) own: Option<T>,
}

impl<T> Session<T> {
    /// A session for [`connect`](crate::Worker::connect) or [`reconnect`](crate::Worker::reconnect),
    /// which sends `request` with the handshake's headers added. Then the handler gets `on_open`, or
    /// else `on_close` with the cause.
    ///
    /// The endpoint decides where the connection goes and whether it has TLS. This fails unless
    /// `request` is a GET with a host in its URL or its headers.
    pub fn client(request: Request, session: T) -> Result<Self> {
        let client = Some(ClientHandshake::new(request, random::bytes())?);
        Ok(Self {
            state: State::new(Phase::Handshake { client, seen: 0 }),
            own: Some(session),
        })
    }

    /// A session for [`hand_to`](crate::Conn::hand_to), from a service that has checked the request,
    /// taken it from the input, and written the response with status 101. The handler gets `on_open`
    /// with `protocol`, and then the messages that have come meanwhile.
    pub fn established(protocol: Option<String>, session: T) -> Self {
        Self {
            state: State::new(Phase::HandedOver { protocol }),
            own: Some(session),
        }
    }
}

impl<T> Default for Session<T> {
    fn default() -> Self {
        let (client, seen) = (None, 0);
        Self {
            state: State::new(Phase::Handshake { client, seen }),
            own: None,
        }
    }
}

#[cfg(feature = "upgrade")]
impl<T: serde::Serialize> serde::Serialize for Session<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (protocol, own) = (self.state.save(), self.own.iter().collect());
        crate::saved::websocket::Session::<&T> { protocol, own }.serialize(serializer)
    }
}

#[cfg(feature = "upgrade")]
impl<'de, T: serde::Deserialize<'de>> serde::Deserialize<'de> for Session<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut saved = crate::saved::websocket::Session::deserialize(deserializer)?;
        Ok(Self {
            state: State::restore(saved.protocol).map_err(serde::de::Error::custom)?,
            own: saved.own.pop(),
        })
    }
}

impl<T: fmt::Debug> fmt::Debug for Session<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Session").field(&self.own).finish()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_open_websocket_adds_at_most_48_bytes_to_its_connection() {
        assert!(size_of::<Option<super::Session<()>>>() <= 48);
    }
}
