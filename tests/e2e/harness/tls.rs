//! Certificates that are made for one test, and a TLS client.

use super::{Client, wait_until};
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
use std::time::{Duration, UNIX_EPOCH};
use tempfile::TempDir;

pub(crate) type TlsClient = StreamOwned<ClientConnection, TcpStream>;

/// A folder with `ca.pem`, and with `localhost.pem` and `localhost.key` that this authority has
/// signed.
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

    /// Like [`issue`](Self::issue), but through an intermediate authority, whose certificate
    /// follows in `NAME.pem`. One of the two certificates is valid only until `end`.
    pub(crate) fn issue_until(&self, name: &str, expiring: Expiring, end: Expiry) {
        let mut leaf = CertificateParams::new([name.into()]).unwrap();
        let mut middle = CertificateParams::default();
        middle.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        middle
            .distinguished_name
            .push(DnType::CommonName, "intermediate");
        let end = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(end.0);
        match expiring {
            Expiring::Leaf => leaf.not_after = end,
            Expiring::Intermediate => middle.not_after = end,
        }
        let [key, middle_key] = [(); 2].map(|()| KeyPair::generate().unwrap());
        let middle = CertifiedIssuer::signed_by(middle, middle_key, &self.issuer).unwrap();
        let chain = leaf.signed_by(&key, &middle).unwrap().pem() + &middle.pem();
        fs::write(self.path(&format!("{name}.pem")), chain).unwrap();
        fs::write(self.path(&format!("{name}.key")), key.serialize_pem()).unwrap();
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

    /// The TLS settings for a server's outbound connections to such a listener.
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
        let chain = CertificateDer::pem_file_iter(file("pem")).unwrap();
        let chain = chain.map(Result::unwrap).collect();
        let key = PrivateKeyDer::from_pem_file(file("key")).unwrap();
        builder.with_client_auth_cert(chain, key).unwrap()
    }

    pub(crate) fn connect(&self, address: SocketAddr) -> TlsClient {
        secure(Client::connect(address), self.client(), "localhost")
    }
}

/// Which certificate of a chain expires.
#[derive(Clone, Copy)]
pub(crate) enum Expiring {
    Leaf,
    Intermediate,
}

/// The last second in which a certificate is valid, counted from 1970.
#[derive(Clone, Copy)]
pub(crate) struct Expiry(u64);

impl Expiry {
    /// Runs `prepare` with an expiry that is near, and returns its result once that has passed.
    /// If `prepare` was too slow to finish before the expiry, it runs again with a later one.
    pub(crate) fn after<T>(mut prepare: impl FnMut(Self) -> T) -> T {
        let now = || UNIX_EPOCH.elapsed().unwrap().as_secs();
        for lifetime in [1, 4, 16] {
            let end = now() + lifetime;
            let prepared = prepare(Self(end));
            if now() <= end {
                wait_until("the expiry", || now() > end);
                return prepared;
            }
        }
        panic!("each certificate expired before the test was prepared");
    }
}

/// Wraps a client in TLS. The handshake happens on first use.
pub(crate) fn secure(
    client: Client,
    config: impl Into<Arc<ClientConfig>>,
    name: &'static str,
) -> TlsClient {
    let session = ClientConnection::new(config.into(), name.try_into().unwrap()).unwrap();
    StreamOwned::new(session, client.socket().try_clone().unwrap())
}
