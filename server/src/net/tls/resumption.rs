//! Tickets and session ids that end when the client's certificates do.

use super::expiry::{self, Expiry};
use rustls::ServerConfig;
use rustls::server::{ProducesTickets, StoresServerSessions};
use std::sync::Arc;

/// One connection's access to its listener's ticket keys and session cache.
///
/// Each session is saved with the connection's expiry. An expired session is not found, which
/// leads to a full handshake. Any other passes its expiry on to the connection's new tickets.
#[derive(Debug)]
pub(super) struct ExpiringSessions {
    ticketer: Arc<dyn ProducesTickets>,
    cache: Arc<dyn StoresServerSessions>,
    expiry: Expiry,
}

impl ExpiringSessions {
    pub(super) fn new(listener: &ServerConfig, expiry: Expiry) -> Self {
        Self {
            ticketer: listener.ticketer.clone(),
            cache: listener.session_storage.clone(),
            expiry,
        }
    }

    fn append_expiry(&self, session: &[u8]) -> Vec<u8> {
        [session, &self.expiry.last_second().to_be_bytes()].concat()
    }

    /// `None` if the session has expired.
    fn strip_expiry(&self, mut saved: Vec<u8>) -> Option<Vec<u8>> {
        let (session, suffix) = saved.split_last_chunk()?;
        let last_second = u64::from_be_bytes(*suffix);
        if expiry::has_passed(last_second) {
            return None;
        }
        self.expiry.limit_to(last_second);
        saved.truncate(session.len());
        Some(saved)
    }
}

impl ProducesTickets for ExpiringSessions {
    fn enabled(&self) -> bool {
        self.ticketer.enabled()
    }

    fn lifetime(&self) -> u32 {
        self.ticketer.lifetime()
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.ticketer.encrypt(&self.append_expiry(session))
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.strip_expiry(self.ticketer.decrypt(ticket)?)
    }
}

impl StoresServerSessions for ExpiringSessions {
    fn put(&self, id: Vec<u8>, session: Vec<u8>) -> bool {
        self.cache.put(id, self.append_expiry(&session))
    }

    fn get(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.strip_expiry(self.cache.get(id)?)
    }

    fn take(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.strip_expiry(self.cache.take(id)?)
    }

    fn can_cache(&self) -> bool {
        self.cache.can_cache()
    }
}
