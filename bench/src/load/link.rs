//! A client's non-blocking socket, on any transport.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use rustls::{ClientConfig, ClientConnection};
use socket2::{SockAddr, Socket, Type};

use crate::sys;

#[derive(Clone)]
pub enum Transport {
    Tcp,
    /// To a server called `localhost`.
    Tls(Arc<ClientConfig>),
    Unix,
    /// The kernel cuts each request into datagrams of this size, which so arrive as one burst.
    Udp(usize),
}

pub struct Link {
    socket: Socket,
    layer: Layer,
}

enum Layer {
    Stream,
    Tls(Box<ClientConnection>),
    Datagrams(usize),
}

pub fn loopback(port: u16) -> SockAddr {
    SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()
}

impl Link {
    pub fn connect(address: &SockAddr, transport: &Transport) -> Result<Self> {
        Self::connect_with(address, transport, |_| Ok(()))
    }

    /// `configure` sets the options of a TCP socket before it connects.
    pub fn connect_with(
        address: &SockAddr,
        transport: &Transport,
        configure: fn(&Socket) -> io::Result<()>,
    ) -> Result<Self> {
        let open = |kind: Type| Socket::new(address.domain(), kind.nonblocking(), None);
        let tcp = || -> io::Result<Socket> {
            let socket = open(Type::STREAM)?;
            socket.set_tcp_nodelay(true)?;
            configure(&socket)?;
            sys::bind_without_port(&socket)?;
            socket.bind(&next_source().into())?;
            Ok(socket)
        };
        let (socket, layer) = match transport {
            Transport::Tcp => (tcp()?, Layer::Stream),
            Transport::Tls(config) => {
                let mut tls = ClientConnection::new(config.clone(), "localhost".try_into()?)?;
                tls.set_buffer_limit(None);
                (tcp()?, Layer::Tls(tls.into()))
            }
            Transport::Unix => (open(Type::STREAM)?, Layer::Stream),
            &Transport::Udp(size) => {
                let socket = open(Type::DGRAM)?;
                sys::segment_datagrams(&socket, size.try_into()?)?;
                (socket, Layer::Datagrams(size))
            }
        };
        match socket.connect(address) {
            Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => {}
            result => result?,
        }
        Ok(Self { socket, layer })
    }

    pub fn register(&self, registry: &Registry, token: Token) -> io::Result<()> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.register(&mut SourceFd(&self.socket.as_raw_fd()), token, interest)
    }

    /// Returns how many bytes the socket took.
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Layer::Tls(tls) = &mut self.layer else {
            return send(&self.socket, bytes);
        };
        tls.writer().write_all(bytes)?;
        flush(tls, &self.socket)?;
        Ok(bytes.len())
    }

    /// Like `send`, but takes nothing while TLS records still wait for the socket.
    pub fn send_if_flushed(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Layer::Tls(tls) = &mut self.layer {
            flush(tls, &self.socket)?;
            if tls.wants_write() {
                return Ok(0);
            }
        }
        self.send(bytes)
    }

    /// Gives `None` if nothing is there, and 0 at the end of the input.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<Option<usize>> {
        let Layer::Tls(tls) = &mut self.layer else {
            let read = unless_blocked(self.socket.read(buffer))?;
            if let (Some(read), &Layer::Datagrams(size)) = (read, &self.layer) {
                ensure!(read == size, "a datagram has {read} bytes, not {size}");
            }
            return Ok(read);
        };
        loop {
            if let Some(size) = unless_blocked(tls.reader().read(buffer))? {
                return Ok(Some(size));
            }
            if unless_blocked(tls.read_tls(&mut self.socket))?.is_none() {
                return Ok(None);
            }
            tls.process_new_packets()?;
            flush(tls, &self.socket)?;
        }
    }

    /// Whether a read that does not fill the buffer has taken all that was there.
    pub fn short_read_drains(&self) -> bool {
        matches!(self.layer, Layer::Stream)
    }

    pub fn is_handshaking(&self) -> bool {
        matches!(&self.layer, Layer::Tls(tls) if tls.is_handshaking())
    }

    pub fn reset(self) -> io::Result<()> {
        self.socket.set_linger(Some(Duration::ZERO))
    }

    pub fn shutdown_write(&mut self) -> io::Result<()> {
        match &mut self.layer {
            // No FIN: the server may have answered this and gone before it could be sent.
            Layer::Tls(tls) => {
                tls.send_close_notify();
                flush(tls, &self.socket)
            }
            _ => self.socket.shutdown(Shutdown::Write),
        }
    }
}

/// A closed connection holds its port for a minute, and one address has too few ports for that.
fn next_source() -> SocketAddr {
    static HOST: AtomicU8 = AtomicU8::new(0);
    ([127, 1, HOST.fetch_add(1, Relaxed), 1], 0).into()
}

fn flush(tls: &mut ClientConnection, mut socket: &Socket) -> io::Result<()> {
    while tls.wants_write() && unless_blocked(tls.write_tls(&mut socket))?.is_some() {}
    Ok(())
}

pub(super) fn poll_for(wait: Duration, poll: &mut Poll, events: &mut Events) -> io::Result<()> {
    match poll.poll(events, Some(wait)) {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
        result => result,
    }
}

/// Returns how much the socket had room for.
pub(super) fn send(mut socket: impl Write, bytes: &[u8]) -> io::Result<usize> {
    let mut sent = 0;
    while sent < bytes.len()
        && let Some(size) = unless_blocked(socket.write(&bytes[sent..]))?
    {
        sent += size;
    }
    Ok(sent)
}

pub(super) fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
