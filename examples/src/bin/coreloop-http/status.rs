//! Status codes.

/// A code and its reason phrase, as they end a status line.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Status(&'static str);

impl Status {
    pub(crate) const OK: Self = Self("200 OK\r\n");
    pub(crate) const PARTIAL: Self = Self("206 Partial Content\r\n");
    pub(crate) const MOVED: Self = Self("301 Moved Permanently\r\n");
    pub(crate) const NOT_MODIFIED: Self = Self("304 Not Modified\r\n");
    pub(crate) const BAD_REQUEST: Self = Self("400 Bad Request\r\n");
    pub(crate) const FORBIDDEN: Self = Self("403 Forbidden\r\n");
    pub(crate) const NOT_FOUND: Self = Self("404 Not Found\r\n");
    pub(crate) const NOT_ALLOWED: Self = Self("405 Method Not Allowed\r\n");
    pub(crate) const PRECONDITION_FAILED: Self = Self("412 Precondition Failed\r\n");
    pub(crate) const BODY_TOO_LARGE: Self = Self("413 Content Too Large\r\n");
    pub(crate) const TARGET_TOO_LONG: Self = Self("414 URI Too Long\r\n");
    pub(crate) const BAD_RANGE: Self = Self("416 Range Not Satisfiable\r\n");
    pub(crate) const HEAD_TOO_LARGE: Self = Self("431 Request Header Fields Too Large\r\n");
    pub(crate) const UNAVAILABLE: Self = Self("503 Service Unavailable\r\n");

    /// The code, the reason phrase and CRLF.
    pub(crate) fn line(self) -> &'static str {
        self.0
    }

    pub(crate) fn code(self) -> u64 {
        self.0
            .bytes()
            .take(3)
            .fold(0, |code, digit| 10 * code + u64::from(digit - b'0'))
    }
}
