//! Until when a peer's certificates are valid.
//!
//! rustls verifies no certificate when it resumes a session, and a resumed session gets new
//! tickets. So a peer could go on resuming for ever, unless the expiry is kept with the session.

use super::certificate::Certificate;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The last second in which a session may be resumed, counted from 1970. Clones share the value,
/// which only ever moves earlier.
#[derive(Clone, Debug)]
pub(super) struct Expiry(Arc<AtomicU64>);

impl Expiry {
    pub(super) fn never() -> Self {
        Self(AtomicU64::new(u64::MAX).into())
    }

    pub(super) fn last_second(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }

    pub(super) fn limit_to(&self, last_second: u64) {
        self.0.fetch_min(last_second, Ordering::AcqRel);
    }

    /// For a chain that has just been verified. A certificate whose date is unreadable rules out
    /// resumption. One that has expired already is an extra in the chain, which the verifier did not use.
    fn limit_to_chain(&self, leaf: &CertificateDer, rest: &[CertificateDer], now: UnixTime) {
        for der in rest.iter().chain([leaf]) {
            match Certificate::parse(der).and_then(|certificate| certificate.not_after()) {
                Some(last_second) if last_second < now.as_secs() => {}
                last_second => self.limit_to(last_second.unwrap_or(0)),
            }
        }
    }
}

/// Whether a certificate or a session with this last second has expired.
pub(super) fn has_passed(last_second: u64) -> bool {
    UnixTime::now().as_secs() > last_second
}

/// Wraps a verifier, and records the expiry of each chain that the verifier accepts.
#[derive(Debug)]
pub(super) struct RecordingVerifier<V: ?Sized> {
    verifier: Arc<V>,
    expiry: Expiry,
}

impl<V: ?Sized> RecordingVerifier<V> {
    pub(super) fn new(verifier: &Arc<V>, expiry: &Expiry) -> Arc<Self> {
        Arc::new(Self {
            verifier: verifier.clone(),
            expiry: expiry.clone(),
        })
    }
}

impl ClientCertVerifier for RecordingVerifier<dyn ClientCertVerifier> {
    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        rest: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let verified = self.verifier.verify_client_cert(leaf, rest, now)?;
        self.expiry.limit_to_chain(leaf, rest, now);
        Ok(verified)
    }

    fn client_auth_mandatory(&self) -> bool {
        self.verifier.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.verifier.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verifier
            .verify_tls12_signature(message, cert, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verifier
            .verify_tls13_signature(message, cert, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.verifier.supported_verify_schemes()
    }
}

impl ServerCertVerifier for RecordingVerifier<dyn ServerCertVerifier> {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        rest: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verified = self
            .verifier
            .verify_server_cert(leaf, rest, name, ocsp, now)?;
        self.expiry.limit_to_chain(leaf, rest, now);
        Ok(verified)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verifier
            .verify_tls12_signature(message, cert, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verifier
            .verify_tls13_signature(message, cert, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.verifier.supported_verify_schemes()
    }
}
