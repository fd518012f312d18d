//! The answer to a request that does not become a WebSocket.

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use std::borrow::Cow;

/// An HTTP response that refuses a WebSocket. A `StatusCode` converts to one.
///
/// This needs the cargo feature `websocket`.
///
/// ```
/// # use doctest::*;
/// use coreloop::web::websocket::http::{HeaderValue, header};
/// # use coreloop::web::websocket::*;
///
/// # struct Private;
/// # impl Handler for Private {
/// # type Session = ();
/// # type Event = ();
/// # fn on_message(&mut self, _: &mut Socket<Self>, _: &mut (), _: Message) -> Result { Ok(()) }
/// fn on_request(&mut self, _: &Stream, request: &Request) -> Result<(), Rejection> {
///     if request.headers().contains_key(header::AUTHORIZATION) {
///         return Ok(());
///     }
///     let rejection = Rejection::new(StatusCode::UNAUTHORIZED, "log in first");
///     Err(rejection.header(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
/// }
/// # }
///
/// # let server = TestServer::new(Config::default(), |_| Ok(WebSocket::new(Private)))?;
/// assert!(Browser::open(&server, "/").response.starts_with("HTTP/1.1 401"));
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{status}: {reason}")]
pub struct Rejection {
    status: StatusCode,
    reason: Cow<'static, str>,
    headers: Vec<(HeaderName, HeaderValue)>,
}

impl Rejection {
    /// `reason` is sent as the body, in plain text.
    pub fn new(status: StatusCode, reason: impl Into<Cow<'static, str>>) -> Self {
        Self {
            status,
            reason: reason.into(),
            headers: Vec::new(),
        }
    }

    /// Adds a header to the response.
    #[must_use]
    pub fn header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.push((name, value));
        self
    }

    pub(super) fn bad_request(reason: &'static str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub(super) fn reason(&self) -> &str {
        &self.reason
    }

    pub(crate) fn into_response(self) -> Response<String> {
        let mut response = Response::new(format!("{}\n", self.reason));
        *response.status_mut() = self.status;
        *response.headers_mut() = HeaderMap::from_iter(self.headers);
        let plain_text = HeaderValue::from_static("text/plain; charset=utf-8");
        (response.headers_mut()).insert(http::header::CONTENT_TYPE, plain_text);
        response
    }
}

impl From<StatusCode> for Rejection {
    fn from(status: StatusCode) -> Self {
        Self::new(status, status.canonical_reason().unwrap_or_default())
    }
}
