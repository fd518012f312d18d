//! What a WebSocket client sends, and what it must get in return.

use anyhow::{Result, ensure};

const KEY: &str = "AAECAwQFBgcICQoLDA0ODw==";
const ACCEPT: &str = "Bz3qJYTGdOe8gUSpLosEdiLKDrk=";

/// The part of the response to [`request`] that has arrived.
#[derive(Clone, Default)]
pub struct Upgrade(Vec<u8>);

impl Upgrade {
    /// Says whether the response is now complete.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<bool> {
        self.0.extend_from_slice(bytes);
        let head = String::from_utf8_lossy(&self.0);
        let is_complete = head.ends_with("\r\n\r\n");
        ensure!(
            !is_complete || head.starts_with("HTTP/1.1 101") && head.contains(ACCEPT),
            "expected a 101 that accepts the key, not {head:?}"
        );
        Ok(is_complete)
    }
}

pub fn request(path: &str) -> String {
    format!(
        "GET {path} HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {KEY}\r\n\r\n"
    )
}

/// A message as a client sends it and as a server does.
pub fn frames(payload: &[u8], is_text: bool) -> [Vec<u8>; 2] {
    let first = if is_text { 0x81 } else { 0x82 };
    let mut header = match (payload.len(), (payload.len() as u16).to_be_bytes()) {
        (..126, [_, len]) => vec![first, len],
        (..65_536, [high, low]) => vec![first, 126, high, low],
        (len, _) => [&[first, 127][..], &(len as u64).to_be_bytes()].concat(),
    };
    let from_server = [&header, payload].concat();
    let key = fastrand::u32(..).to_ne_bytes();
    header[1] |= 0x80;
    header.extend(key);
    header.extend(payload.iter().zip(key.iter().cycle()).map(|(a, b)| a ^ b));
    [header, from_server]
}
