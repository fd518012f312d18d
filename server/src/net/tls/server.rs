//! A listener's TLS.

use super::expiry::{Expiry, RecordingVerifier};
use super::identities::Identities;
use super::pem::{self, cannot};
use super::provider::provider;
use super::resumption::ExpiringSessions;
use super::unbuffered::Unbuffered;
use crate::error::Error;
use coreloop_config::{ClientCert, Tls};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{UnbufferedServerConnection, WebPkiClientVerifier};
use rustls::{ConfigBuilder, ServerConfig, WantsVerifier};
use std::path::Path;
use std::sync::Arc;

/// Makes the sessions of one listener.
pub(super) struct Acceptor {
    builder: ConfigBuilder<ServerConfig, WantsVerifier>,
    config: Arc<ServerConfig>,
    /// `None` if clients are not asked for certificates.
    verifier: Option<Arc<dyn ClientCertVerifier>>,
    #[cfg(feature = "upgrade")]
    tickets: Arc<super::tickets::TicketKeys>,
}

impl Acceptor {
    pub(super) fn new(tls: &Tls) -> Result<Self, Error> {
        let identities = Identities::read(tls)?;
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(cannot("set up TLS"))?;
        let mut config = builder
            .clone()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(identities));
        config.alpn_protocols = tls
            .alpn
            .iter()
            .map(|name| name.clone().into_bytes())
            .collect();
        let client_ca = tls.client_ca.as_deref();
        let verifier = client_ca.map(|path| verifier(path, tls)).transpose()?;
        #[cfg(feature = "upgrade")]
        let tickets = super::tickets::TicketKeys::new(tls).map(Arc::new);
        #[cfg(not(feature = "upgrade"))]
        let tickets = rustls::crypto::aws_lc_rs::Ticketer::new();
        let tickets = tickets.map_err(cannot("make a key for TLS tickets"))?;
        config.ticketer = tickets.clone();
        Ok(Self {
            builder,
            config: config.into(),
            verifier,
            #[cfg(feature = "upgrade")]
            tickets,
        })
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn tickets(&self) -> &super::tickets::TicketKeys {
        &self.tickets
    }

    pub(super) fn accept(&self, alpn: &[&str]) -> Result<Unbuffered, rustls::Error> {
        let mut config = match &self.verifier {
            None => self.config.clone(),
            Some(verifier) => self.config_that_verifies(verifier).into(),
        };
        if config.alpn_protocols.is_empty() && !alpn.is_empty() {
            let names = alpn.iter().map(|&name| name.into());
            Arc::make_mut(&mut config).alpn_protocols = names.collect();
        }
        UnbufferedServerConnection::new(config).map(Unbuffered::Server)
    }

    /// A configuration for one connection. rustls doesn't tell a ticketer whose session it saves,
    /// so each connection gets a verifier and a ticketer of its own, which share the expiry.
    fn config_that_verifies(&self, verifier: &Arc<dyn ClientCertVerifier>) -> ServerConfig {
        let expiry = Expiry::never();
        let mut config = self
            .builder
            .clone()
            .with_client_cert_verifier(RecordingVerifier::new(verifier, &expiry))
            .with_cert_resolver(self.config.cert_resolver.clone());
        config.alpn_protocols = self.config.alpn_protocols.clone();
        let sessions = Arc::new(ExpiringSessions::new(&self.config, expiry));
        config.ticketer = sessions.clone();
        config.session_storage = sessions;
        config
    }
}

fn verifier(path: &Path, tls: &Tls) -> Result<Arc<dyn ClientCertVerifier>, Error> {
    let builder =
        WebPkiClientVerifier::builder_with_provider(pem::authorities(path)?.into(), provider());
    let builder = match tls.client_cert {
        ClientCert::Optional => builder.allow_unauthenticated(),
        ClientCert::Required => builder,
    };
    builder
        .build()
        .map_err(cannot(format_args!("use the authorities in {path:?}")))
}
