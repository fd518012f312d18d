//! Addresses, sockets and TLS. Nothing here knows about connections or workers.

pub(crate) mod activated;
pub(crate) mod address;
pub(crate) mod endpoint;
pub(crate) mod listener_id;
pub(crate) mod proxy_header;
mod readiness;
#[cfg(feature = "upgrade")]
pub(crate) mod relay;
pub(crate) mod socket;
pub(crate) mod sockets;
#[cfg_attr(not(feature = "tls"), path = "tls/absent.rs")]
pub(crate) mod tls;
pub(crate) mod tls_info;
pub(crate) mod udp;
