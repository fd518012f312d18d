//! Replaces the `tls` module when that feature is off. These types have no values, so the code that
//! would use them is compiled away.

use crate::error::{Error, Result};
use std::convert::Infallible;
use std::io::{self, IoSlice};

pub(crate) const HEADROOM: usize = 0;

#[derive(Clone)]
pub(crate) struct Setup {
    never: Infallible,
    pub(crate) starttls: bool,
}

impl Setup {
    pub(crate) fn server(_: &coreloop_config::Tls) -> Result<Self, Error> {
        let cause = io::Error::other("this program was built without coreloop's \"tls\" feature");
        Err(Error::cannot("set up TLS")(cause))
    }

    pub(crate) fn session(&self, _: &[&str]) -> Result<TlsSession> {
        match self.never {}
    }
}

#[cfg(feature = "upgrade")]
impl Setup {
    pub(crate) fn save_tickets(&self) -> Option<crate::saved::records::Tickets> {
        match self.never {}
    }

    pub(crate) fn restore_tickets(&self, _: &crate::saved::records::Tickets) {
        match self.never {}
    }
}

pub(crate) struct TlsSession(Infallible);

macro_rules! unreachable_methods {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {$(
        pub(crate) fn $name(&self $(, _: $argument)*) -> $result {
            match self.0 {}
        }
    )*};
}

impl TlsSession {
    unreachable_methods! {
        is_handshaking() -> bool;
        has_records() -> bool;
        buffered() -> usize;
        unsent() -> usize;
        unfinished() -> usize;
        received() -> u64;
        peer_has_closed() -> bool;
        decrypt(&mut [u8]) -> Result<usize>;
        has_error() -> bool;
        take_error() -> Option<Box<dyn std::error::Error + Send + Sync>>;
        encrypt(&[IoSlice], impl FnOnce(&[u8]) -> io::Result<usize>) -> io::Result<usize>;
        send_records(impl FnOnce(&[u8]) -> io::Result<usize>) -> io::Result<()>;
        close() -> ();
        server_name() -> Option<&str>;
        alpn() -> Option<&[u8]>;
        peer_certificate() -> Option<&[u8]>;
        is_resumed() -> bool;
    }
}
