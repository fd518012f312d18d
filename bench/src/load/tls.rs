//! A server's certificate, and the clients that trust it.

use std::fs;
use std::path::Path;

use anyhow::Result;
use rustls::client::Resumption;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{ClientConfig, RootCertStore};

use super::Transport;

pub const CERT: &str = "cert.pem";
pub const KEY: &str = "key.pem";

/// Saves a new P-256 certificate and its key in the folder. The clients resume no session.
pub fn make_certificate(folder: &Path) -> Result<Transport> {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()])?;
    fs::write(folder.join(CERT), identity.cert.pem())?;
    fs::write(folder.join(KEY), identity.signing_key.serialize_pem())?;

    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone())?;
    let mut config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(Transport::Tls(config.into()))
}
