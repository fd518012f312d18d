//! The heads of the handshake's request and response, as bytes.

use super::rejection::Rejection;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, Version, header};
use httparse::{EMPTY_HEADER, Status};

/// The most bytes in a head.
pub(super) const MAX_HEAD: usize = 16 << 10;
const MAX_HEADERS: usize = 100;

/// The HTTP request with which a client asks for a WebSocket.
///
/// This needs the cargo feature `websocket`.
pub type Request = http::Request<()>;

/// A head and its length, or `None` if it is incomplete.
type Parsed<T> = Result<Option<(T, usize)>, Rejection>;

/// Fails if the head is malformed, or doesn't end within `max` bytes.
pub(super) fn parse_request(bytes: &[u8], max: usize) -> Parsed<Request> {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    let Some(len) = length(bytes, max, |bytes| head.parse(bytes))? else {
        return Ok(None);
    };
    let builder = http::Request::builder()
        .method(head.method.unwrap_or_default())
        .uri(head.path.unwrap_or_default())
        .version(match head.version {
            Some(1) => Version::HTTP_11,
            _ => Version::HTTP_10,
        });
    let mut request = builder.body(()).map_err(malformed)?;
    *request.headers_mut() = header_map(head.headers)?;
    Ok(Some((request, len)))
}

/// Like [`parse_request`].
pub(super) fn parse_response(bytes: &[u8], max: usize) -> Parsed<Response<()>> {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Response::new(&mut headers);
    let Some(len) = length(bytes, max, |bytes| head.parse(bytes))? else {
        return Ok(None);
    };
    let builder = Response::builder().status(head.code.unwrap_or_default());
    let mut response = builder.body(()).map_err(malformed)?;
    *response.headers_mut() = header_map(head.headers)?;
    Ok(Some((response, len)))
}

fn length<'a>(
    bytes: &'a [u8],
    max: usize,
    parse: impl FnOnce(&'a [u8]) -> httparse::Result<usize>,
) -> Result<Option<usize>, Rejection> {
    match parse(&bytes[..bytes.len().min(max)]) {
        Ok(Status::Complete(len)) => Ok(Some(len)),
        Ok(Status::Partial) if bytes.len() < max => Ok(None),
        Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => Err(Rejection::new(
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            format!("the head has more than {max} bytes or {MAX_HEADERS} headers"),
        )),
        Err(error) => Err(malformed(error)),
    }
}

fn header_map(headers: &[httparse::Header]) -> Result<HeaderMap, Rejection> {
    let convert = |header: &httparse::Header| {
        let name = HeaderName::try_from(header.name).map_err(malformed)?;
        let value = HeaderValue::from_bytes(header.value).map_err(malformed)?;
        Ok((name, value))
    };
    headers.iter().map(convert).collect()
}

fn malformed(error: impl std::fmt::Display) -> Rejection {
    let reason = format!("the head is malformed: {error}");
    Rejection::new(StatusCode::BAD_REQUEST, reason)
}

/// A head with this first line. Names are capitalized as in the RFC, since some small clients
/// compare them exactly.
pub(super) fn write(first_line: &str, headers: &HeaderMap) -> Vec<u8> {
    let mut head = Vec::with_capacity(256);
    head.extend_from_slice(first_line.as_bytes());
    for (name, value) in headers {
        head.extend_from_slice(b"\r\n");
        for word in name.as_str().split_inclusive('-') {
            let start = head.len();
            head.extend_from_slice(
                if word == "websocket-" {
                    "WebSocket-"
                } else {
                    word
                }
                .as_bytes(),
            );
            head[start].make_ascii_uppercase();
        }
        head.extend_from_slice(b": ");
        head.extend_from_slice(value.as_bytes());
    }
    head.extend_from_slice(b"\r\n\r\n");
    head
}

/// The whole response, after which the connection closes.
pub(super) fn write_rejection(rejection: Rejection) -> Vec<u8> {
    let (mut parts, body) = rejection.into_response().into_parts();
    (parts.headers).insert(header::CONTENT_LENGTH, body.len().into());
    (parts.headers).append(header::CONNECTION, HeaderValue::from_static("close"));
    let head = write(&format!("HTTP/1.1 {}", parts.status), &parts.headers);
    [head, body.into_bytes()].concat()
}
