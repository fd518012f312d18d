//! One connection, and the exchange under way on it.

use anyhow::{Result, bail, ensure};
use bytes::Buf;

use super::link::Link;
use super::{Exchange, Kind};

pub struct Client {
    link: Link,
    kind: Kind,
    state: State,
}

enum State {
    Idle,
    /// With what is left of the request and of the reply.
    Exchanging(Exchange),
    Closing,
    Closed,
}

impl Client {
    pub fn new(link: Link, kind: Kind) -> Self {
        let state = State::Idle;
        Self { link, kind, state }
    }

    pub fn request(&mut self, exchange: Exchange) -> Result<()> {
        self.state = State::Exchanging(exchange);
        self.send()
    }

    /// Acts on an event, and says whether that completed the exchange.
    pub fn advance(&mut self, buffer: &mut [u8]) -> Result<bool> {
        if matches!(self.state, State::Closed) {
            return Ok(false); // The FIN was read before its own event came.
        }
        self.send()?;
        while let Some(size) = self.link.read(buffer)? {
            self.receive(&buffer[..size])?;
            if matches!(self.state, State::Idle | State::Closed) {
                return Ok(true);
            }
            if size < buffer.len() && self.link.short_read_drains() {
                break;
            }
        }
        Ok(false)
    }

    fn send(&mut self) -> Result<()> {
        if let State::Exchanging(Exchange { request, .. }) = &mut self.state {
            request.advance(self.link.send(request)?);
        }
        Ok(())
    }

    fn receive(&mut self, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            ensure!(
                matches!(self.state, State::Closing),
                "the server closed first"
            );
            self.state = State::Closed;
            return Ok(());
        }
        let State::Exchanging(Exchange { reply, .. }) = &mut self.state else {
            bail!("the server sent bytes that nobody asked for");
        };
        if reply.receive(bytes)? {
            self.state = match self.kind {
                Kind::Echo => State::Idle,
                Kind::Connect => {
                    self.link.shutdown_write()?;
                    State::Closing
                }
            };
        }
        Ok(())
    }
}
