//! Certificates and keys from files. Each error names the file, the cause and the cure.

use super::certificate::Certificate;
use super::provider::provider;
use super::wrong_file::{self, DAMAGED, Wanted};
use crate::error::{Error, Result};
use rustls::RootCertStore;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};
use std::path::Path;
use std::{fmt, fs, io};

const UNSUPPORTED_KEY: &str = "its type or size is not supported, or it is damaged; use RSA with \
    2048 to 8192 bits, ECDSA with P-256, P-384 or P-521, or Ed25519";

/// For `map_err`: makes the error `cannot ACTION: CAUSE` from any kind of cause.
pub(super) fn cannot<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
    action: impl fmt::Display,
) -> impl FnOnce(E) -> Error {
    |cause| Error::cannot(action)(io::Error::other(cause))
}

/// Reads a certificate chain and the private key of its first certificate.
pub(super) fn identity(cert: &Path, key: &Path) -> Result<CertifiedKey, Error> {
    let chain = read(cert, "certificate", certificates)?;
    let signer = read(key, "key", |bytes| {
        let der = PrivateKeyDer::from_pem_slice(bytes)
            .map_err(|error| wrong_file::explain(bytes, Wanted::Key, &error))?;
        let loaded = provider().key_provider.load_private_key(der);
        Ok(loaded.map_err(|_| UNSUPPORTED_KEY)?)
    })?;
    check_match(&chain, &*signer).map_err(cannot(format_args!(
        "use the key {key:?} with the certificate {cert:?}"
    )))?;
    Ok(CertifiedKey::new(chain, signer))
}

/// Reads the authorities that peers' certificates are verified against.
pub(super) fn authorities(path: &Path) -> Result<RootCertStore, Error> {
    read(path, "authorities in", |bytes| {
        let mut roots = RootCertStore::empty();
        for (number, root) in (1..).zip(certificates(bytes)?) {
            roots
                .add(root)
                .map_err(|_| format!("its certificate {number} is {DAMAGED}"))?;
        }
        Ok(roots)
    })
}

fn read<T>(path: &Path, what: &str, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T, Error> {
    let action = format!("read the {what} {path:?}");
    let bytes = fs::read(path).map_err(Error::cannot(&action))?;
    parse(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).map_err(cannot(&action))
}

/// Returns one certificate or more.
fn certificates(bytes: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let error = match CertificateDer::pem_slice_iter(bytes).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => return Ok(chain),
        Ok(_) => pem::Error::NoItemsFound,
        Err(error) => error,
    };
    Err(wrong_file::explain(bytes, Wanted::Certificate, &error).into())
}

/// Checks that `signer` is the key of the chain's first certificate. rustls's own check refuses
/// each certificate that rustls could not verify, such as one of version 1, though clients can.
fn check_match(chain: &[CertificateDer], signer: &dyn SigningKey) -> Result<(), String> {
    let Some(public_key) = signer.public_key() else {
        return Ok(()); // Some providers cannot tell.
    };
    let has_key = |der: &CertificateDer| {
        Certificate::parse(der).is_some_and(|parsed| parsed.public_key() == &*public_key)
    };
    Err(match chain.iter().position(has_key) {
        Some(0) => return Ok(()),
        Some(index) => format!(
            "the key belongs to certificate {} of the file; put that one first, and its issuers after it",
            index + 1
        ),
        None if Certificate::parse(&chain[0]).is_none() => format!("the certificate is {DAMAGED}"),
        None => {
            "they don't belong together; use the key that the certificate was issued for".into()
        }
    })
}
