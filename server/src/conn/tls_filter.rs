//! TLS on a connection: records between its socket and its TLS session.

use super::transmit::Transmit;
use super::transport::Transport;
use crate::net::tls::{HEADROOM, TlsSession};
use std::io::{self, IoSlice};

/// The most that is encrypted before it is sent.
const PLAINTEXT_AT_ONCE: usize = 64 << 10;

pub(super) struct TlsFilter {
    session: TlsSession,
    /// This many bytes were written before STARTTLS, and are still to be sent as they are.
    in_clear: usize,
    /// An upgrade has handed the plaintext to a new process, which judges an end without `close_notify`.
    is_for_relay: bool,
}

impl TlsFilter {
    pub(super) fn new(session: TlsSession, in_clear: usize) -> Self {
        Self {
            session,
            in_clear,
            is_for_relay: false,
        }
    }

    #[inline]
    pub(super) fn session(&self) -> &TlsSession {
        &self.session
    }

    /// Whether the input, which has ended, may have been cut short.
    pub(super) fn is_truncated(&self) -> bool {
        !(self.session.peer_has_closed() || self.is_for_relay)
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn owes_clear_text(&self) -> bool {
        self.in_clear > 0
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn use_for_relay(&mut self) {
        self.is_for_relay = true;
    }

    pub(super) fn take_error(&mut self) -> Option<Box<dyn std::error::Error + Send + Sync>> {
        self.session.take_error()
    }

    /// Whether there are records that the kernel has not taken.
    #[inline]
    pub(super) fn has_records(&self) -> bool {
        self.in_clear == 0 && self.session.has_records()
    }

    #[inline]
    pub(super) fn is_ready_for_output(&self) -> bool {
        self.in_clear > 0 || !self.session.is_handshaking()
    }

    /// How many bytes [`send`](Self::send) may be given.
    #[inline]
    pub(super) fn room(&self) -> usize {
        match self.in_clear {
            0 if self.session.is_handshaking() || self.session.has_records() => 0,
            0 => PLAINTEXT_AT_ONCE,
            in_clear => in_clear,
        }
    }

    #[inline]
    pub(super) fn send(
        &mut self,
        slices: &[IoSlice],
        transport: &mut Transport,
    ) -> io::Result<usize> {
        if self.in_clear == 0 {
            return (self.session).encrypt(slices, |records| send_if_writable(records, transport));
        }
        let sent = transport.send(slices, false)?;
        self.in_clear -= sent;
        self.flush(transport)?;
        Ok(sent)
    }

    #[inline]
    pub(super) fn flush(&mut self, transport: &mut Transport) -> io::Result<()> {
        if self.has_records() {
            self.session
                .send_records(|records| send_if_writable(records, transport))?;
        }
        Ok(())
    }

    /// Sends `close_notify`, once. True when the kernel has taken it.
    pub(super) fn close(&mut self, transport: &mut Transport) -> io::Result<bool> {
        self.session.close();
        self.flush(transport)?;
        Ok(!self.has_records())
    }

    /// Reads at most `most` bytes and decrypts all that it can. So no plaintext is ever left inside
    /// the session, where no socket event would announce it.
    #[inline]
    pub(super) fn receive(
        &mut self,
        buffer: &mut [u8],
        most: usize,
        transport: &mut Transport,
    ) -> io::Result<Received> {
        if let Some(error) = self.session.take_error() {
            return Ok(Received::TlsError(error));
        } else if self.session.peer_has_closed() {
            return Ok(Received::End);
        }
        let end = buffer.len().min(HEADROOM + most);
        let raw = match transport.receive(&mut buffer[HEADROOM..end])? {
            Some(raw @ 1..) => raw,
            nothing => return Ok(Received::unfiltered(nothing)),
        };
        let plain = self.session.decrypt(&mut buffer[..HEADROOM + raw]);
        if self.session.peer_has_closed() || self.session.has_error() {
            transport.assume_ready(); // The next call reports the end or the error.
        }
        Ok(plain.map_or_else(Received::TlsError, |plain| Received::Bytes { raw, plain }))
    }
}

#[inline]
fn send_if_writable(records: &[u8], transport: &mut Transport) -> io::Result<usize> {
    match transport.is_writable() {
        true => transport.send(&[IoSlice::new(records)], false),
        false => Ok(0),
    }
}

/// The result of one read.
pub(super) enum Received {
    Nothing,
    /// `raw` bytes came from the socket, and gave `plain` bytes at the start of the buffer.
    Bytes {
        raw: usize,
        plain: usize,
    },
    End,
    TlsError(Box<dyn std::error::Error + Send + Sync>),
}

impl Received {
    /// From the result of [`Transport::receive`].
    #[inline(always)]
    pub(super) fn unfiltered(received: Option<usize>) -> Self {
        match received {
            None => Self::Nothing,
            Some(0) => Self::End,
            Some(raw) => Self::Bytes { raw, plain: raw },
        }
    }
}
