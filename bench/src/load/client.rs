//! One connection, and the exchange under way on it.

use std::{fmt, io};

use anyhow::{Error, Result, bail, ensure};
use bytes::Buf;

use super::link::Link;
use super::{Exchange, Kind};

pub struct Client {
    link: Link,
    kind: Kind,
    state: State,
    is_in_reply: bool,
}

/// The error for a connection that the server has closed or reset.
#[derive(Debug)]
pub struct Closed {
    /// A part of a reply had arrived.
    pub in_reply: bool,
}

enum State {
    Idle,
    /// Holds what is left of the request and of the reply.
    Exchanging(Exchange),
    Closing,
    Closed,
}

impl Client {
    pub fn new(link: Link, kind: Kind) -> Self {
        let state = State::Idle;
        Self {
            link,
            kind,
            state,
            is_in_reply: false,
        }
    }

    pub fn request(&mut self, exchange: Exchange) -> Result<()> {
        self.state = State::Exchanging(exchange);
        self.send().map_err(|error| self.explain(error))
    }

    /// Acts on an event, and says whether that completed the exchange.
    pub fn advance(&mut self, buffer: &mut [u8]) -> Result<bool> {
        self.step(buffer).map_err(|error| self.explain(error))
    }

    fn explain(&self, error: Error) -> Error {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};
        match error.downcast_ref().map(io::Error::kind) {
            Some(BrokenPipe | ConnectionReset) => error.context(self.closed()),
            _ => error,
        }
    }

    fn closed(&self) -> Closed {
        Closed {
            in_reply: self.is_in_reply,
        }
    }

    fn step(&mut self, buffer: &mut [u8]) -> Result<bool> {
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
            ensure!(matches!(self.state, State::Closing), self.closed());
            self.state = State::Closed;
            return Ok(());
        }
        let State::Exchanging(Exchange { reply, .. }) = &mut self.state else {
            bail!("the server sent bytes that nobody asked for");
        };
        self.is_in_reply = !reply.receive(bytes)?;
        if !self.is_in_reply {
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

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.in_reply {
            true => "the server closed in the middle of a reply",
            false => "the server closed first",
        })
    }
}
