//! Replies from a server that says so before it closes a connection.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};

use super::websocket::Upgrade;
use super::{Closed, Content};

/// The start of a close frame, and of the refusal of a handshake in a shutdown.
const WEBSOCKET_NOTICES: &[&[u8]] = &[b"\x88", b"HTTP/1.1 503"];
const SMTP_NOTICES: &[&[u8]] = &[b"421 localhost Shutting down"];

/// A notice before, between or after the messages gives the error [`Closed`].
#[derive(Clone)]
pub struct Messages {
    /// The response to a WebSocket's handshake, until that has arrived.
    upgrade: Option<Upgrade>,
    due: VecDeque<Content>,
    notices: &'static [&'static [u8]],
    is_within_message: bool,
}

impl Messages {
    pub fn websocket(is_first: bool, frame: Vec<u8>) -> Self {
        Self {
            upgrade: is_first.then(Upgrade::default),
            due: [Content::exactly(frame)].into(),
            notices: WEBSOCKET_NOTICES,
            is_within_message: false,
        }
    }

    pub fn smtp(replies: &[&'static str]) -> Self {
        Self {
            upgrade: None,
            due: replies.iter().copied().map(Content::exactly).collect(),
            notices: SMTP_NOTICES,
            is_within_message: false,
        }
    }

    /// Says whether all have now arrived.
    pub fn receive(&mut self, mut bytes: &[u8]) -> Result<bool> {
        while !bytes.is_empty() {
            let is_notice = self.notices.iter().any(|notice| bytes.starts_with(notice));
            ensure!(
                self.is_within_message || !is_notice,
                Closed { in_reply: false }
            );
            let (len, is_complete) = match &mut self.upgrade {
                // Byte by byte, since a frame may follow the head.
                Some(upgrade) => (1, upgrade.receive(&bytes[..1])?),
                None => {
                    let message = self.due.front_mut().context("the reply is too long")?;
                    let len = message.left().min(bytes.len());
                    (len, message.receive(&bytes[..len])?)
                }
            };
            if is_complete && self.upgrade.take().is_none() {
                self.due.pop_front();
            }
            (bytes, self.is_within_message) = (&bytes[len..], !is_complete);
        }
        Ok(self.due.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_counts_as_a_close_only_between_messages() {
        let mut messages = Messages::websocket(false, b"\x82\x01\x88".into());
        assert!(!messages.receive(b"\x82\x01").unwrap());
        assert!(!messages.clone().receive(b"x").unwrap_err().is::<Closed>());
        assert!(messages.receive(b"\x88").unwrap());
        assert!(
            messages
                .receive(b"\x88\x02\x03\xe9")
                .unwrap_err()
                .is::<Closed>()
        );
    }
}
