//! What a server takes from outside, and what a test replaces.

use crate::net::address::PackedAddress;
use crate::net::endpoint::Endpoint;
use crate::net::socket::Channel;
use coreloop_loop::Clock;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;

/// Connects at once, or refuses.
pub(crate) type Network =
    Arc<dyn Fn(&Endpoint) -> io::Result<(Channel, PackedAddress)> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Environment {
    pub(crate) clock: Clock,
    pub(crate) seed: u64,
    /// With one, the server binds no socket and starts no thread.
    pub(crate) network: Option<Network>,
}

impl Environment {
    pub(crate) fn real() -> Self {
        Self {
            clock: Clock::system(),
            seed: RandomState::new().hash_one(()),
            network: None,
        }
    }

    pub(crate) fn is_real(&self) -> bool {
        self.network.is_none()
    }
}
