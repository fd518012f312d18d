//! TLS with rustls: settings into configurations, and bytes into records. No socket is touched here.

mod client;
mod pem;
mod server;
mod session;

pub use client::ClientTls;
pub(crate) use session::{HEADROOM, Session};

use crate::error::Result;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection};
use std::sync::Arc;

/// What the TLS sessions of a listener or an endpoint are made from. Clones share resumption.
#[derive(Clone)]
pub(crate) struct Setup {
    role: Role,
    /// The handshake waits until the service asks for it.
    pub(crate) starttls: bool,
}

#[derive(Clone)]
enum Role {
    Server(Arc<ServerConfig>),
    Client(Arc<ClientConfig>, ServerName<'static>),
}

impl Setup {
    pub(crate) fn session(&self) -> Result<Session> {
        Ok(Session::new(match &self.role {
            Role::Server(config) => ServerConnection::new(config.clone())?.into(),
            Role::Client(config, name) => {
                ClientConnection::new(config.clone(), name.clone())?.into()
            }
        }))
    }
}

/// The one that the program has installed, or else aws-lc.
fn provider() -> Arc<CryptoProvider> {
    let usual = || rustls::crypto::aws_lc_rs::default_provider().into();
    CryptoProvider::get_default().cloned().unwrap_or_else(usual)
}
