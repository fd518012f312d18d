//! Responses.

use crate::request::Request;
use crate::status::Status;
use coreloop::{Stream, Time};
use httpdate::HttpDate;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(crate) struct Response {
    pub(crate) status: Status,
    /// The header lines beyond those that every response has, each with its CRLF.
    headers: String,
    content: Content,
}

pub(crate) enum Content {
    /// No body, and no header that describes one.
    None,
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
        self.headers.reserve(160);
        self.headers.extend([name, ": ", value, "\r\n"]);
        self
    }
}

/// The body repeats the status, where the status allows a body.
impl From<Status> for Response {
    fn from(status: Status) -> Self {
        match status {
            Status::NOT_MODIFIED => Self::new(status, Content::None),
            _ => Self::new(status, Content::Text(status.line())),
        }
    }
}

/// Writes responses. The `Date` header is formatted once a second.
#[derive(Default)]
pub(crate) struct Responder {
    date: String,
    date_ends: Time,
    head: String,
}

impl Responder {
    /// Queues `response` on `stream`, and returns the length of its body.
    #[inline]
    pub(crate) fn send(
        &mut self,
        stream: &mut Stream,
        now: Time,
        request: &Request,
        response: Response,
    ) -> u64 {
        let (kind, len) = match &response.content {
            Content::None => (None, 0),
            Content::Text(text) => (Some("text/plain; charset=utf-8"), text.len() as u64),
            Content::File { range, kind, .. } => (Some(*kind), range.end - range.start),
        };
        let keep_alive =
            request.keep_alive && response.status != Status::BAD_REQUEST && !stream.is_draining();
        self.refresh_date(now);
        let head = &mut self.head;
        head.clear();
        *head += "HTTP/1.1 ";
        *head += response.status.line();
        *head += &self.date;
        *head += &response.headers;
        if let Some(kind) = kind {
            *head += "Content-Type: ";
            *head += kind;
            *head += "\r\nContent-Length: ";
            *head += itoa::Buffer::new().format(len);
            *head += "\r\n";
        }
        *head += match keep_alive {
            false => "Connection: close\r\n\r\n",
            true if request.is_http_1_0 => "Connection: keep-alive\r\n\r\n",
            true => "\r\n",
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
