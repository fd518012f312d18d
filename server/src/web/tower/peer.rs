//! What a handler can learn about its client.

use crate::conn::{ConnId, Stream};
use crate::net::address::{Address, Credentials};
use crate::net::listener_id::ListenerId;
use crate::worker::scope;

/// The client of the request that the calling handler serves. A handler that never asks pays nothing.
///
/// This is `None` if the client has gone, and outside of the request's task: in one from `tokio::spawn`,
/// or behind tower's `Buffer`. To have it there, put it into the request's extensions first.
///
/// ```
/// async fn hello() -> String {
///     coreloop::web::peer().map_or(String::new(), |peer| format!("hello, {}\n", peer.address))
/// }
/// ```
pub fn peer() -> Option<Peer> {
    scope::try_with(|scope| {
        let index = scope.w.table.locate(scope.task.conn()?).ok()?;
        let stream = Stream::new(scope.w.table, index, scope.w.lp.now());
        Some(Peer {
            conn: stream.id(),
            address: stream.peer(),
            listener: stream.listener(),
            credentials: stream.peer_credentials(),
            tls: stream.tls().map(|tls| PeerTls {
                server_name: tls.server_name().map(Into::into),
                alpn: tls.alpn().map(Into::into),
                certificate: tls.peer_certificate().map(Into::into),
            }),
        })
    })?
}

/// The client of a request, from [`peer`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Peer {
    /// The connection's id, as the log shows it.
    pub conn: ConnId,
    /// The client's address, which follows a PROXY header.
    pub address: Address,
    /// See [`Stream::listener`].
    pub listener: Option<ListenerId>,
    /// Who is at the other end of a Unix socket.
    pub credentials: Option<Credentials>,
    /// What the TLS handshake agreed on, if there was one.
    pub tls: Option<PeerTls>,
}

/// A copy of a connection's [`TlsInfo`](crate::TlsInfo).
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
