//! A whole message, as a handler gets and sends it.

use super::frame::{self, Opcode};
use bytes::Bytes;

/// A whole message. A message that has arrived borrows the worker's buffer, so copy what you keep.
///
/// This needs the cargo feature `websocket`.
///
/// ```
/// # use doctest::*;
/// use coreloop::web::websocket::{Message, Socket};
///
/// fn on_message(socket: &mut Socket<Chat>, message: Message) -> Result {
///     match message {
///         Message::Text(text) => socket.send(&text.to_uppercase()),
///         Message::Binary(bytes) => socket.send(bytes),
///     }
///     Ok(())
/// }
///
/// # let server = serve_socket(on_message);
/// let browser = Browser::open(&server, "/");
/// browser.send("hello");
/// assert_eq!(browser.receive(), ["HELLO"]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// Text, which a browser gets as a string.
    Text(&'a str),
    /// Any bytes.
    Binary(&'a [u8]),
}

impl<'a> Message<'a> {
    /// The content of either kind.
    #[inline(always)]
    pub fn as_bytes(self) -> &'a [u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }

    /// The message as a server sends it, for publishing to WebSockets from a `Worker` or a `Handle`.
    ///
    /// ```
    /// # use doctest::*;
    /// use coreloop::web::websocket::Message;
    ///
    /// # let server = serve_socket(|socket, topic| Ok(_ = socket.subscribe(topic.as_bytes())?));
    /// # let subscriber = Browser::open(&server, "/");
    /// # subscriber.send("lobby");
    /// server.with(1, |_, worker| worker.publish("lobby", Message::Text("hello").to_frame()))?;
    /// assert_eq!(subscriber.receive(), ["hello"]);
    /// # Result::<()>::Ok(())
    /// ```
    pub fn to_frame(self) -> Bytes {
        let payload = self.as_bytes();
        let mut frame = Vec::new();
        frame::write_header(self.opcode(), payload.len(), false, |header| {
            // With no spare capacity, `Bytes` takes the vector over without allocating.
            frame = [header, payload].concat();
        });
        frame.into()
    }

    #[inline(always)]
    pub(super) fn opcode(self) -> Opcode {
        match self {
            Self::Text(_) => Opcode::Text,
            Self::Binary(_) => Opcode::Binary,
        }
    }
}

impl<'a> From<&'a str> for Message<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a String> for Message<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a [u8]> for Message<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Binary(bytes)
    }
}

impl<'a> From<&'a Vec<u8>> for Message<'a> {
    fn from(bytes: &'a Vec<u8>) -> Self {
        Self::Binary(bytes)
    }
}
