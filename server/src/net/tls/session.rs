//! One connection's TLS state.

use crate::error::Result;
use rustls::{Connection, HandshakeKind};
use std::io::{self, ErrorKind, IoSlice, Read, Write};

/// More than the largest record, which is the most that a session holds back from one read to
/// the next. With this much room before them, records can be decrypted within their own buffer.
pub(crate) const HEADROOM: usize = 20 << 10;

pub(crate) struct Session {
    inner: Connection,
    peer_has_closed: bool,
}

impl Session {
    pub(super) fn new(mut inner: Connection) -> Self {
        inner.set_buffer_limit(None); // The connection gives it little at a time.
        Self {
            inner,
            peer_has_closed: false,
        }
    }

    #[inline]
    pub(crate) fn is_handshaking(&self) -> bool {
        self.inner.is_handshaking()
    }

    #[inline]
    pub(crate) fn has_records(&self) -> bool {
        self.inner.wants_write()
    }

    /// Whether `close_notify` has arrived.
    #[inline]
    pub(crate) fn peer_has_closed(&self) -> bool {
        self.peer_has_closed
    }

    /// Takes the bytes from `HEADROOM` on, and returns the length of the plaintext that it has put
    /// at the start of `buffer`.
    pub(crate) fn decrypt(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let (mut plain, mut next) = (0, HEADROOM);
        while next < buffer.len() && !self.peer_has_closed {
            match self.inner.read_tls(&mut &buffer[next..])? {
                0 => return Err(io::Error::from(ErrorKind::InvalidData).into()),
                taken => next += taken,
            }
            let state = self.inner.process_new_packets()?;
            let end = plain + state.plaintext_bytes_to_read();
            self.inner
                .reader()
                .read_exact(&mut buffer[..next][plain..end])?;
            (plain, self.peer_has_closed) = (end, state.peer_has_closed());
        }
        Ok(plain)
    }

    #[inline]
    pub(crate) fn encrypt(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.inner.writer().write_vectored(slices)
    }

    /// Offers its records to `send` once, which returns how much it took.
    #[inline]
    pub(crate) fn send_records(
        &mut self,
        send: impl FnMut(&[IoSlice]) -> io::Result<usize>,
    ) -> io::Result<()> {
        self.inner.write_tls(&mut Outlet(send)).map(drop)
    }

    /// Adds `close_notify` to its records, the first time.
    pub(crate) fn close(&mut self) {
        self.inner.send_close_notify();
    }

    pub(crate) fn server_name(&self) -> Option<&str> {
        match &self.inner {
            Connection::Server(server) => server.server_name(),
            Connection::Client(_) => None,
        }
    }

    pub(crate) fn alpn(&self) -> Option<&[u8]> {
        self.inner.alpn_protocol()
    }

    pub(crate) fn peer_certificate(&self) -> Option<&[u8]> {
        Some(self.inner.peer_certificates()?.first()?)
    }

    pub(crate) fn is_resumed(&self) -> bool {
        self.inner.handshake_kind() == Some(HandshakeKind::Resumed)
    }
}

struct Outlet<F>(F);

impl<F: FnMut(&[IoSlice]) -> io::Result<usize>> Write for Outlet<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.0(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
