//! TLS on a connection: records between its socket and its session.

use super::close_reason::CloseReason;
use super::connection::{Common, Connection, Side};
use super::output::Output;
use super::stream::Stream;
use super::transport::Transport;
use super::wire::Wire;
use crate::error::Result;
use crate::net::tls::{HEADROOM, Session};
use crate::net::tls_info::TlsInfo;
use coreloop_loop::Time;
use std::io::{self, IoSlice};

/// The most that is encrypted before it is sent.
const PLAINTEXT_AT_ONCE: usize = 64 << 10;

pub(super) struct Secure {
    pub(super) session: Session,
    /// Output from before STARTTLS, which leaves as it is.
    in_clear: usize,
}

impl Secure {
    #[inline]
    pub(super) fn holds_output(&self) -> bool {
        self.in_clear == 0 && self.session.has_records()
    }

    #[inline]
    pub(super) fn is_ready_for_output(&self) -> bool {
        self.in_clear > 0 || !self.session.is_handshaking()
    }

    /// How much [`send`](Self::send) may be given.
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
        let taken = match self.in_clear {
            0 => self.session.encrypt(slices)?,
            _ => transport
                .send(slices, false)
                .inspect(|sent| self.in_clear -= sent)?,
        };
        self.flush(transport)?;
        Ok(taken)
    }

    #[inline]
    pub(super) fn flush(&mut self, transport: &mut Transport) -> io::Result<()> {
        while self.holds_output() && transport.is_writable() {
            self.session
                .send_records(|records| transport.send(records, false))?;
        }
        Ok(())
    }

    /// Reads at most `most` bytes and decrypts all that it can, so that no plaintext is ever left
    /// waiting inside the session. Returns the bytes read, and what `Transport::receive` would.
    #[inline]
    pub(super) fn receive(
        &mut self,
        buffer: &mut [u8],
        most: usize,
        transport: &mut Transport,
    ) -> io::Result<(usize, Result<Option<usize>>)> {
        if let Some(error) = self.session.take_error() {
            return Ok((0, Err(error)));
        }
        if self.session.peer_has_closed() {
            return Ok((0, Ok(Some(0))));
        }
        let end = buffer.len().min(HEADROOM + most);
        let arrived = match transport.receive(&mut buffer[HEADROOM..end])? {
            Some(arrived @ 1..) => arrived,
            nothing => return Ok((0, Ok(nothing))),
        };
        let plain = self.session.decrypt(&mut buffer[..HEADROOM + arrived]);
        if self.session.peer_has_closed() || self.session.has_error() {
            transport.assume_ready(); // The next read reports it.
        }
        Ok((arrived, plain.map(|n| (n > 0).then_some(n))))
    }
}

impl Connection {
    /// All that is written from now on waits for the handshake, and is encrypted.
    pub(super) fn secure(&mut self, session: Session, in_clear: usize, common: &Common, now: Time) {
        self.extras().secure = Some(Box::new(Secure { session, in_clear }));
        self.await_handshake(now + common.rules.handshake);
    }

    fn session(&self) -> Option<&Session> {
        Some(&self.extras.as_ref()?.secure.as_ref()?.session)
    }

    pub(super) fn is_handshaking(&self) -> bool {
        self.session().is_some_and(Session::is_handshaking)
    }

    /// Whether input has ended without `close_notify`, so that anybody may have cut it short.
    pub(crate) fn is_cut_short(&self) -> bool {
        self.session()
            .is_some_and(|session| !session.peer_has_closed())
    }

    /// The reason to close after a send has failed with `error`.
    #[cold]
    pub(super) fn send_failure(&mut self, error: io::Error) -> CloseReason {
        let secure = self
            .extras
            .as_mut()
            .and_then(|extras| extras.secure.as_mut());
        let cause = secure.and_then(|secure| secure.session.take_error());
        cause.map_or(CloseReason::Io(error), CloseReason::Tls)
    }

    /// Sends `close_notify`, once. True when it has left.
    pub(super) fn end_tls(&mut self) -> bool {
        let Some(secure) = self
            .extras
            .as_mut()
            .and_then(|extras| extras.secure.as_mut())
        else {
            return true;
        };
        secure.session.close();
        secure.flush(&mut self.transport).is_err() || !secure.holds_output()
    }

    /// Sends the alert that says why, drops all output, and closes.
    #[cold]
    pub(super) fn fail_tls(&mut self, reason: CloseReason, common: &mut Common) {
        if let Some(mut secure) = self.extras().secure.take() {
            let _ = secure.flush(&mut self.transport);
        }
        self.end_opening();
        let buffers = self.buffers(common);
        (buffers.output, buffers.stall) = (Output::default(), None);
        self.fail(reason, common);
    }
}

/// # TLS
impl Stream<'_> {
    /// What the handshake agreed on, if the connection has finished one.
    pub fn tls(&self) -> Option<TlsInfo<'_>> {
        self.table[self.index]
            .session()
            .filter(|session| !session.is_handshaking())
            .map(TlsInfo)
    }

    /// Switches to TLS, as a protocol's STARTTLS command asks. What has been written leaves in the
    /// clear, what follows is encrypted, and [`on_ready`](crate::Service::on_ready) runs after the
    /// handshake. Input that was sent behind the command closes the connection.
    ///
    /// It fails unless the listener has `tls.starttls = true` or the
    /// [`Endpoint`](crate::Endpoint) was made for it, and while a reply is deferred.
    pub fn start_tls(&mut self) -> Result {
        let (conn, common) = self.table.edit(self.index);
        if !conn.takes_output()
            || conn.input != Side::Open
            || conn.is_opening()
            || conn.pending() > 0
        {
            return Err(
                "cannot start TLS while a connection opens, closes or waits for a reply".into(),
            );
        }
        let setup = match conn
            .extras
            .as_ref()
            .and_then(|extras| extras.endpoint.as_ref())
        {
            Some(endpoint) => endpoint.setup(),
            None => common.entrances[usize::from(conn.entrance)].tls.as_ref(),
        };
        let session = match setup {
            _ if conn.session().is_some() => Err("the connection already has TLS".into()),
            Some(setup) => setup.session(),
            None => Err("the connection's listener or endpoint has no TLS settings".into()),
        };
        conn.secure(session?, conn.backlog(), common, self.now);
        Ok(())
    }
}
