//! Replies in RESP2 and RESP3.

use coreloop::{Bytes, Stream};
use std::mem;

/// A reply of this size or more is moved to the connection, instead of being copied.
const LARGE: usize = 64 << 10;

/// The text that follows `-ERR`. The text may quote a request, and so need not be UTF-8.
pub(crate) struct Failure(pub(crate) Vec<u8>);

impl<T: Into<Vec<u8>>> From<T> for Failure {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

/// The version that a client has chosen with `HELLO`.
#[derive(Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

/// A stored value on its way into a reply.
pub(crate) enum Value<T> {
    Copied(T),
    /// A whole bulk string, from [`Out::encode_string`].
    Shared(Bytes),
}

/// Encoded replies.
#[derive(Default)]
pub(crate) struct Out {
    bytes: Vec<u8>,
    /// Shared values, each with the offset in `bytes` at which it belongs.
    shared: Vec<(usize, Bytes)>,
    shared_len: usize,
    pub(crate) protocol: Protocol,
}

impl Out {
    pub(crate) fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            ..Self::default()
        }
    }

    /// A bulk string, which is the same in both protocols, in an allocation of its exact size.
    pub(crate) fn encode_string(string: &[u8]) -> Bytes {
        let mut digits = itoa::Buffer::new();
        let len = digits.format(string.len()).as_bytes();
        [b"$", len, b"\r\n", string, b"\r\n"].concat().into()
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len() + self.shared_len
    }

    /// The length without the shared values.
    pub(crate) fn copied(&self) -> usize {
        self.bytes.len()
    }

    /// The replies, which must have no shared value, without spare capacity.
    pub(crate) fn into_bytes(self) -> Bytes {
        debug_assert!(self.shared.is_empty());
        self.bytes.into_boxed_slice().into()
    }

    pub(crate) fn ok(&mut self) {
        self.raw("+OK\r\n");
    }

    pub(crate) fn error(&mut self, Failure(why): &Failure) {
        let is_break = |byte: &u8| b"\r\n".contains(byte);
        let len = why.len() - why.iter().rev().take_while(|byte| is_break(byte)).count();
        self.raw("-ERR ");
        self.bytes.extend(
            why[..len]
                .iter()
                .map(|&byte| if is_break(&byte) { b' ' } else { byte }),
        );
        self.raw("\r\n");
    }

    pub(crate) fn integer(&mut self, number: impl itoa::Integer) {
        self.header(":", number);
    }

    /// Begins an array. Its `len` items must follow.
    pub(crate) fn array(&mut self, len: usize) {
        self.header("*", len);
    }

    /// Begins a map. Its `len` keys must follow, each with its value.
    pub(crate) fn map(&mut self, len: usize) {
        match self.protocol {
            Protocol::Resp2 => self.array(2 * len),
            Protocol::Resp3 => self.header("%", len),
        }
    }

    /// Begins a message to a subscriber. Its `len` items must follow.
    pub(crate) fn push(&mut self, len: usize) {
        match self.protocol {
            Protocol::Resp2 => self.array(len),
            Protocol::Resp3 => self.header(">", len),
        }
    }

    /// Text that `redis-cli` prints as it is, without quotes.
    pub(crate) fn verbatim(&mut self, text: &str) {
        match self.protocol {
            Protocol::Resp2 => self.string(text),
            Protocol::Resp3 => self.raw(format!("={}\r\ntxt:{text}\r\n", text.len() + 4)),
        }
    }

    #[inline]
    pub(crate) fn string(&mut self, string: impl AsRef<[u8]>) {
        self.header("$", string.as_ref().len());
        self.raw(string);
        self.raw("\r\n");
    }

    #[inline]
    pub(crate) fn string_or_nil(&mut self, string: Option<impl AsRef<[u8]>>) {
        match string {
            Some(string) => self.string(string),
            None if self.protocol == Protocol::Resp3 => self.raw("_\r\n"),
            None => self.raw("$-1\r\n"),
        }
    }

    #[inline]
    pub(crate) fn value_or_nil(&mut self, value: Option<Value<impl AsRef<[u8]>>>) {
        match value {
            Some(Value::Copied(string)) => self.string(string),
            Some(Value::Shared(encoded)) => {
                self.shared_len += encoded.len();
                self.shared.push((self.bytes.len(), encoded));
            }
            None => self.string_or_nil(None::<&str>),
        }
    }

    #[inline]
    pub(crate) fn raw(&mut self, bytes: impl AsRef<[u8]>) {
        self.bytes.extend_from_slice(bytes.as_ref());
    }

    #[inline]
    pub(crate) fn move_to(&mut self, stream: &mut Stream) {
        if self.shared.is_empty() && self.bytes.len() < LARGE {
            stream.write(&self.bytes);
            self.bytes.clear();
        } else {
            self.move_large_to(stream);
        }
    }

    /// Gives up the buffers, so that none stays large after a large reply.
    #[inline(never)]
    fn move_large_to(&mut self, stream: &mut Stream) {
        let out = mem::replace(self, Self::new(self.protocol));
        if out.shared.is_empty() {
            return stream.write_bytes(out.into_bytes());
        }
        let mut written = 0;
        for (offset, value) in &out.shared {
            stream.write(&out.bytes[written..*offset]);
            stream.write_shared(value);
            written = *offset;
        }
        stream.write(&out.bytes[written..]);
    }

    #[inline]
    fn header(&mut self, kind: &str, number: impl itoa::Integer) {
        self.raw(kind);
        self.raw(itoa::Buffer::new().format(number));
        self.raw("\r\n");
    }
}
