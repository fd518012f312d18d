//! Replies in RESP2.

use coreloop::Stream;
use std::mem;

/// More than this is handed to the connection, instead of being copied there.
const LARGE: usize = 64 << 10;

/// What follows `-ERR`. It is bytes, as it may quote a request.
pub(crate) struct Failure(pub(crate) Vec<u8>);

impl<T: Into<Vec<u8>>> From<T> for Failure {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Default)]
pub(crate) struct Out(pub(crate) Vec<u8>);

impl Out {
    pub(crate) fn ok(&mut self) {
        self.raw("+OK\r\n");
    }

    pub(crate) fn error(&mut self, Failure(why): &Failure) {
        let is_break = |byte: &u8| b"\r\n".contains(byte);
        let len = why.len() - why.iter().rev().take_while(|byte| is_break(byte)).count();
        self.raw("-ERR ");
        self.0.extend(
            why[..len]
                .iter()
                .map(|&byte| if is_break(&byte) { b' ' } else { byte }),
        );
        self.raw("\r\n");
    }

    pub(crate) fn integer(&mut self, number: impl itoa::Integer) {
        self.header(":", number);
    }

    /// Its items must follow.
    pub(crate) fn array(&mut self, len: usize) {
        self.header("*", len);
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
            None => self.raw("$-1\r\n"),
        }
    }

    #[inline]
    pub(crate) fn raw(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.extend_from_slice(bytes.as_ref());
    }

    #[inline]
    pub(crate) fn move_to(&mut self, stream: &mut Stream) {
        match self.0.len() {
            ..LARGE => stream.write(&self.0),
            _ => stream.write_bytes(mem::take(&mut self.0)),
        }
        self.0.clear();
    }

    #[inline]
    fn header(&mut self, kind: &str, number: impl itoa::Integer) {
        self.raw(kind);
        self.raw(itoa::Buffer::new().format(number));
        self.raw("\r\n");
    }
}
