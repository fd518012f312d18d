//! A listener's certificates, and which of them a client gets.

use super::certificate::Certificate;
use super::pem;
use crate::error::Error;
use coreloop_config::Tls;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use std::cell::{Cell, RefCell};
use std::sync::Arc;

thread_local! {
    static REQUESTED_NAME: Cell<Option<Arc<String>>> = const { Cell::new(None) };
    /// Most clients ask for the same name as the one before, and share its copy.
    static LAST_NAME: RefCell<Arc<String>> = RefCell::default();
}

/// Takes the host name (SNI) from the hello that rustls has just processed on this thread.
///
/// rustls's unbuffered server shows that name only to the resolver of certificates, which it asks
/// for every hello, also when a session is resumed.
pub(super) fn take_requested_name() -> Option<Arc<String>> {
    REQUESTED_NAME.take()
}

fn share(name: &str) -> Arc<String> {
    LAST_NAME.with_borrow_mut(|last| {
        if **last != name {
            *last = Arc::new(name.into());
        }
        last.clone()
    })
}

#[derive(Debug)]
pub(super) struct Identities {
    main: Arc<CertifiedKey>,
    /// Each host of each `sni` certificate, in the order of the settings.
    by_host: Vec<(Vec<u8>, Arc<CertifiedKey>)>,
}

impl Identities {
    pub(super) fn read(tls: &Tls) -> Result<Self, Error> {
        let main = pem::identity(&tls.cert, &tls.key)?.into();
        let mut by_host = Vec::new();
        for files in &tls.sni {
            let identity = Arc::new(pem::identity(&files.cert, &files.key)?);
            let hosts = Certificate::parse(&identity.cert[0]).map(|leaf| leaf.hosts());
            let hosts = hosts.into_iter().flatten();
            by_host.extend(hosts.map(|host| (host.to_vec(), identity.clone())));
        }
        Ok(Self { main, by_host })
    }
}

impl ResolvesServerCert for Identities {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        REQUESTED_NAME.set(hello.server_name().map(share));
        let named = hello
            .server_name()
            .and_then(|name| self.by_host.iter().find(|(host, _)| covers(host, name)));
        Some(named.map_or(&self.main, |(_, identity)| identity).clone())
    }
}

/// Whether a certificate for `host` is valid for `name`. A wildcard stands for the first label.
fn covers(host: &[u8], name: &str) -> bool {
    let name = name.strip_suffix('.').unwrap_or(name);
    match (host.strip_prefix(b"*."), name.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest.as_bytes()),
        _ => host.eq_ignore_ascii_case(name.as_bytes()),
    }
}
