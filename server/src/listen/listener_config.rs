//! What workers know of each `[[listen]]` table.

use crate::error::Error;
use crate::net::listener_id::ListenerId;
use crate::net::tls::Setup;
use coreloop_config::Listen;
use std::sync::Arc;

pub(crate) struct ListenerConfig {
    pub(crate) id: ListenerId,
    pub(crate) tls: Option<Setup>,
    pub(crate) proxy_protocol: bool,
}

impl ListenerConfig {
    /// In the order of the settings. This reads their certificates and keys.
    pub(crate) fn all(listen: &[Listen]) -> Result<Arc<[Self]>, Error> {
        let one = |index: usize| {
            let tls = listen[index].tls.as_ref().map(Setup::server).transpose()?;
            Ok(Self {
                id: ListenerId::of(listen, index),
                tls,
                proxy_protocol: listen[index].proxy_protocol,
            })
        };
        (0..listen.len()).map(one).collect()
    }
}
