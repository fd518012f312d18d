//! The library that does the cryptography.

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use std::sync::Arc;

/// The provider that the program has installed as rustls's default, or else aws-lc.
pub(super) fn provider() -> Arc<CryptoProvider> {
    let usual = || aws_lc_rs::default_provider().into();
    CryptoProvider::get_default().cloned().unwrap_or_else(usual)
}
