//! Keys for session tickets that can go to the new process of an upgrade. rustls keeps its own secret.
//!
//! A ticket is a random salt, and then the session under AES-256-GCM with the HMAC of that salt as its
//! key. So no key encrypts twice, and the nonce can be constant.

use crate::saved::records::{TicketKey, Tickets};
use crate::sys::Mutex;
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::{digest, hmac, rand};
use coreloop_config::Tls;
use rustls::pki_types::UnixTime;
use rustls::server::ProducesTickets;
use std::sync::MutexGuard;
use std::{fmt, fs, io};

/// The seconds for which a key makes tickets. It accepts them for twice as long.
const PERIOD: u64 = 6 * 3600;
const SALT: usize = 32;

pub(super) struct TicketKeys(Mutex<Tickets>);

impl TicketKeys {
    pub(super) fn new(tls: &Tls) -> io::Result<Self> {
        let mut settings = format!("{tls:?}").into_bytes();
        settings.extend(
            tls.client_ca
                .as_ref()
                .map(fs::read)
                .transpose()?
                .unwrap_or_default(),
        );
        Ok(Self(Mutex::new(Tickets {
            settings: digest::digest(&digest::SHA256, &settings)
                .as_ref()
                .to_vec()
                .into(),
            keys: Vec::new(),
        })))
    }

    pub(super) fn save(&self) -> Tickets {
        self.current().clone()
    }

    /// Takes the keys only if they were made under the same settings and authorities. A client that
    /// these would refuse must not get in by resuming a session.
    pub(super) fn restore(&self, saved: &Tickets) {
        let mut own = self.current();
        if own.settings == saved.settings {
            own.keys = saved.keys.clone();
        }
    }

    /// The keys that have not expired, the newest last.
    fn current(&self) -> MutexGuard<'_, Tickets> {
        let (mut tickets, now) = (self.0.lock(), UnixTime::now().as_secs());
        tickets
            .keys
            .retain(|key| key.made_at.abs_diff(now) < 2 * PERIOD);
        tickets
    }

    fn newest(&self) -> Option<TicketKey> {
        let (mut tickets, now) = (self.current(), UnixTime::now().as_secs());
        if tickets
            .keys
            .last()
            .is_none_or(|key| key.made_at.abs_diff(now) >= PERIOD)
        {
            let secret = random()?.to_vec().into();
            tickets.keys.push(TicketKey {
                secret,
                made_at: now,
            });
        }
        tickets.keys.last().cloned()
    }
}

impl ProducesTickets for TicketKeys {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        2 * PERIOD as u32
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        let (salt, mut sealed) = (random()?, session.to_vec());
        let (cipher, nonce) = cipher(&self.newest()?, &salt)?;
        cipher
            .seal_in_place_append_tag(nonce, Aad::empty(), &mut sealed)
            .ok()?;
        Some([&salt, &sealed[..]].concat())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let ((salt, sealed), keys) = (ticket.split_first_chunk()?, self.current().keys.clone());
        keys.iter().rev().find_map(|key| {
            let (cipher, nonce) = cipher(key, salt)?;
            Some(
                cipher
                    .open_in_place(nonce, Aad::empty(), &mut sealed.to_vec())
                    .ok()?
                    .to_vec(),
            )
        })
    }
}

fn random() -> Option<[u8; SALT]> {
    let mut bytes = [0; SALT];
    rand::fill(&mut bytes).ok().map(|()| bytes)
}

fn cipher(key: &TicketKey, salt: &[u8; SALT]) -> Option<(LessSafeKey, Nonce)> {
    let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key.secret), salt);
    let key = UnboundKey::new(&AES_256_GCM, derived.as_ref()).ok()?;
    Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12])))
}

impl fmt::Debug for TicketKeys {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("TicketKeys").finish_non_exhaustive()
    }
}
