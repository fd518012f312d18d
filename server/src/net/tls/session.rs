//! One connection's TLS state. A session has buffers only while bytes wait in them.

use super::identities;
use super::unbuffered::{Outgoing, Step, Unbuffered};
use crate::error::Result;
use crate::observe::panics;
use rustls::unbuffered::EncryptError;
use rustls::{CertificateError, HandshakeKind, OtherError};
use std::cell::RefCell;
use std::error::Error;
use std::io::{self, IoSlice};
use std::mem;
use std::ops::Range;
use std::sync::Arc;

/// More than the largest record. With this much room before the bytes of a read, the unfinished
/// record of the last read can be joined to them, and all can be decrypted within one buffer.
pub(crate) const HEADROOM: usize = 20 << 10;

/// The most that the records of an unfinished handshake message may take, as in rustls's own buffer.
const MAX_UNFINISHED: usize = 64 << 10;

const OUT_OF_RECORDS: &str = "the connection has sent the 2^24 records that TLS 1.2 allows with \
    AES-GCM; use TLS 1.3, which changes its keys";

thread_local! {
    /// The buffers in which all sessions of a thread encrypt: for plaintext that comes in several
    /// slices, and for the records. Each grows to the most that one call has needed.
    static SCRATCH: RefCell<(Vec<u8>, Vec<u8>)> = RefCell::default();
}

pub(crate) struct TlsSession {
    inner: Unbuffered,
    /// Absent while nothing waits.
    waiting: Option<Box<Waiting>>,
    server_name: Option<Arc<String>>,
    peer_has_closed: bool,
    /// Stays set when the error is taken. After a failure rustls must be given no more input.
    has_failed: bool,
    /// All bytes that have come from the peer.
    received: u64,
}

#[derive(Default)]
struct Waiting {
    /// The input that rustls cannot process yet: part of a record, or of a handshake message.
    unfinished: Box<[u8]>,
    /// The records that the socket has not taken.
    unsent: Vec<u8>,
    error: Option<Box<dyn Error + Send + Sync>>,
}

impl TlsSession {
    pub(super) fn new(inner: Unbuffered) -> Self {
        let mut session = Self {
            inner,
            waiting: None,
            server_name: None,
            peer_has_closed: false,
            has_failed: false,
            received: 0,
        };
        session.decrypt_in_place(&mut [], 0); // An outbound session queues its ClientHello here.
        session
    }

    #[inline]
    pub(crate) fn is_handshaking(&self) -> bool {
        self.inner.is_handshaking()
    }

    /// Whether records wait to be sent.
    #[inline]
    pub(crate) fn has_records(&self) -> bool {
        (self.waiting.as_ref()).is_some_and(|waiting| !waiting.unsent.is_empty())
    }

    /// The bytes held for unfinished input and for unsent records. During a handshake all input
    /// counts, since rustls may keep the peer's messages until the end.
    #[inline]
    pub(crate) fn buffered(&self) -> usize {
        let sizes = |waiting: &Waiting| (waiting.unfinished.len(), waiting.unsent.capacity());
        let (input, output) = self.waiting.as_deref().map_or((0, 0), sizes);
        match self.is_handshaking() {
            true => output + self.received as usize,
            false => output + input,
        }
    }

    /// The bytes of records that wait to be sent.
    pub(crate) fn unsent(&self) -> usize {
        (self.waiting.as_ref()).map_or(0, |waiting| waiting.unsent.len())
    }

    /// The bytes of input that cannot be decrypted until more has come. A handshake's are left out,
    /// since a handshake has limits of its own.
    #[inline]
    pub(crate) fn unfinished(&self) -> usize {
        let waiting = self.waiting.as_ref().filter(|_| !self.is_handshaking());
        waiting.map_or(0, |waiting| waiting.unfinished.len())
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
        self.received += (buffer.len() - HEADROOM) as u64;
        let take = |waiting: &mut Waiting| mem::take(&mut waiting.unfinished);
        let earlier = self.waiting.as_deref_mut().map(take).unwrap_or_default();
        let plain = match HEADROOM.checked_sub(earlier.len()) {
            Some(start) => {
                buffer[start..HEADROOM].copy_from_slice(&earlier);
                self.decrypt_in_place(buffer, start)
            }
            // Only a handshake message outgrows the headroom. Its bytes give no plaintext, so
            // the plaintext of the new bytes fits in `buffer`.
            None => {
                let mut joined = [&earlier, &buffer[HEADROOM..]].concat();
                let plain = self.decrypt_in_place(&mut joined, 0);
                buffer[..plain].copy_from_slice(&joined[..plain]);
                plain
            }
        };
        self.free_if_empty();
        match (plain == 0).then(|| self.take_error()).flatten() {
            Some(error) => Err(error),
            None => Ok(plain),
        }
    }

    /// Decrypts the records from `start` on, and returns the length of their plaintext.
    fn decrypt_in_place(&mut self, buffer: &mut [u8], start: usize) -> usize {
        if self.has_failed || self.peer_has_closed {
            return 0;
        }
        let was_handshaking = self.is_handshaking();
        let (mut free, mut answer) = (0..start, Vec::new());
        // A peer's bytes must never stop the server. With debug assertions, rustls panics on a
        // bad record that arrives after our `close_notify`, as it would have to send a second alert.
        let result = panics::catch(|| self.process(buffer, &mut free, &mut answer));
        if was_handshaking && let Some(name) = identities::take_requested_name() {
            self.server_name = Some(name);
        }
        let rest = &buffer[free.end..];
        match result {
            Ok(Ok(())) if self.peer_has_closed || rest.is_empty() => {}
            Ok(Ok(())) if rest.len() < MAX_UNFINISHED => self.waiting().unfinished = rest.into(),
            Ok(Ok(())) => self.fail("a handshake message takes more than 64 KiB"),
            Ok(Err(error)) => {
                self.inner.take_queued_records(&mut answer);
                self.fail(explain(error));
            }
            Err(panic) => self.fail(format!("rustls gave up on a record: {}", panic.message())),
        }
        self.queue(&answer);
        free.start
    }

