//! Why a task's read or write did not succeed.

use crate::conn::{CloseReason, FrameTooLarge};
use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;

/// Why a call on an [`AsyncConn`](super::AsyncConn) has failed.
///
/// A handler can pass any of these on with `?`. Its connection's `Eof` and `Draining` then count as
/// an ordinary close, and are not logged as failures.
///
/// ```
/// # use doctest::*;
/// use coreloop::task::ConnError;
///
/// async fn count_lines(mut conn: AsyncConn) -> Result {
///     let mut count = 0;
///     loop {
///         match conn.line(80).await {
///             Ok(_) => count += 1,
///             Err(ConnError::Eof) => return Ok(writeln!(conn, "{count} lines")),
///             Err(error) => return Err(error.into()),
///         }
///     }
/// }
///
/// # let server = serve_async(count_lines);
/// let client = server.connect();
/// client.send("a\nb\n");
/// client.shutdown_write();
/// assert_eq!(client.read_text(), "2 lines\n");
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnError {
    /// The peer has ended its input, and all of it has been read. The connection still takes output.
    #[error("the peer has ended its input")]
    Eof,
    /// The peer has ended its input in the middle of a frame. The rest can still be read.
    #[error("the peer's input ended in the middle of a frame")]
    Truncated,
    /// The server is shutting down, and the peer is between requests. The connection still takes
    /// output, such as a goodbye. See [`delay_drain`](super::AsyncConn::delay_drain).
    #[error("the server is shutting down")]
    Draining,
    /// The frame is longer than the call allows. Nothing has been taken.
    #[error(transparent)]
    FrameTooLarge(#[from] FrameTooLarge),
    /// A decoder has refused the input, or the connection could not do what was asked.
    #[error("{0}")]
    Failed(Box<dyn Error + Send + Sync>),
    /// The connection has ended, as by a timeout or a reset, or could not be made.
    #[error("{0}")]
    Closed(Arc<CloseReason>),
}

impl ConnError {
    pub(super) fn of_decoder(error: Box<dyn Error + Send + Sync>) -> Self {
        (error.downcast()).map_or_else(Self::Failed, |error| Self::FrameTooLarge(*error))
    }

    /// The `ConnError` that `error` is, or wraps as an `io::Error`.
    pub(super) fn within<'a>(error: &'a (dyn Error + Send + Sync + 'static)) -> Option<&'a Self> {
        let wrapped = error.downcast_ref().and_then(io::Error::get_ref);
        wrapped.unwrap_or(error).downcast_ref()
    }
}

impl From<ConnError> for io::Error {
    fn from(error: ConnError) -> Self {
        use CloseReason::*;
        let kind = match &error {
            ConnError::Eof | ConnError::Truncated => ErrorKind::UnexpectedEof,
            ConnError::Draining => ErrorKind::ConnectionAborted,
            ConnError::FrameTooLarge(_) | ConnError::Failed(_) => ErrorKind::InvalidData,
            ConnError::Closed(reason) => match &**reason {
                Io(cause) | ConnectFailed(cause) => cause.kind(),
                IdleTimeout | ReadTimeout | FrameTimeout | WriteTimeout | HandshakeTimeout => {
                    ErrorKind::TimedOut
                }
                Truncated => ErrorKind::UnexpectedEof,
                _ => ErrorKind::ConnectionAborted,
            },
        };
        Self::new(kind, error)
    }
}
