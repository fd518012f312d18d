//! Replies in RESP2 and RESP3.

use crate::entry::Entry;
use coreloop::{ReplyBuffer, Stream};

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

/// Where replies go.
pub(crate) trait Sink {
    fn put(&mut self, bytes: &[u8]);
}

impl Sink for Vec<u8> {
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

impl Sink for &mut ReplyBuffer {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.write(bytes);
    }
}

impl Sink for &mut Stream<'_> {
    fn put(&mut self, bytes: &[u8]) {
        self.write(bytes);
    }
}

/// Encodes replies.
pub(crate) struct Out<S = Vec<u8>> {
    sink: S,
    pub(crate) protocol: Protocol,
}

impl Out<&mut ReplyBuffer> {
    /// A large value is shared with the store, and not copied.
    #[inline]
    pub(crate) fn value_or_nil(&mut self, entry: Option<&Entry>) {
        match entry.and_then(Entry::shared) {
            Some(value) => {
                self.header("$", value.len());
                self.sink.write_shared(value);
                self.raw("\r\n");
            }
            None => self.string_or_nil(entry.map(Entry::value)),
        }
    }
}

impl<S: Sink> Out<S> {
    pub(crate) fn new(sink: S, protocol: Protocol) -> Self {
        Self { sink, protocol }
    }

    pub(crate) fn into_inner(self) -> S {
        self.sink
    }

    pub(crate) fn ok(&mut self) {
        self.raw("+OK\r\n");
    }

    pub(crate) fn error(&mut self, Failure(why): &Failure) {
        let is_break = |byte: &u8| b"\r\n".contains(byte);
        let len = why.len() - why.iter().rev().take_while(|byte| is_break(byte)).count();
        let line = why[..len]
            .iter()
            .map(|&byte| if is_break(&byte) { b' ' } else { byte });
        self.raw("-ERR ");
        self.raw(Vec::from_iter(line));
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
    pub(crate) fn raw(&mut self, bytes: impl AsRef<[u8]>) {
        self.sink.put(bytes.as_ref());
    }

    #[inline]
    fn header(&mut self, kind: &str, number: impl itoa::Integer) {
        self.raw(kind);
        self.raw(itoa::Buffer::new().format(number));
        self.raw("\r\n");
    }
}
