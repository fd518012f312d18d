//! An endpoint's TLS.

use super::expiry::{self, Expiry, RecordingVerifier};
use super::pem::{self, cannot};
use super::provider::provider;
use super::unbuffered::Unbuffered;
use crate::error::Error;
use crate::sys::Mutex;
use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, UnbufferedClientConnection, WebPkiServerVerifier};
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore};
use std::path::PathBuf;
use std::sync::Arc;

/// How an [`Endpoint`](crate::Endpoint) speaks TLS. By default it trusts the system's authorities,
/// or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`. The server is always verified. This needs the cargo
/// feature `tls`.
///
/// ```
/// # use doctest::*;
/// # let _folder = enter_folder();
/// # let server = Server::new(any_tls_port()).start(|_| Ok(App::default()))?;
/// # let address = server.address().to_string();
/// let tls = ClientTls::default().authorities("cert.pem").server_name("localhost");
/// let echo = address.parse::<Endpoint>()?.tls(&tls)?;
/// assert_eq!(ask(&echo, "hello\n"), "hello");
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientTls {
    authorities: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
    server_name: Option<String>,
    alpn: Vec<Vec<u8>>,
}

impl ClientTls {
    /// Trusts only the authorities in this PEM file.
    pub fn authorities(self, file: impl Into<PathBuf>) -> Self {
        Self {
            authorities: Some(file.into()),
            ..self
        }
    }

    /// Shows this certificate chain, with its key, to a server that asks for one. Both are PEM files.
    pub fn identity(self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self {
            identity: Some((cert.into(), key.into())),
            ..self
        }
    }

    /// Expects the server to have this name, in place of the endpoint's host.
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self {
            server_name: Some(name.into()),
            ..self
        }
    }

    /// Offers one more application protocol. The first is preferred.
    pub fn alpn(mut self, protocol: impl Into<Vec<u8>>) -> Self {
        self.alpn.push(protocol.into());
        self
    }
}

/// Makes the sessions of one endpoint.
pub(super) struct Connector {
    name: ServerName<'static>,
    verifier: Arc<dyn ServerCertVerifier>,
    /// The configuration holds the sessions that can be resumed. The expiry is the earliest among
    /// the certificates that those sessions rest on.
    current: Mutex<(Arc<ClientConfig>, Expiry)>,
}

impl Connector {
    pub(super) fn new(tls: &ClientTls, host: Option<&str>) -> Result<Self, Error> {
        let name = tls.server_name.as_deref().or(host);
        let name = name
            .ok_or("a path is no name to verify; set ClientTls::server_name")
            .map_err(cannot("use TLS on a Unix socket"))?;
        let name = ServerName::try_from(name.to_owned())
            .map_err(cannot(format_args!("verify a server named {name:?}")))?;
        if tls
            .alpn
            .iter()
            .any(|protocol| !(1..256).contains(&protocol.len()))
        {
            return Err(cannot("offer an application protocol")(
                "its name must have 1 to 255 bytes",
            ));
        }
        let roots = tls
            .authorities
            .as_deref()
            .map_or_else(system_authorities, pem::authorities)?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider())
            .build()
            .map_err(cannot("set up TLS"))?;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(cannot("set up TLS"))?
            .with_webpki_verifier(verifier.clone());
        let mut config = match &tls.identity {
            Some((cert, key)) => builder.with_client_cert_resolver(Arc::new(
                SingleCertAndKey::from(pem::identity(cert, key)?),
            )),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = tls.alpn.clone();
        let verifier: Arc<dyn ServerCertVerifier> = verifier;
        Ok(Self {
            name,
            current: Mutex::new(without_sessions(&config, &verifier)),
            verifier,
        })
    }

    pub(super) fn connect(&self) -> Result<Unbuffered, rustls::Error> {
        let mut current = self.current.lock();
        if expiry::has_passed(current.1.last_second()) {
            *current = without_sessions(&current.0, &self.verifier);
        }
        let (config, expiry) = current.clone();
        drop(current);
        let client = UnbufferedClientConnection::new(config, self.name.clone())?;
        Ok(Unbuffered::Client(client, expiry))
    }
}

/// A copy of `config` with an empty session cache. Connections that are still open keep the old
/// cache, so a ticket that one of them receives later is never used.
fn without_sessions(
    config: &ClientConfig,
    verifier: &Arc<dyn ServerCertVerifier>,
) -> (Arc<ClientConfig>, Expiry) {
    let (mut config, expiry) = (config.clone(), Expiry::never());
    config.resumption = Resumption::default();
    config
        .dangerous()
        .set_certificate_verifier(RecordingVerifier::new(verifier, &expiry));
    (config.into(), expiry)
}

fn system_authorities() -> Result<RootCertStore, Error> {
    let (mut roots, found) = (
        RootCertStore::empty(),
        rustls_native_certs::load_native_certs(),
    );
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        let cause = found.errors.first().map_or(
            "there are none; install ca-certificates, or name a file with ClientTls::authorities"
                .into(),
            ToString::to_string,
        );
        return Err(cannot("load the system's certificate authorities")(cause));
    }
    Ok(roots)
}
