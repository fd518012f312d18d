//! What a handler can learn about its client.

use crate::conn::{ConnId, Stream};
use crate::net::address::{Address, Credentials};
use crate::net::listener_id::ListenerId;
use crate::worker::scope;

/// The client of the request that the calling handler serves. A handler that never asks pays nothing.
/// This needs the cargo feature `http`.
///
/// This is `None` if the client has gone, and outside of the request's task: in one from `tokio::spawn`,
/// or behind tower's `Buffer`. To have the peer there, put it into the request's extensions first.
///
/// ```
/// # use doctest::*;
/// async fn hello() -> String {
///     web::peer().map_or(String::new(), |peer| format!("hello, {}", peer.address))
/// }
///
/// # let server = TestServer::new(Config::default(), |_| Ok(web::http(axum::Router::new().fallback(hello))))?;
/// let client = server.connect();
/// client.send("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
/// assert!(client.read_text().ends_with(&format!("hello, {}", client.address())));
/// # Result::<()>::Ok(())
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

/// The client of a request, from [`peer`]. This needs the cargo feature `http`.
///
/// ```
/// # use doctest::*;
/// use axum::http::StatusCode;
///
/// async fn admin_page() -> StatusCode {
///     let credentials = web::peer().and_then(|peer: web::Peer| peer.credentials);
///     if credentials.is_some_and(|user| user.uid == 0) { StatusCode::OK } else { StatusCode::FORBIDDEN }
/// }
///
/// # let server = TestServer::new(Config::default(), |_| Ok(web::http(axum::Router::new().fallback(admin_page))))?;
/// let tcp_client = server.connect();
/// tcp_client.send("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
/// assert!(tcp_client.read_text().starts_with("HTTP/1.1 403"));
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Peer {
    /// The connection's id, as the log shows it.
    pub conn: ConnId,
    /// The client's address. Behind a PROXY header, this is the header's address.
    pub address: Address,
    /// See [`Stream::listener`].
    pub listener: Option<ListenerId>,
    /// Who is at the other end of a Unix socket.
    pub credentials: Option<Credentials>,
    /// What the TLS handshake agreed on, if there was one.
    pub tls: Option<PeerTls>,
}

/// A copy of a connection's [`TlsInfo`](crate::TlsInfo). This needs the cargo feature `http`.
///
/// ```
/// # use doctest::*;
/// use axum::http::StatusCode;
///
/// async fn members_only() -> StatusCode {
///     let certificate = web::peer().and_then(|peer| peer.tls?.certificate);
///     if certificate.is_some() { StatusCode::OK } else { StatusCode::FORBIDDEN }
/// }
///
/// # let _folder = enter_folder();
/// # let server = Server::new(any_tls_port()).start(|_| Ok(web::http(axum::Router::new().fallback(members_only))))?;
/// # let without_certificate = tls_endpoint(&server);
/// let status = ask(&without_certificate, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
/// assert_eq!(status, "HTTP/1.1 403 Forbidden");
/// # Result::<()>::Ok(())
/// ```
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
