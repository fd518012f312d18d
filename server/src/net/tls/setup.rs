//! The TLS of one listener or one endpoint.

use super::client::{ClientTls, Connector};
use super::server::Acceptor;
use super::session::TlsSession;
use crate::error::{Error, Result};
use coreloop_config::Tls;
use std::sync::Arc;

/// What the TLS sessions of a listener or an endpoint are made from. A session can be resumed only
/// through the setup that made it, or a clone, and so never under other settings.
#[derive(Clone)]
pub(crate) struct Setup {
    role: Role,
    /// The handshake waits until the service asks for it.
    pub(crate) starttls: bool,
}

#[derive(Clone)]
enum Role {
    Server(Arc<Acceptor>),
    Client(Arc<Connector>),
}

impl Setup {
    /// For a listener. Reads the files that `tls` names.
    pub(crate) fn server(tls: &Tls) -> Result<Self, Error> {
        Ok(Self {
            role: Role::Server(Acceptor::new(tls)?.into()),
            starttls: tls.starttls,
        })
    }

    /// For an endpoint, whose `host` is `None` if it is a Unix socket. Reads the files that `tls` names.
    pub(crate) fn client(
        tls: &ClientTls,
        host: Option<&str>,
        starttls: bool,
    ) -> Result<Self, Error> {
        Ok(Self {
            role: Role::Client(Connector::new(tls, host)?.into()),
            starttls,
        })
    }

    /// A listener that names no application protocol offers those of `alpn`.
    pub(crate) fn session(&self, alpn: &[&str]) -> Result<TlsSession> {
        Ok(TlsSession::new(match &self.role {
            Role::Server(acceptor) => acceptor.accept(alpn)?,
            Role::Client(connector) => connector.connect()?,
        }))
    }
}

/// # Upgrades
#[cfg(feature = "upgrade")]
impl Setup {
    pub(crate) fn save_tickets(&self) -> Option<crate::saved::records::Tickets> {
        match &self.role {
            Role::Server(acceptor) => Some(acceptor.tickets().save()),
            Role::Client(_) => None,
        }
    }

    pub(crate) fn restore_tickets(&self, saved: &crate::saved::records::Tickets) {
        if let Role::Server(acceptor) = &self.role {
            acceptor.tickets().restore(saved);
        }
    }
}
