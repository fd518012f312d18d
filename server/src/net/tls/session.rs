//! One connection's TLS state.

use super::record_counter::RecordCounter;
use crate::error::Result;
use crate::observe::panics;
use rustls::{CertificateError, Connection, HandshakeKind, OtherError};
use std::error::Error;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::sync::Arc;

/// More than the largest record, which is the most that a session holds back from one read to
/// the next. With this much room before them, records can be decrypted within their own buffer.
pub(crate) const HEADROOM: usize = 20 << 10;

const OUT_OF_RECORDS: &str = "the connection has sent the 2^24 records that TLS 1.2 allows with \
    AES-GCM; use TLS 1.3, which changes its keys";

pub(crate) struct TlsSession {
    inner: Connection,
    peer_has_closed: bool,
    error: Option<Box<dyn Error + Send + Sync>>,
    input: RecordCounter,
    /// All bytes that have come from the peer.
    received: u64,
    /// The plaintext in the records that were last made.
    encrypted: usize,
}

impl TlsSession {
    pub(super) fn new(mut inner: Connection) -> Self {
        inner.set_buffer_limit(None); // The connection limits how much it encrypts at once.
        Self {
            inner,
            peer_has_closed: false,
            error: None,
            input: RecordCounter::default(),
            received: 0,
            encrypted: 0,
        }
    }

    #[inline]
    pub(crate) fn is_handshaking(&self) -> bool {
        self.inner.is_handshaking()
    }

    /// Whether records wait to be sent.
    #[inline]
    pub(crate) fn has_records(&self) -> bool {
        self.inner.wants_write()
    }

    /// The bytes of unfinished input and of unsent records that rustls holds. During a handshake
    /// that may be all that has come, since one message can span many records.
    #[inline]
    pub(crate) fn buffered(&self) -> usize {
        let output = if self.has_records() {
            self.encrypted
        } else {
            0
        };
        match self.is_handshaking() {
            true => output + self.received as usize,
            false => output + self.input.partial(),
        }
    }

    pub(crate) fn received(&self) -> u64 {
        self.received
    }

    /// Whether `close_notify` has arrived.
    #[inline]
    pub(crate) fn peer_has_closed(&self) -> bool {
        self.peer_has_closed
    }

    /// Decrypts the bytes of `buffer` from `HEADROOM` on. The plaintext is put at the start of
    /// `buffer`, and its length is returned.
    ///
    /// If good records are followed by a bad one or by a fatal alert, their plaintext is returned,
    /// and the error is kept for [`take_error`](Self::take_error).
    pub(crate) fn decrypt(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.input.feed(&buffer[HEADROOM..]);
        self.received += (buffer.len() - HEADROOM) as u64;
        let (mut plain, mut next) = (0, HEADROOM);
        while next < buffer.len() && !self.peer_has_closed && self.error.is_none() {
            let mut records = &buffer[next..];
            self.error = self.process(&mut records).err();
            next = buffer.len() - records.len();
            // The reader fails only to say that it has no plaintext.
            let read = self.inner.reader().read(&mut buffer[plain..next]);
            plain += read.unwrap_or(0);
        }
        match self.error.take_if(|_| plain == 0) {
            Some(error) => Err(error),
            None => Ok(plain),
        }
    }

    /// Gives rustls some bytes from the front of `records`, and lets it process them.
    #[inline]
    fn process(&mut self, records: &mut &[u8]) -> Result {
        if self.inner.read_tls(records)? == 0 {
            return Err(io::Error::from(ErrorKind::InvalidData).into());
        }
        // A peer's bytes must never stop the server. With debug assertions, rustls panics on a
        // bad record that arrives after our `close_notify`, as it would have to send a second alert.
        let state = panics::catch(|| self.inner.process_new_packets())
            .map_err(|panic| format!("rustls gave up on a record: {}", panic.message()))?
            .map_err(explain)?;
        self.peer_has_closed = state.peer_has_closed();
        Ok(())
    }

    /// Whether [`take_error`](Self::take_error) has an error.
    #[inline]
    pub(crate) fn has_error(&self) -> bool {
        self.error.is_some()
    }

    /// Takes the error that `decrypt` met behind good records, or that made `encrypt` fail.
    /// The session is of no more use, and its connection closes with `CloseReason::Tls`.
    pub(crate) fn take_error(&mut self) -> Option<Box<dyn Error + Send + Sync>> {
        self.error.take()
    }

    /// Turns `slices` into records, and returns how many bytes it took. After a failure,
    /// [`take_error`](Self::take_error) has the cause.
    #[inline]
    pub(crate) fn encrypt(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        if let Some(error) = &self.error {
            return Err(io::Error::other(error.to_string()));
        }
        let written = self.inner.writer().write_vectored(slices);
        self.encrypted = written.map_err(|error| self.fail_to_encrypt(&error))?;
        Ok(self.encrypted)
    }

    #[cold]
    fn fail_to_encrypt(&mut self, error: &io::Error) -> io::Error {
        let cause = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::EncryptError) => {
                // rustls has queued `close_notify`, which would make the cut-off stream look whole.
                while self
                    .inner
                    .write_tls(&mut io::sink())
                    .is_ok_and(|len| len > 0)
                {}
                OUT_OF_RECORDS.into()
            }
            _ => error.to_string(),
        };
        self.error = Some(cause.as_str().into());
        io::Error::other(cause)
    }

    /// Offers the waiting records to `send` once, which returns how many bytes it took.
    #[inline]
    pub(crate) fn send_records(
        &mut self,
        send: impl FnMut(&[IoSlice]) -> io::Result<usize>,
    ) -> io::Result<()> {
        self.inner.write_tls(&mut FnWriter(send)).map(drop)
    }

    /// Queues `close_notify`, unless an earlier call has done so or the session has failed.
    pub(crate) fn close(&mut self) {
        if !self.has_error() {
            self.inner.send_close_notify();
        }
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

/// Adds the cause and the cure to two common refusals of a peer's certificate, for which rustls
/// gives only the name of a variant that it doesn't export.
#[cold]
fn explain(error: rustls::Error) -> rustls::Error {
    let rustls::Error::InvalidCertificate(CertificateError::Other(cause)) = &error else {
        return error;
    };
    let name = cause.to_string();
    let explanation = match name.as_str() {
        "UnsupportedCertVersion" => {
            "only version 3 can be verified; issue the certificate again with a subjectAltName"
        }
        "CaUsedAsEndEntity" => {
            "the certificate is an authority's; issue it again with basicConstraints=CA:FALSE"
        }
        _ => return error,
    };
    let cause = Box::<dyn Error + Send + Sync>::from(format!("{name}: {explanation}"));
    CertificateError::Other(OtherError(Arc::from(cause))).into()
}

/// A `Write` that passes its bytes to a closure.
struct FnWriter<F>(F);

impl<F: FnMut(&[IoSlice]) -> io::Result<usize>> Write for FnWriter<F> {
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
