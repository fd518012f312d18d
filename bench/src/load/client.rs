//! One connection, and the request under way on it.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use socket2::{Domain, Socket, Type};

use super::Kind;
use crate::sys;

pub struct Client {
    stream: TcpStream,
    kind: Kind,
    state: State,
}

enum State {
    Idle,
    Echoing {
        unsent: &'static [u8],
        expected: &'static [u8],
    },
    Closing,
    Closed,
}

impl Client {
    pub fn connect(port: u16, kind: Kind, registry: &Registry, token: Token) -> Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        sys::bind_without_port(&socket)?;
        socket.bind(&next_source().into())?;
        match socket.connect(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()) {
            Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => {}
            result => result?,
        }
        let mut stream = TcpStream::from_std(socket.into());
        registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self {
            stream,
            kind,
            state: State::Idle,
        })
    }

    pub fn request(&mut self, payload: &'static [u8]) -> Result<()> {
        let unsent = send(&self.stream, payload)?;
        self.state = State::Echoing {
            unsent,
            expected: payload,
        };
        Ok(())
    }

    /// Acts on an event, and says whether that completed the request. The buffer is larger than
    /// any reply, so one read drains the socket, and surplus bytes are noticed.
    pub fn advance(&mut self, buffer: &mut [u8]) -> Result<bool> {
        match &mut self.state {
            State::Echoing { unsent, .. } => *unsent = send(&self.stream, unsent)?,
            // The FIN was read before its own event came.
            State::Closed => return Ok(false),
            State::Idle | State::Closing => {}
        }
        let Some(size) = unless_blocked(self.stream.read(buffer))? else {
            return Ok(false);
        };
        self.receive(&buffer[..size])?;
        Ok(matches!(self.state, State::Idle | State::Closed))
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
        let State::Echoing { expected, .. } = &mut self.state else {
            bail!("the server sent bytes that nobody asked for");
        };
        *expected = expected
            .strip_prefix(bytes)
            .context("the reply differs from the request")?;
        if expected.is_empty() {
            self.state = match self.kind {
                Kind::Echo => State::Idle,
                Kind::Connect => {
                    self.stream.shutdown(Shutdown::Write)?;
                    State::Closing
                }
            };
        }
        Ok(())
    }
}

/// A closed connection holds its port for a minute, and one address has too few ports for that.
fn next_source() -> SocketAddr {
    static HOST: AtomicU8 = AtomicU8::new(0);
    ([127, 1, HOST.fetch_add(1, Relaxed), 1], 0).into()
}

/// Returns what the socket had no room for.
fn send<'a>(mut stream: &TcpStream, mut bytes: &'a [u8]) -> io::Result<&'a [u8]> {
    while !bytes.is_empty()
        && let Some(sent) = unless_blocked(stream.write(bytes))?
    {
        bytes = &bytes[sent..];
    }
    Ok(bytes)
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
