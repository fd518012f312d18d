//! The plaintext of TLS connections, between the process that serves them and an earlier one.
//!
//! rustls cannot export a session, so the process that made the handshake keeps the encryption. All
//! connections of one of its workers share a channel, in which each has a stream of its own.

mod channel;
mod frames;
mod socket;
mod stream;

pub(crate) use channel::{RelayChannel, Role};
pub(crate) use socket::RelayedSocket;
