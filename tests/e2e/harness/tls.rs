//! Certificates that are made for one test, and a TLS client.

use super::Client;
use coreloop::ClientTls;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};
use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use tempfile::TempDir;

pub(crate) type TlsClient = StreamOwned<ClientConnection, TcpStream>;

/// A folder with `ca.pem`, and with `localhost.pem` and `localhost.key` that it has signed.
pub(crate) struct Authority {
    folder: TempDir,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl Authority {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, folder.path().to_str().unwrap());
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let this = Self { folder, issuer };
        fs::write(this.path("ca.pem"), this.issuer.pem()).unwrap();
        this.issue("localhost");
        this
    }

    /// Writes `NAME.pem` and `NAME.key`, and returns the certificate.
    pub(crate) fn issue(&self, name: &str) -> CertificateDer<'static> {
        let (params, key) = (
            CertificateParams::new([name.into()]).unwrap(),
            KeyPair::generate().unwrap(),
        );
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        fs::write(self.path(&format!("{name}.pem")), certificate.pem()).unwrap();
        fs::write(self.path(&format!("{name}.key")), key.serialize_pem()).unwrap();
        certificate.der().clone()
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    /// The settings of a listener for `localhost` on a free port. `more` goes into its `tls`
    /// table, with `$` for this folder.
    pub(crate) fn listener(&self, more: &str) -> String {
        let tls = format!("cert = '$/localhost.pem'\nkey = '$/localhost.key'\n{more}");
        let tls = tls.replace('$', self.folder.path().to_str().unwrap());
        format!("[[listen]]\naddress = '127.0.0.1:0'\n[listen.tls]\n{tls}\n")
    }

    /// For a server's own connections to such a listener.
    pub(crate) fn outbound(&self) -> ClientTls {
        ClientTls::default()
            .authorities(self.path("ca.pem"))
            .server_name("localhost")
    }

    pub(crate) fn client(&self) -> ClientConfig {
        self.client_with(rustls::ALL_VERSIONS, None)
    }

    /// `identity` is a name that some authority has issued.
    pub(crate) fn client_with(
        &self,
        versions: &[&'static SupportedProtocolVersion],
        identity: Option<(&Self, &str)>,
    ) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(versions)
            .unwrap()
            .with_root_certificates(roots);
        let Some((issuer, name)) = identity else {
            return builder.with_no_client_auth();
        };
        let file = |ending| issuer.path(&format!("{name}.{ending}"));
        let chain = vec![CertificateDer::from_pem_file(file("pem")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(file("key")).unwrap();
        builder.with_client_auth_cert(chain, key).unwrap()
    }

    pub(crate) fn connect(&self, address: SocketAddr) -> TlsClient {
        secure(Client::connect(address), self.client(), "localhost")
    }
}

/// The handshake happens on first use.
pub(crate) fn secure(
    client: Client,
    config: impl Into<Arc<ClientConfig>>,
    name: &'static str,
) -> TlsClient {
    let session = ClientConnection::new(config.into(), name.try_into().unwrap()).unwrap();
    StreamOwned::new(session, client.socket().try_clone().unwrap())
}
