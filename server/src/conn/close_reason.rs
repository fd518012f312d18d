use super::input::FrameTooLarge;
use crate::error::WithSources;
use std::error::Error;
use std::io;

/// Why a connection ended.
///
/// The reason is the first thing that went wrong. Unless it [is broken](Self::is_broken) or marked
/// *reset*, all output reached the kernel, which delivers it and then the end of the stream.
///
/// With a reason marked *reset*, unsent output was dropped at once. With the other failures it is
/// still sent, unless the peer fails to take it.
///
/// ```
/// # use doctest::*;
/// # let server = server_with("timeouts.idle = '5m'");
/// let _silent = server.connect();
/// server.advance(Duration::from_secs(300));
/// server.with(0, |app, _| {
///     let why = &app.closed[0]; // What `on_close` was given.
///     assert!(matches!(why, CloseReason::IdleTimeout) && why.is_broken());
/// });
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CloseReason {
    /// The peer ended its input, and the service was done.
    #[error("closed by the peer")]
    PeerClosed,
    /// The peer's input ended in the middle of a frame, or under TLS without `close_notify`. In the
    /// second case `on_eof` has not run, as anybody may have cut it short.
    #[error("the peer's input was cut short")]
    Truncated,
    /// The service closed it.
    #[error("closed by the service")]
    Closed,
    /// The connection goes on, but was [handed](crate::Conn::hand_to) to another service.
    #[error("handed to another service")]
    HandedOver,
    /// An upgrade could not keep the connection, which was still connecting or waiting for a reply,
    /// or whose listener is gone. The old process ends it, and the new one gets its session.
    #[error("left behind in an upgrade")]
    LeftBehind,
    /// The server is shutting down. *Reset* if `timeouts.drain` ran out.
    #[error("the server is shutting down")]
    Shutdown,
    /// A callback returned this error, or the service passed it to [`fail`](crate::Stream::fail) or
    /// [`abort_with`](crate::Stream::abort_with).
    #[error("{}", WithSources(&**.0))]
    Failed(Box<dyn Error + Send + Sync>),
    /// A callback panicked. What that call had written was taken back.
    #[error("a callback panicked")]
    Panicked,
    /// A frame was longer than `limits.max_frame`, or than the service allowed.
    #[error("a frame was too large")]
    FrameTooLarge,
    /// No byte went either way for `timeouts.idle`.
    #[error("idle for too long")]
    IdleTimeout,
    /// No byte arrived for `timeouts.read`, while the connection was being read. *Reset* if the peer
    /// is not taking its output either.
    #[error("the peer sent nothing for timeouts.read")]
    ReadTimeout,
    /// A frame stayed incomplete for `timeouts.frame`.
    #[error("a frame took longer than timeouts.frame")]
    FrameTimeout,
    /// The peer acknowledged nothing for `timeouts.write`. *Reset*.
    #[error("the peer took no output for timeouts.write")]
    WriteTimeout,
    /// More was written on top of a backlog above `limits.max_write_buffer`. *Reset*.
    #[error("the peer is more than limits.max_write_buffer behind")]
    SlowConsumer,
    /// The server ran short of `limits.max_buffered`, and this connection was among the largest
    /// whose peers didn't keep up. *Reset*.
    #[error("it held the most when the server ran short of limits.max_buffered")]
    MemoryLimit,
    /// The server ran out of descriptors, and this connection's peer took none of its queued files. *Reset*.
    #[error("it kept files open when the server ran out of descriptors")]
    DescriptorLimit,
    /// The service aborted it. *Reset*.
    #[error("aborted by the service")]
    Aborted,
    /// A [`Reply`](crate::Reply) was dropped, and with it the output that was to follow it.
    #[error("a deferred reply was dropped")]
    ReplyDropped,
    /// An outbound connection reached none of its addresses, and sent nothing.
    #[error("{0}")]
    ConnectFailed(io::Error),
    /// The peer broke the rules of TLS, or a certificate was refused. Unsent output was dropped.
    #[error("TLS failed: {0}")]
    Tls(Box<dyn Error + Send + Sync>),
    /// The client's PROXY header was missing or malformed. The service never sees this. *Reset*.
    #[error("it sent no valid PROXY header")]
    ProxyHeader,
    /// The client's address was at `limits.max_connections_per_ip`. The service never sees this. *Reset*.
    #[error("its address is at limits.max_connections_per_ip")]
    AddressLimit,
    /// A PROXY header or a TLS handshake took longer than `timeouts.handshake`. *Reset*.
    #[error("the handshake took longer than timeouts.handshake")]
    HandshakeTimeout,
    /// The socket failed, usually because the peer reset it. *Reset*.
    #[error("{0}")]
    Io(io::Error),
}

macro_rules! labels {
    ($($variant:ident: $label:literal,)*) => {
        /// The values of the metric label `reason`.
        pub(crate) const LABELS: [&str; [$($label),*].len()] = [$($label),*];

        /// The position of this reason in `LABELS`.
        pub(crate) fn label(&self) -> usize {
            enum Index { $($variant),* }
            match self { $(Self::$variant { .. } => Index::$variant as usize),* }
        }
    };
}

impl CloseReason {
    labels! {
        PeerClosed: "peer_closed", Truncated: "truncated", Closed: "closed", Shutdown: "shutdown",
        HandedOver: "handed_over", LeftBehind: "left_behind",
        Failed: "failed", Panicked: "panicked", FrameTooLarge: "frame_too_large",
        IdleTimeout: "idle_timeout", FrameTimeout: "frame_timeout", WriteTimeout: "write_timeout",
        SlowConsumer: "slow_consumer", MemoryLimit: "memory_limit", Aborted: "aborted",
        ReplyDropped: "reply_dropped", ConnectFailed: "connect_failed", Tls: "tls",
        HandshakeTimeout: "handshake_timeout", ProxyHeader: "proxy_header",
        AddressLimit: "address_limit", ReadTimeout: "read_timeout",
        DescriptorLimit: "descriptor_limit", Io: "io",
    }

    /// Whether the stream broke off, so that either side may have missed some of it. That is so
    /// for every reason but `PeerClosed`, `Closed`, `HandedOver` and `Shutdown`. A proxy passes
    /// this on with [`abort`](crate::Stream::abort).
    pub fn is_broken(&self) -> bool {
        use CloseReason::*;
        !matches!(self, PeerClosed | Closed | HandedOver | Shutdown)
    }

    /// This reason if it is a failure, and otherwise the later one.
    pub(super) fn or(self, later: Self) -> Self {
        if self.is_broken() { self } else { later }
    }

    /// The reason when a callback returns `error`.
    pub(crate) fn from_error(error: Box<dyn Error + Send + Sync>) -> Self {
        if error.is::<FrameTooLarge>() {
            Self::FrameTooLarge
        } else {
            Self::Failed(error)
        }
    }

    /// Whether an operator should hear of it: a limit acted, or the service gave up.
    pub(crate) fn deserves_warning(&self) -> bool {
        use CloseReason::*;
        matches!(
            self,
            Failed(_)
                | FrameTooLarge
                | FrameTimeout
                | WriteTimeout
                | SlowConsumer
                | MemoryLimit
                | DescriptorLimit
                | ReplyDropped
                | ConnectFailed(_)
                | Tls(_)
                | HandshakeTimeout
                | ProxyHeader
                | AddressLimit
        )
    }
}
