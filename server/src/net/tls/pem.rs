//! Certificates and keys from files, with errors that name the file.

use super::provider::provider;
use crate::error::{Error, Result};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{InconsistentKeys, RootCertStore};
use std::path::Path;
use std::{fmt, fs, io};

/// For `map_err`.
pub(super) fn cannot<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
    action: impl fmt::Display,
) -> impl FnOnce(E) -> Error {
    |cause| Error::cannot(action)(io::Error::other(cause))
}

fn read<T>(path: &Path, what: &str, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T, Error> {
    let action = format!("read the {what} {path:?}");
    let bytes = fs::read(path).map_err(Error::cannot(&action))?;
    parse(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).map_err(cannot(&action))
}

fn certificates(bytes: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(bytes).collect::<Result<Vec<_>, _>>()? {
        none if none.is_empty() => Err("it has no certificate in PEM format".into()),
        chain => Ok(chain),
    }
}

pub(super) fn identity(cert: &Path, key: &Path) -> Result<CertifiedKey, Error> {
    let chain = read(cert, "certificate", certificates)?;
    let secret = read(key, "key", |bytes| {
        match PrivateKeyDer::from_pem_slice(bytes) {
            Err(pem::Error::NoItemsFound) => {
                Err("it has no unencrypted private key in PEM format".into())
            }
            other => Ok(other?),
        }
    })?;
    let identity =
        CertifiedKey::from_der(chain, secret, &provider()).map_err(|error| match error {
            rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
                "they don't belong together".into()
            }
            other => other.to_string(),
        });
    identity.map_err(cannot(format_args!(
        "use the key {key:?} with the certificate {cert:?}"
    )))
}

pub(super) fn authorities(path: &Path) -> Result<RootCertStore, Error> {
    read(path, "authorities in", |bytes| {
        let mut roots = RootCertStore::empty();
        certificates(bytes)?
            .into_iter()
            .try_for_each(|root| roots.add(root))?;
        Ok(roots)
    })
}
