//! What a service can learn about a connection's TLS.

use crate::net::tls::TlsSession;
use std::fmt;

/// What a TLS handshake agreed on, from [`Stream::tls`](crate::Stream::tls).
#[derive(Clone, Copy)]
pub struct TlsInfo<'a>(pub(crate) &'a TlsSession);

impl<'a> TlsInfo<'a> {
    /// The host that a client asked for (SNI).
    pub fn server_name(self) -> Option<&'a str> {
        self.0.server_name()
    }

    /// The application protocol (ALPN).
    pub fn alpn(self) -> Option<&'a [u8]> {
        self.0.alpn()
    }

    /// The peer's own certificate, in DER, if the peer has shown one. The certificate has been
    /// verified, and had not expired at this handshake, even if the session was resumed.
    pub fn peer_certificate(self) -> Option<&'a [u8]> {
        self.0.peer_certificate()
    }

    /// Whether an earlier session was resumed.
    pub fn is_resumed(self) -> bool {
        self.0.is_resumed()
    }
}

impl fmt::Debug for TlsInfo<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("TlsInfo")
            .field("server_name", &self.server_name())
            .finish_non_exhaustive()
    }
}
