//! One interface to rustls's unbuffered client and server, which work in the caller's buffers.
//! rustls's usual connection keeps a 4 KiB input buffer for life, which is half of an idle session.

use super::expiry::Expiry;
use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, EncryptError, UnbufferedStatus};
use rustls::{CommonState, Error};
use std::ops::Deref;

pub(super) enum Unbuffered {
    Server(UnbufferedServerConnection),
    /// With the expiry of the sessions that its endpoint can resume.
    Client(UnbufferedClientConnection, Expiry),
}

/// What [`Unbuffered::step`] has done.
pub(super) enum Step {
    /// This many bytes of plaintext were written, which may be none. Another step is due.
    Advanced(usize),
    /// `close_notify` has arrived.
    PeerClosed,
    /// Nothing more can be done without further input.
    Finished,
}

#[derive(Clone, Copy)]
pub(super) enum Outgoing<'a> {
    Data(&'a [u8]),
    CloseNotify,
}

impl Unbuffered {
    /// Processes records from the front of `input`, and returns how many bytes rustls is done with.
    /// The next call must be given the rest of `input`, which this call may have changed.
    ///
    /// A record's plaintext is held back while it doesn't fit into `plaintext`. The records with
    /// which rustls answers are appended to `output`.
    #[inline]
    pub(super) fn step(
        &mut self,
        input: &mut [u8],
        plaintext: &mut [u8],
        output: &mut Vec<u8>,
    ) -> Result<(usize, Step), Error> {
        match self {
            Self::Server(server) => step(server.process_tls_records(input), plaintext, output),
            Self::Client(client, expiry) => {
                let is_handshaking = client.is_handshaking();
                let result = step(client.process_tls_records(input), plaintext, output);
                // The server may have other keys for a resumed TLS 1.2 session, and then each later
                // attempt would fail too. Only rustls's buffered client forgets such a session by
                // itself. An expiry in the past makes the endpoint's next connection drop its cache.
                if is_handshaking && matches!(result, Err(Error::DecryptError)) {
                    expiry.limit_to(0);
                }
                result
            }
        }
    }

    /// Appends the records that rustls has queued, such as the alert for an error. rustls hands
    /// those out before it looks at any input.
    pub(super) fn take_queued_records(&mut self, output: &mut Vec<u8>) {
        while self.wants_write() && self.step(&mut [], &mut [], output).is_ok() {}
    }

    /// Puts records at the start of `output`, which grows if necessary, and returns their length.
    /// `None` if the session cannot send now. `input` is what the last step has left.
    #[inline]
    pub(super) fn encrypt(
        &mut self,
        input: &mut [u8],
        what: Outgoing,
        output: &mut Vec<u8>,
    ) -> Option<Result<usize, EncryptError>> {
        match self {
            Self::Server(server) => encrypt(server.process_tls_records(input), what, output),
            Self::Client(client, _) => encrypt(client.process_tls_records(input), what, output),
        }
    }
}

impl Deref for Unbuffered {
    type Target = CommonState;

    #[inline]
    fn deref(&self) -> &CommonState {
        match self {
            Self::Server(server) => server,
            Self::Client(client, _) => client,
        }
    }
}

#[inline]
fn step<Side>(
    status: UnbufferedStatus<Side>,
    plaintext: &mut [u8],
    output: &mut Vec<u8>,
) -> Result<(usize, Step), Error> {
    let (mut discard, mut written) = (status.discard, 0);
    match status.state? {
        ConnectionState::ReadTraffic(mut traffic) => {
            let fits = (traffic.peek_len()).is_none_or(|len| len.get() <= plaintext.len());
            if fits && let Some(record) = traffic.next_record().transpose()? {
                (discard, written) = (discard + record.discard, record.payload.len());
                plaintext[..written].copy_from_slice(record.payload);
            }
        }
        ConnectionState::EncodeTlsData(mut record) => {
            let start = output.len();
            while let Err(EncodeError::InsufficientSize(size)) = record.encode(&mut output[start..])
            {
                output.resize(start + size.required_size, 0);
            }
        }
        // The caller queues `output` ahead of all later records, so rustls may count it as sent.
        ConnectionState::TransmitTlsData(records) => records.done(),
        ConnectionState::PeerClosed => return Ok((discard, Step::PeerClosed)),
        ConnectionState::BlockedHandshake
        | ConnectionState::WriteTraffic(_)
        | ConnectionState::Closed => return Ok((discard, Step::Finished)),
        // Early data is never enabled.
        other => return Err(Error::General(format!("unexpected state {other:?}"))),
    }
    Ok((discard, Step::Advanced(written)))
}

#[inline]
fn encrypt<Side>(
    status: UnbufferedStatus<Side>,
    what: Outgoing,
    output: &mut Vec<u8>,
) -> Option<Result<usize, EncryptError>> {
    let Ok(ConnectionState::WriteTraffic(mut traffic)) = status.state else {
        return None;
    };
    loop {
        let result = match what {
            Outgoing::Data(bytes) => traffic.encrypt(bytes, output),
            Outgoing::CloseNotify => traffic.queue_close_notify(output),
        };
        match result {
            Err(EncryptError::InsufficientSize(size)) => output.resize(size.required_size, 0),
            other => return Some(other),
        }
    }
}
