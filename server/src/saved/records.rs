//! The records of an upgrade. Later releases must read them, so a field may be added with a default,
//! but none may be renamed or change its meaning.

use crate::error::Result;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The latest version of the format. This release reads and writes all up to it.
pub(crate) const VERSION: u32 = 1;

/// Writes MessagePack with the names of fields, so that a reader can do without some of them.
pub(crate) fn encode(value: &impl Serialize, out: &mut Vec<u8>) -> Result {
    Ok(rmp_serde::encode::write_named(out, value)?)
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    Ok(rmp_serde::from_slice(bytes)?)
}

pub(crate) trait Record: Serialize {
    const KIND: u8;
}

macro_rules! kinds {
    ($($record:ty = $kind:literal,)*) => {$(
        impl Record for $record {
            const KIND: u8 = $kind;
        }
    )*};
}

// The new process sends the first two. No error message begins with either byte.
kinds! {
    Accept = 1,
    Prepared = 2,
    Offer = 16,
    Descriptors = 17,
    Items<'_> = 18,
    Shared<'_> = 19,
    Connections = 20,
    Worker = 21,
    Relay = 22,
    End = 23,
    Commit = 24,
    Publish<'_> = 25,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) version: u32,
    pub(crate) services: Vec<Service>,
    /// About how many descriptors will come.
    pub(crate) descriptors: u64,
}

/// Later records name a service by its position in `services`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Accept {
    pub(crate) version: u32,
    pub(crate) services: Vec<Service>,
    /// The names of the new process's listeners.
    pub(crate) listeners: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Service {
    pub(crate) name: String,
    pub(crate) connections: bool,
    pub(crate) state: bool,
}

/// Carries descriptors, which are numbered from zero in the order in which they come.
#[derive(Serialize, Deserialize)]
pub(crate) struct Descriptors {}

/// A part of a service's state, as [`items`](super::items) writes it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Items<'a> {
    pub(crate) worker: u32,
    pub(crate) service: u16,
    #[serde(with = "serde_bytes")]
    pub(crate) items: &'a [u8],
}

/// Output that several connections have queued. Each worker's are numbered from zero.
#[derive(Serialize, Deserialize)]
pub(crate) struct Shared<'a> {
    pub(crate) worker: u32,
    #[serde(with = "serde_bytes")]
    pub(crate) bytes: &'a [u8],
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Connections {
    pub(crate) worker: u32,
    pub(crate) connections: Vec<Connection>,
}

/// A connection with neither `descriptor` nor `relayed` stays behind, and only its session comes.
/// Times are in nanoseconds, and `u64::MAX` turns a timeout off.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Connection {
    pub(crate) id: u64,
    pub(crate) service: u16,
    pub(crate) session: Option<ByteBuf>,
    pub(crate) descriptor: Option<u32>,
    pub(crate) relayed: Option<Box<Relayed>>,
    /// A position in [`End::listeners`]. An outbound connection has an `endpoint` instead.
    pub(crate) listener: Option<u16>,
    pub(crate) endpoint: Option<String>,
    /// Absent for a Unix socket.
    pub(crate) peer: Option<String>,
    /// The destination in a PROXY header.
    pub(crate) destination: Option<String>,
    pub(crate) opening: Option<Opening>,
    pub(crate) ending: Option<Ending>,
    pub(crate) input: ByteBuf,
    pub(crate) input_side: Side,
    pub(crate) output: Vec<Segment>,
    pub(crate) output_side: Side,
    pub(crate) congested: bool,
    pub(crate) paused: bool,
    pub(crate) has_received: bool,
    pub(crate) wants_on_data: bool,
    pub(crate) placed: bool,
    pub(crate) reads_while_congested: Option<bool>,
    pub(crate) high_priority: Option<bool>,
    pub(crate) idle_for: u64,
    pub(crate) silent_for: u64,
    pub(crate) frame_for: u64,
    pub(crate) idle_timeout: Option<u64>,
    pub(crate) read_timeout: Option<u64>,
    pub(crate) write_high_water: Option<u64>,
    pub(crate) max_write_buffer: Option<u64>,
    /// Zero lifts the listener's rate.
    pub(crate) read_rate: Option<u64>,
    pub(crate) write_rate: Option<u64>,
    pub(crate) sink: Option<u64>,
    pub(crate) relays: bool,
    pub(crate) is_sink: bool,
    pub(crate) subscriptions: Vec<Subscription>,
    pub(crate) dropped_messages: u64,
}

