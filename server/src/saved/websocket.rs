//! The session of a WebSocket service, around the handler's own.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

#[derive(Serialize, Deserialize)]
pub(crate) struct Session<T> {
    pub(crate) protocol: Protocol,
    /// Empty until the handler has accepted the request. An `Option` would lose a session that is `()`.
    pub(crate) own: Vec<T>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Protocol {
    /// Absent while the WebSocket is open.
    pub(crate) phase: Option<Phase>,
    pub(crate) is_client: bool,
    /// In nanoseconds of `CLOCK_MONOTONIC`.
    pub(crate) waits_since: u64,
    pub(crate) awaits_pong: bool,
    pub(crate) message: Message,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// A client has its request.
    Handshake(Option<Request>),
    /// With the subprotocol.
    HandedOver(Option<String>),
    Closing {
        code: u16,
        reason: String,
        delivers: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) first_line: String,
    pub(crate) headers: Vec<(String, ByteBuf)>,
    pub(crate) needs_tls: bool,
}

/// How much of the unfinished message in the connection's input has been dealt with.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Message {
    /// The length of the whole frames. The control frames among them have been answered.
    pub(crate) framed: u32,
    /// The message's payload in those frames.
    pub(crate) payload: u32,
    /// The bytes of the next frame's payload that are known to be UTF-8.
    pub(crate) checked: u32,
    /// The start of a character whose end has yet to come, padded with zeros.
    pub(crate) split_char: [u8; 3],
    pub(crate) is_text: bool,
}
