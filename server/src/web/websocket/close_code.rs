//! The status codes of Close frames.

use std::fmt;

/// Says why a WebSocket was closed.
///
/// This needs the cargo feature `websocket`.
///
/// ```
/// use coreloop::web::websocket::CloseCode;
///
/// const LOGGED_OUT: CloseCode = CloseCode::new(4001).unwrap();
/// assert_eq!(u16::from(LOGGED_OUT), 4001);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CloseCode(u16);

impl CloseCode {
    /// 1000: the work is done.
    pub const NORMAL: Self = Self(1000);
    /// 1001: a server is stopping, or a browser has left the page.
    pub const GOING_AWAY: Self = Self(1001);
    /// 1002: a frame broke the rules of the protocol.
    pub const PROTOCOL_ERROR: Self = Self(1002);
    /// 1003: a message was binary where only text is understood, or the reverse.
    pub const UNSUPPORTED_DATA: Self = Self(1003);
    /// 1005: the Close frame had no code. Closing with this sends such a frame.
    pub const NO_STATUS: Self = Self(1005);
    /// 1006: the connection ended without a Close frame. Closing with this sends one without a code.
    pub const ABNORMAL: Self = Self(1006);
    /// 1007: a message's content was invalid, such as text that is not UTF-8.
    pub const INVALID_DATA: Self = Self(1007);
    /// 1008: a message broke a rule of the application.
    pub const POLICY_VIOLATION: Self = Self(1008);
    /// 1009: a message was too large.
    pub const TOO_LARGE: Self = Self(1009);
    /// 1011: a callback failed.
    pub const INTERNAL_ERROR: Self = Self(1011);

    /// `None` unless a Close frame may carry `code`. Applications choose theirs from 4000 to 4999.
    pub const fn new(code: u16) -> Option<Self> {
        match code {
            1000..=1003 | 1007..=1014 | 3000..=4999 => Some(Self(code)),
            _ => None,
        }
    }
}

#[cfg(feature = "upgrade")]
impl CloseCode {
    /// Any code that a socket may have ended with, also one that cannot be sent.
    pub(super) fn restore(code: u16) -> Self {
        Self(code)
    }
}

impl From<CloseCode> for u16 {
    fn from(code: CloseCode) -> Self {
        code.0
    }
}

impl fmt::Display for CloseCode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