impl Connection {
    pub(crate) fn is_kept(&self) -> bool {
        self.descriptor.is_some() || self.relayed.is_some()
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Opening {
    ProxyHeader,
    Tls,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    WhenQuiet,
    /// With the text of the failure, if that is the reason.
    Closing(Option<String>),
    /// With the socket's error number.
    Broken(i32),
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Side {
    #[default]
    Open,
    Ending,
    Ended,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Segment {
    Bytes(ByteBuf),
    /// The last `len` bytes of a [`Shared`] record.
    Shared {
        number: u32,
        len: u64,
    },
    File {
        descriptor: u32,
        offset: u64,
        len: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub(crate) topic: ByteBuf,
    pub(crate) may_drop: bool,
}

/// A connection whose TLS an earlier process keeps.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Relayed {
    /// The descriptor of its [`Relay`].
    pub(crate) channel: u32,
    pub(crate) number: u32,
    pub(crate) stream: Stream,
    pub(crate) details: Details,
}

/// One end of a stream in a relay's channel.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Stream {
    /// Received, and not yet read.
    pub(crate) input: ByteBuf,
    /// The bytes that have been read, and for which the other end has had no credit.
    pub(crate) taken: u32,
    /// The bytes that have been sent, and for which no credit has come.
    pub(crate) in_flight: u32,
    pub(crate) has_ended: bool,
    pub(crate) is_truncated: bool,
    pub(crate) has_sent_end: bool,
    pub(crate) close: Option<Close>,
    /// The outcome of a handshake, until the connection takes it.
    pub(crate) established: Option<Tls>,
}

/// How the other end has closed a stream.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Close {
    Clean,
    Reset(String),
    Tls(String),
    HandshakeTimeout,
    WriteTimeout,
}

/// What only the true socket and its TLS session could tell.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Details {
    /// The local address of a TCP socket.
    pub(crate) local: Option<String>,
    /// The names of a Unix socket's two ends, the local one first.
    pub(crate) paths: Option<(ByteBuf, ByteBuf)>,
    /// The process, user and group of a Unix socket's peer.
    pub(crate) credentials: Option<(u32, u32, u32)>,
    /// Absent during the handshake.
    pub(crate) tls: Option<Tls>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tls {
    pub(crate) server_name: Option<String>,
    pub(crate) alpn: Option<ByteBuf>,
    pub(crate) peer_certificate: Option<ByteBuf>,
    pub(crate) is_resumed: bool,
}

/// The channel to a process that keeps TLS sessions.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Relay {
    pub(crate) descriptor: u32,
    /// The start of a frame that has been read from the channel.
    pub(crate) input: ByteBuf,
    /// What has yet to be written to it.
    pub(crate) output: ByteBuf,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Worker {
    pub(crate) index: u32,
    /// For each slot, the generation of its next id. Zero if it has run out of ids.
    pub(crate) generations: Vec<u32>,
    pub(crate) udp_sockets: Vec<UdpSocket>,
}

/// An outbound UDP socket.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct UdpSocket {
    pub(crate) key: u32,
    pub(crate) service: u16,
    pub(crate) descriptor: u32,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct End {
    pub(crate) listeners: Vec<Listener>,
    /// The address of each UDP socket of the listeners, by its key.
    pub(crate) udp_addresses: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Listener {
    pub(crate) name: String,
    pub(crate) address: String,
    #[serde(default)]
    pub(crate) tickets: Option<Tickets>,
}

/// The keys of a listener's TLS session tickets.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tickets {
    /// A hash of the settings under which they were made.
    pub(crate) settings: ByteBuf,
    pub(crate) keys: Vec<TicketKey>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TicketKey {
    pub(crate) secret: ByteBuf,
    /// In seconds since 1970.
    pub(crate) made_at: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Prepared {}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Commit {
    pub(crate) kept: u64,
    pub(crate) drained: u64,
    /// When the old process stopped reading, in nanoseconds of `CLOCK_MONOTONIC`.
    pub(crate) paused_at: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Publish<'a> {
    #[serde(with = "serde_bytes")]
    pub(crate) topic: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub(crate) message: &'a [u8],
}

/// How a service's own data holds a `UdpPeer`.
#[derive(Serialize, Deserialize)]
pub(crate) struct UdpPeer {
    pub(crate) address: String,
    pub(crate) local: Option<String>,
    /// A position in [`End::listeners`], or `u16::MAX` for an outbound socket.
    pub(crate) listener: u16,
    pub(crate) socket: u32,
}
