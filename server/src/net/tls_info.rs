//! What a service can learn about a connection's TLS.

use crate::net::tls::TlsSession;
#[cfg(feature = "upgrade")]
use crate::saved::records;
use std::fmt;

/// What a TLS handshake agreed on, from [`Stream::tls`](crate::Stream::tls).
///
/// ```
/// # use doctest::*;
/// fn on_data(stream: &mut Stream, input: &mut Input) -> Result {
///     input.take_all();
///     let host = stream.tls().and_then(TlsInfo::server_name).unwrap_or("nobody").to_owned();
///     writeln!(stream, "this is {host}");
///     Ok(())
/// }
///
/// # let _folder = enter_folder();
/// # let server = start_stream(any_tls_port(), on_data);
/// # let localhost = tls_endpoint(&server);
/// assert_eq!(ask(&localhost, "who is there?"), "this is localhost");
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy)]
pub struct TlsInfo<'a>(Source<'a>);

#[derive(Clone, Copy)]
enum Source<'a> {
    Session(&'a TlsSession),
    /// An earlier process has the session.
    #[cfg(feature = "upgrade")]
    Relayed(&'a records::Tls),
}

impl<'a> TlsInfo<'a> {
    pub(crate) fn of_session(session: &'a TlsSession) -> Self {
        Self(Source::Session(session))
    }

    #[cfg(feature = "upgrade")]
    pub(crate) fn of_relayed(tls: &'a records::Tls) -> Self {
        Self(Source::Relayed(tls))
    }

    #[cfg(feature = "upgrade")]
    pub(crate) fn save(self) -> records::Tls {
        records::Tls {
            server_name: self.server_name().map(Into::into),
            alpn: self.alpn().map(|name| name.to_vec().into()),
            peer_certificate: self.peer_certificate().map(|der| der.to_vec().into()),
            is_resumed: self.is_resumed(),
        }
    }

    /// The host that a client asked for (SNI).
    pub fn server_name(self) -> Option<&'a str> {
        match self.0 {
            Source::Session(session) => session.server_name(),
            #[cfg(feature = "upgrade")]
            Source::Relayed(tls) => tls.server_name.as_deref(),
        }
    }

    /// The application protocol (ALPN).
    pub fn alpn(self) -> Option<&'a [u8]> {
        match self.0 {
            Source::Session(session) => session.alpn(),
            #[cfg(feature = "upgrade")]
            Source::Relayed(tls) => tls.alpn.as_ref().map(|name| &name[..]),
        }
    }

    /// The peer's own certificate, in DER, if the peer has shown one. The certificate has been
    /// verified, and had not expired at this handshake, even if the session was resumed.
    pub fn peer_certificate(self) -> Option<&'a [u8]> {
        match self.0 {
            Source::Session(session) => session.peer_certificate(),
            #[cfg(feature = "upgrade")]
            Source::Relayed(tls) => tls.peer_certificate.as_ref().map(|der| &der[..]),
        }
    }

    /// Whether an earlier session was resumed.
    pub fn is_resumed(self) -> bool {
        match self.0 {
            Source::Session(session) => session.is_resumed(),
            #[cfg(feature = "upgrade")]
            Source::Relayed(tls) => tls.is_resumed,
        }
    }
}

impl fmt::Debug for TlsInfo<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("TlsInfo")
            .field("server_name", &self.server_name())
            .finish_non_exhaustive()
    }
}
