//! TLS with rustls: settings into configurations, and bytes into records. No socket is touched here.

mod certificate;
mod client;
mod expiry;
mod identities;
mod pem;
mod provider;
mod resumption;
mod server;
mod session;
mod setup;
#[cfg(feature = "upgrade")]
mod tickets;
mod unbuffered;
mod wrong_file;

pub use client::ClientTls;
pub(crate) use session::{HEADROOM, TlsSession};
pub(crate) use setup::Setup;
