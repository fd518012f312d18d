//! Responses.

use crate::request::Request;
use coreloop::{Stream, Time};
use httpdate::HttpDate;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Its code and its reason, as in a status line. With the line feed it is a body too.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Status(&'static str);

impl Status {
    pub(crate) const OK: Self = Self("200 OK\r\n");
    pub(crate) const PARTIAL: Self = Self("206 Partial Content\r\n");
    pub(crate) const MOVED: Self = Self("301 Moved Permanently\r\n");
    pub(crate) const BAD_REQUEST: Self = Self("400 Bad Request\r\n");
    pub(crate) const FORBIDDEN: Self = Self("403 Forbidden\r\n");
    pub(crate) const NOT_FOUND: Self = Self("404 Not Found\r\n");
    const NOT_ALLOWED: Self = Self("405 Method Not Allowed\r\n");
    pub(crate) const BODY_TOO_LARGE: Self = Self("413 Content Too Large\r\n");
    pub(crate) const TARGET_TOO_LONG: Self = Self("414 URI Too Long\r\n");
    pub(crate) const BAD_RANGE: Self = Self("416 Range Not Satisfiable\r\n");
    pub(crate) const HEAD_TOO_LARGE: Self = Self("431 Request Header Fields Too Large\r\n");
    pub(crate) const UNAVAILABLE: Self = Self("503 Service Unavailable\r\n");

    pub(crate) fn code(self) -> u64 {
        self.0
            .bytes()
            .take(3)
            .fold(0, |code, digit| 10 * code + u64::from(digit - b'0'))
    }
}

pub(crate) struct Response {
    pub(crate) status: Status,
    /// Whole lines, beside those that every response has.
    headers: String,
    content: Content,
}

pub(crate) enum Content {
    Text(&'static str),
    File {
        file: Arc<File>,
        range: Range<u64>,
        kind: &'static str,
    },
}

impl Response {
    pub(crate) fn new(status: Status, content: Content) -> Self {
        Self {
            status,
            headers: String::new(),
            content,
        }
    }

    pub(crate) fn not_allowed(methods: &str) -> Self {
        Self::from(Status::NOT_ALLOWED).with("Allow", methods)
    }

    /// `value` must have no control characters.
    pub(crate) fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.reserve(128);
        self.headers.extend([name, ": ", value, "\r\n"]);
        self
    }
}

impl From<Status> for Response {
    fn from(status: Status) -> Self {
        Self::new(status, Content::Text(status.0))
    }
}

/// Writes responses, with a date that it formats once a second.
#[derive(Default)]
pub(crate) struct Responder {
    date: String,
    date_ends: Time,
    head: String,
}

impl Responder {
    /// Returns the length of the body that it has queued.
    #[inline]
    pub(crate) fn send(
        &mut self,
        stream: &mut Stream,
        now: Time,
        request: &Request,
        response: Response,
    ) -> u64 {
        let (kind, len) = match &response.content {
            Content::Text(text) => ("text/plain; charset=utf-8", text.len() as u64),
            Content::File { range, kind, .. } => (*kind, range.end - range.start),
        };
        let keep_alive =
            request.keep_alive && response.status != Status::BAD_REQUEST && !stream.is_draining();
        self.refresh_date(now);
        let head = &mut self.head;
        head.clear();
        *head += "HTTP/1.1 ";
        *head += response.status.0;
        *head += &self.date;
        *head += &response.headers;
        *head += "Content-Type: ";
        *head += kind;
        *head += "\r\nContent-Length: ";
        *head += itoa::Buffer::new().format(len);
        *head += match keep_alive {
            false => "\r\nConnection: close\r\n\r\n",
            true if request.is_http_1_0 => "\r\nConnection: keep-alive\r\n\r\n",
            true => "\r\n\r\n",
        };
        stream.write(head);
        let has_body = request.method != "HEAD";
        match response.content {
            Content::Text(text) if has_body => stream.write(text),
            Content::File { file, range, .. } if has_body => stream.write_file(file, range),
            _ => {}
        }
        if !keep_alive {
            stream.close();
        }
        if has_body { len } else { 0 }
    }

    fn refresh_date(&mut self, now: Time) {
        if now >= self.date_ends {
            let wall = SystemTime::now();
            let fraction = wall
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .subsec_nanos();
            self.date = format!("Date: {}\r\n", HttpDate::from(wall));
            self.date_ends = now + (Duration::from_secs(1) - Duration::from_nanos(fraction.into()));
        }
    }
}
