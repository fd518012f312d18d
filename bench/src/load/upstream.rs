//! The echo server behind a proxy. The generator drives it between its own steps: as a process it
//! would have to share a core with the proxy, or with a generator that never sleeps.

use std::collections::HashMap;
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

use super::link::{poll_for, send, unless_blocked};

const LISTENER: Token = Token(usize::MAX);

pub struct Upstream {
    listener: TcpListener,
    connections: HashMap<Token, Connection>,
    poll: Poll,
    events: Events,
}

struct Connection {
    stream: TcpStream,
    unsent: Vec<u8>,
}

impl Upstream {
    pub fn listen() -> io::Result<Self> {
        let mut listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let poll = Poll::new()?;
        (poll.registry()).register(&mut listener, LISTENER, Interest::READABLE)?;
        Ok(Self {
            listener,
            connections: HashMap::new(),
            poll,
            events: Events::with_capacity(1024),
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Does all that can be done without waiting.
    pub(super) fn step(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        poll_for(Duration::ZERO, &mut self.poll, &mut self.events)?;
        for token in self.events.iter().map(|event| event.token()) {
            if let Some(connection) = self.connections.get_mut(&token) {
                // A health check may end with a reset. If a real connection fails, its client
                // notices.
                if !connection.echo(buffer).unwrap_or(false) {
                    self.connections.remove(&token);
                }
            }
        }
        if self.events.iter().any(|event| event.token() == LISTENER) {
            self.accept()?;
        }
        Ok(())
    }

    fn accept(&mut self) -> io::Result<()> {
        while let Some((mut stream, _)) = unless_blocked(self.listener.accept())? {
            stream.set_nodelay(true)?;
            let token = Token(stream.as_raw_fd() as usize);
            let interest = Interest::READABLE | Interest::WRITABLE;
            self.poll
                .registry()
                .register(&mut stream, token, interest)?;
            let unsent = Vec::new();
            self.connections
                .insert(token, Connection { stream, unsent });
        }
        Ok(())
    }
}

impl Connection {
    /// Says whether the connection is still open.
    fn echo(&mut self, buffer: &mut [u8]) -> io::Result<bool> {
        self.unsent.drain(..send(&self.stream, &self.unsent)?);
        while self.unsent.is_empty()
            && let Some(size) = unless_blocked(self.stream.read(buffer))?
        {
            let sent = send(&self.stream, &buffer[..size])?;
            self.unsent.extend_from_slice(&buffer[sent..size]);
            if size < buffer.len() {
                return Ok(size > 0);
            }
        }
        Ok(true)
    }
}
