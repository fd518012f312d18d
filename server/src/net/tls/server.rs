//! A listener's TLS.

use super::pem::{self, cannot};
use super::{Role, Setup, provider};
use crate::error::Error;
use coreloop_config::{ClientCert, Tls};
use rustls::ServerConfig;
use rustls::client::verify_server_name;
use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use std::sync::Arc;

impl Setup {
    /// Reads the files that `tls` names.
    pub(crate) fn server(tls: &Tls) -> Result<Self, Error> {
        let by_name = tls
            .sni
            .iter()
            .map(|other| pem::identity(&other.cert, &other.key).map(Arc::new));
        let identities = Identities {
            main: pem::identity(&tls.cert, &tls.key)?.into(),
            by_name: by_name.collect::<Result<_, _>>()?,
        };
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(cannot("set up TLS"))?
            .with_client_cert_verifier(verifier(tls)?)
            .with_cert_resolver(Arc::new(identities));
        config.alpn_protocols = tls
            .alpn
            .iter()
            .map(|name| name.clone().into_bytes())
            .collect();
        config.ticketer = Ticketer::new().map_err(cannot("make a key for TLS tickets"))?;
        Ok(Self {
            role: Role::Server(config.into()),
            starttls: tls.starttls,
        })
    }
}

fn verifier(tls: &Tls) -> Result<Arc<dyn ClientCertVerifier>, Error> {
    let Some(path) = &tls.client_ca else {
        return Ok(WebPkiClientVerifier::no_client_auth());
    };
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

#[derive(Debug)]
struct Identities {
    main: Arc<CertifiedKey>,
    by_name: Vec<Arc<CertifiedKey>>,
}

impl ResolvesServerCert for Identities {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let is_asked_for = |identity: &&Arc<CertifiedKey>| -> Option<()> {
            let certificate = ParsedCertificate::try_from(identity.cert.first()?).ok()?;
            verify_server_name(&certificate, &hello.server_name()?.try_into().ok()?).ok()
        };
        let named = self
            .by_name
            .iter()
            .find(|identity| is_asked_for(identity).is_some());
        Some(named.unwrap_or(&self.main).clone())
    }
}