    /// Processes all whole records. In `buffer`, the plaintext lies before `free` and the records
    /// behind it. Plaintext that doesn't fit in `free` waits for the next step. By then its record,
    /// which is longer, has been added to `free`. The records with which rustls answers are appended to `answer`.
    #[inline]
    fn process(
        &mut self,
        buffer: &mut [u8],
        free: &mut Range<usize>,
        answer: &mut Vec<u8>,
    ) -> Result<(), rustls::Error> {
        loop {
            let (front, records) = buffer.split_at_mut(free.end);
            let room = &mut front[free.start..];
            let (processed, step) = self.inner.step(records, room, answer)?;
            free.end += processed;
            match step {
                Step::Advanced(plain) => free.start += plain,
                Step::PeerClosed => self.peer_has_closed = true,
                Step::Finished => return Ok(()),
            }
        }
    }

    fn waiting(&mut self) -> &mut Waiting {
        self.waiting.get_or_insert_default()
    }

    #[inline]
    fn queue(&mut self, records: &[u8]) {
        if !records.is_empty() {
            self.waiting().unsent.extend_from_slice(records);
        }
    }

    #[inline]
    fn free_if_empty(&mut self) {
        self.waiting.take_if(|waiting| {
            waiting.unfinished.is_empty() && waiting.unsent.is_empty() && waiting.error.is_none()
        });
    }

    #[cold]
    fn fail(&mut self, cause: impl Into<Box<dyn Error + Send + Sync>>) {
        self.has_failed = true;
        self.waiting().error = Some(cause.into());
    }

    /// Whether [`take_error`](Self::take_error) has an error.
    #[inline]
    pub(crate) fn has_error(&self) -> bool {
        self.error().is_some()
    }

    #[inline]
    fn error(&self) -> Option<&(dyn Error + Send + Sync)> {
        self.waiting.as_ref()?.error.as_deref()
    }

    /// Takes the error that `decrypt` met behind good records, or that made `encrypt` fail.
    /// The session is of no more use, and its connection closes with `CloseReason::Tls`.
    pub(crate) fn take_error(&mut self) -> Option<Box<dyn Error + Send + Sync>> {
        self.waiting.as_mut()?.error.take()
    }

    /// Turns all of `slices` into records, and returns the length of their plaintext. The records
    /// are offered to `send`, which returns how many bytes it took, and the rest are kept.
    /// If TLS itself has failed, [`take_error`](Self::take_error) has the cause.
    #[inline]
    pub(crate) fn encrypt(
        &mut self,
        slices: &[IoSlice],
        send: impl FnOnce(&[u8]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        if self.has_failed {
            return Err(self.io_error());
        }
        SCRATCH.with_borrow_mut(|(joined, records)| {
            // rustls takes one slice, and a record for each would cost more than the copy.
            let plaintext: &[u8] = match slices {
                [only] => only,
                _ => {
                    joined.clear();
                    (slices.iter()).for_each(|slice| joined.extend_from_slice(slice));
                    joined
                }
            };
            let records = match self.make_records(Outgoing::Data(plaintext), records) {
                Some(Ok(len)) => &records[..len],
                failure => return Err(self.fail_to_encrypt(failure.and_then(Result::err))),
            };
            let sent = match self.has_records() {
                true => 0,
                false => send(records)?,
            };
            self.queue(&records[sent..]);
            Ok(plaintext.len())
        })
    }

    #[inline]
    fn make_records(
        &mut self,
        what: Outgoing,
        output: &mut Vec<u8>,
    ) -> Option<Result<usize, EncryptError>> {
        let unfinished = (self.waiting.as_mut()).map(|waiting| &mut *waiting.unfinished);
        (self.inner).encrypt(unfinished.unwrap_or_default(), what, output)
    }

    /// When rustls runs out of records it queues `close_notify`. That alert is never fetched, as it
    /// would make the cut-off stream look whole.
    #[cold]
    fn fail_to_encrypt(&mut self, error: Option<EncryptError>) -> io::Error {
        self.fail(match error {
            Some(EncryptError::EncryptExhausted) => OUT_OF_RECORDS,
            _ => "the TLS session takes no more output",
        });
        self.io_error()
    }

    #[cold]
    fn io_error(&self) -> io::Error {
        let cause = self.error().map(ToString::to_string);
        io::Error::other(cause.unwrap_or_else(|| "the TLS session has failed".into()))
    }

    /// Offers the waiting records to `send` once, which returns how many bytes it took.
    #[inline]
    pub(crate) fn send_records(
        &mut self,
        send: impl FnOnce(&[u8]) -> io::Result<usize>,
    ) -> io::Result<()> {
        let unsent = &mut self.waiting().unsent;
        match send(unsent)? {
            sent if sent == unsent.len() => *unsent = Vec::new(),
            sent => drop(unsent.drain(..sent)),
        }
        self.free_if_empty();
        Ok(())
    }

    /// Queues `close_notify`, unless an earlier call has done so, the session has failed, or the
    /// handshake has not got far enough to encrypt.
    pub(crate) fn close(&mut self) {
        if self.has_failed {
            return;
        }
        let mut alert = Vec::new();
        if let Some(Ok(len)) = self.make_records(Outgoing::CloseNotify, &mut alert) {
            self.queue(&alert[..len]);
        }
    }

    pub(crate) fn server_name(&self) -> Option<&str> {
        self.server_name.as_deref().map(String::as_str)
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
