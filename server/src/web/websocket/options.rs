//! What can be set about a WebSocket service.

use super::decoder::LARGEST_MESSAGE;
use std::time::Duration;

/// Limits, heartbeat, origins and subprotocols. The defaults are safe on the open internet.
///
/// This needs the cargo feature `websocket`.
///
/// ```
/// # use doctest::*;
/// use coreloop::web::websocket::Options;
///
/// let options = Options::default()
///     .max_message(8)
///     .allow_origin("https://app.example.com")
///     .protocol("chat.v2")
///     .protocol("chat.v1");
///
/// # let server = echo_socket(options);
/// let browser = Browser::open(&server, "/");
/// browser.send("more than eight bytes");
/// assert_eq!(browser.receive(), ["close 1009"]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) max_message: usize,
    /// `Duration::MAX` if there is no heartbeat.
    pub(super) ping_interval: Duration,
    pub(super) pong_timeout: Duration,
    pub(super) origins: Vec<String>,
    pub(super) allows_any_origin: bool,
    pub(super) protocols: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_message: 1 << 20,
            ping_interval: Duration::from_secs(30),
            pong_timeout: Duration::from_secs(30),
            origins: Vec::new(),
            allows_any_origin: false,
            protocols: Vec::new(),
        }
    }
}

impl Options {
    /// The largest message that is received: 1 MiB by default. A larger one closes with 1009, as
    /// does one whose frames take more than `limits.max_frame`. Panics above 1 GiB.
    pub fn max_message(mut self, bytes: usize) -> Self {
        assert!(bytes <= LARGEST_MESSAGE, "max_message is at most 1 GiB");
        self.max_message = bytes;
        self
    }

    /// A peer that has been silent for this long is sent a ping: 30 s by default. `None` turns the
    /// heartbeat off. Panics if it is zero.
    pub fn ping_interval(mut self, interval: Option<Duration>) -> Self {
        self.ping_interval = interval.unwrap_or(Duration::MAX);
        assert!(!self.ping_interval.is_zero(), "ping_interval is zero");
        self
    }

    /// A peer that stays silent for this long after a ping is reset: 30 s by default. The peer is
    /// given longer while the server is not reading, or if output is ahead of the ping. Panics if
    /// it is zero.
    pub fn pong_timeout(mut self, timeout: Duration) -> Self {
        assert!(!timeout.is_zero(), "pong_timeout is zero");
        self.pong_timeout = timeout;
        self
    }

    /// Lets pages from `origin` connect, such as `https://app.example.com`. By default a browser's
    /// `Origin` must match `Host`, so that other sites cannot act with a visitor's cookies.
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.origins.push(origin.into());
        self
    }

    /// Lets any site's pages connect. That is safe if no right follows from cookies or from the
    /// client's network.
    pub fn allow_any_origin(mut self) -> Self {
        self.allows_any_origin = true;
        self
    }

    /// Adds a subprotocol, less preferred than those before it. A server chooses the first that the
    /// client offers, or none. A client offers them all. Panics unless `name` is an HTTP token.
    pub fn protocol(mut self, name: impl Into<String>) -> Self {
        let name = name.into();
        let is_token = http::HeaderName::try_from(&name).is_ok();
        assert!(is_token, "the subprotocol {name:?} is not an HTTP token");
        self.protocols.push(name);
        self
    }
}
