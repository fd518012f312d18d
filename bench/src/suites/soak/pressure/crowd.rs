//! Many clients that all do the same, driven by one thread.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use socket2::Socket;

use crate::load::{KIB, Link};
use crate::suites::soak::deployment::Endpoint;
use crate::suites::soak::faulty::{finish_handshake, until};

/// The most that a client sends in one step.
const PIECE: usize = 64 * KIB;
/// A slow client reads, and a client that resets does so, this often.
const PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct Crowd {
    clients: usize,
    /// Sent before the load begins. Each client waits for the start of the reply.
    greeting: Bytes,
    request: Bytes,
    afterwards: Afterwards,
    reading: Reading,
}

/// What a client does once it has sent its request.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Afterwards {
    #[default]
    Stay,
    Repeat,
    Close,
    /// Resets, connects again and repeats the request.
    Reset,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Reading {
    #[default]
    Never,
    Slowly,
    /// The client keeps up. It must not be cut off, and must get at least this many bytes.
    Fast(usize),
}

pub struct Member<'a> {
    crowd: &'a Crowd,
    endpoint: &'a Endpoint,
    /// `None` once either side has closed the connection.
    link: Option<Link>,
    unsent: Bytes,
    received: usize,
    next_period: Instant,
}

impl Crowd {
    /// Clients that stay connected, and neither send nor read.
    pub fn of(clients: usize) -> Self {
        Self {
            clients,
            ..Self::default()
        }
    }

    pub fn greeting(self, greeting: impl Into<Bytes>) -> Self {
        Self {
            greeting: greeting.into(),
            ..self
        }
    }

    pub fn sending(self, request: impl Into<Bytes>, afterwards: Afterwards) -> Self {
        Self {
            request: request.into(),
            afterwards,
            ..self
        }
    }

    pub fn reading(self, reading: Reading) -> Self {
        Self { reading, ..self }
    }

    pub fn connect<'a>(&'a self, endpoint: &'a Endpoint) -> Result<Vec<Member<'a>>> {
        let mut links = (0..self.clients)
            .map(|_| connect(endpoint))
            .collect::<Result<Vec<_>>>()?;
        if !self.greeting.is_empty() {
            for link in &mut links {
                let mut unsent = self.greeting.clone();
                until("a greeting is not read", || {
                    unsent.advance(link.send(&unsent)?);
                    Ok(unsent.is_empty())
                })?;
            }
            for link in &mut links {
                until("a greeting has no reply", || {
                    Ok(link.read(&mut [0; KIB])? > Some(0))
                })?;
            }
        }
        let member = |link| Member {
            crowd: self,
            endpoint,
            link: Some(link),
            unsent: self.request.clone(),
            received: 0,
            next_period: Instant::now() + PERIOD,
        };
        Ok(links.into_iter().map(member).collect())
    }
}

impl Member<'_> {
    /// Sends and reads a little. Fails if the server has cut off a client that keeps up.
    pub fn step(&mut self, buffer: &mut [u8]) -> Result<()> {
        let outcome = self.exchange(buffer);
        if outcome.is_err() {
            self.link = None;
        }
        match self.crowd.reading {
            Reading::Fast(_) => outcome.context("a client that keeps up was cut off"),
            _ => Ok(()),
        }
    }

    pub fn is_served(&self) -> bool {
        !matches!(self.crowd.reading, Reading::Fast(due) if self.received < due)
    }

    fn exchange(&mut self, buffer: &mut [u8]) -> Result<()> {
        let Some(link) = &mut self.link else {
            return Ok(());
        };
        let is_due = Instant::now() >= self.next_period;
        if is_due {
            self.next_period = Instant::now() + PERIOD;
        }
        let piece = &self.unsent[..self.unsent.len().min(PIECE)];
        self.unsent.advance(link.send_if_flushed(piece)?);

        let (reads, size) = match self.crowd.reading {
            Reading::Never => (0, 0),
            Reading::Slowly => (usize::from(is_due), 16 * KIB),
            Reading::Fast(_) => (16, buffer.len()),
        };
        for _ in 0..reads {
            let Some(size) = link.read(&mut buffer[..size])? else {
                break;
            };
            ensure!(size > 0, "the server closed first");
            self.received += size;
        }

        match self.crowd.afterwards {
            _ if !self.unsent.is_empty() => {}
            Afterwards::Repeat => self.unsent = self.crowd.request.clone(),
            Afterwards::Close => self.link = None,
            Afterwards::Reset if is_due => {
                std::mem::replace(link, connect(self.endpoint)?).reset()?;
                self.unsent = self.crowd.request.clone();
            }
            Afterwards::Stay | Afterwards::Reset => {}
        }
        Ok(())
    }
}

fn connect(endpoint: &Endpoint) -> Result<Link> {
    finish_handshake(Link::connect_with(
        &endpoint.address,
        &endpoint.transport,
        keep_buffers_small,
    )?)
}

/// With loopback's large segments, the kernel would hold megabytes per client in the server's place.
fn keep_buffers_small(socket: &Socket) -> io::Result<()> {
    socket.set_tcp_mss(1460)?;
    socket.set_send_buffer_size(PIECE)?;
    socket.set_recv_buffer_size(PIECE)
}
