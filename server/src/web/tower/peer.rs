//! What a handler can learn about its client.

use crate::conn::{ConnId, Stream};
use crate::net::address::{Address, Credentials};
use crate::net::listener_id::ListenerId;
use std::sync::Arc;

/// The client of a request, in the request's extensions.
///
/// ```
/// use coreloop::web::Peer;
///
/// fn describe<B>(request: &http::Request<B>) -> Option<String> {
///     let peer = request.extensions().get::<Peer>()?; // With axum, extract `Extension<Peer>`.
///     Some(format!("{}, encrypted: {}", peer.address(), peer.tls().is_some()))
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Peer(Arc<Details>);

#[derive(Debug)]
struct Details {
    conn: ConnId,
    address: Address,
    listener: Option<ListenerId>,
    credentials: Option<Credentials>,
    tls: Option<PeerTls>,
}

/// A copy of the connection's [`TlsInfo`](crate::TlsInfo).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PeerTls {
    /// The host that the client asked for (SNI).
    pub server_name: Option<String>,
    /// The application protocol (ALPN).
    pub alpn: Option<Vec<u8>>,
    /// The client's own certificate, in DER, if it has shown one. The certificate has been verified.
    pub certificate: Option<Vec<u8>>,
}

impl Peer {
    pub(super) fn of(stream: &Stream) -> Self {
        Self(Arc::new(Details {
            conn: stream.id(),
            address: stream.peer(),
            listener: stream.listener(),
            credentials: stream.peer_credentials(),
            tls: stream.tls().map(|tls| PeerTls {
                server_name: tls.server_name().map(Into::into),
                alpn: tls.alpn().map(Into::into),
                certificate: tls.peer_certificate().map(Into::into),
            }),
        }))
    }

    /// The connection's id, as the log shows it.
    pub fn conn(&self) -> ConnId {
        self.0.conn
    }

    /// The client's address, which follows a PROXY header.
    pub fn address(&self) -> &Address {
        &self.0.address
    }

    /// See [`Stream::listener`].
    pub fn listener(&self) -> Option<ListenerId> {
        self.0.listener
    }

    /// Who is at the other end of a Unix socket.
    pub fn credentials(&self) -> Option<Credentials> {
        self.0.credentials
    }

    /// What the TLS handshake agreed on, if there was one.
    pub fn tls(&self) -> Option<&PeerTls> {
        self.0.tls.as_ref()
    }
}
