//! Deciding whether a request may become a WebSocket. Nothing here does I/O.

use super::options::Options;
use super::rejection::Rejection;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::header::{
    ALLOW, CONNECTION, CONTENT_LENGTH, HOST, ORIGIN, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY,
    SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version};
use sha1::{Digest, Sha1};

pub(super) const VERSION: HeaderValue = HeaderValue::from_static("13");

/// What the response with status 101 must say.
#[derive(Debug)]
pub(crate) struct Accepted {
    pub(crate) headers: HeaderMap,
    /// The chosen subprotocol, which `headers` names too.
    pub(crate) protocol: Option<String>,
}

/// Judges a request. Extensions, such as compression, are declined by not naming them.
pub(crate) fn accept(
    method: &Method,
    version: Version,
    headers: &HeaderMap,
    options: &Options,
) -> Result<Accepted, Rejection> {
    check_upgrade(method, version, headers)?;
    let key = only(headers, SEC_WEBSOCKET_KEY)
        .filter(|key| BASE64.decode(key).is_ok_and(|nonce| nonce.len() == 16))
        .ok_or_else(|| Rejection::bad_request("expected one Sec-WebSocket-Key of 16 bytes"))?;
    let host = only(headers, HOST).ok_or_else(|| Rejection::bad_request("expected one Host"))?;
    let is_allowed = |origin: &HeaderValue| allows_origin(options, origin.as_bytes(), host);
    if !headers.get_all(ORIGIN).iter().all(is_allowed) {
        let reason = "the Origin differs from Host, and is not among the allowed origins";
        return Err(Rejection::new(StatusCode::FORBIDDEN, reason));
    }

    let is_offered =
        |name: &&String| list(headers, SEC_WEBSOCKET_PROTOCOL).any(|one| one == name.as_bytes());
    let protocol = options.protocols.iter().find(is_offered).cloned();
    let mut headers = upgrade_headers();
    headers.insert(SEC_WEBSOCKET_ACCEPT, accept_key(key));
    if let Some(protocol) = &protocol {
        headers.insert(SEC_WEBSOCKET_PROTOCOL, ascii_value(protocol));
    }
    Ok(Accepted { headers, protocol })
}

fn check_upgrade(method: &Method, version: Version, headers: &HeaderMap) -> Result<(), Rejection> {
    let upgrade_required = |reason| {
        Rejection::new(StatusCode::UPGRADE_REQUIRED, reason)
            .header(UPGRADE, HeaderValue::from_static("websocket"))
            .header(CONNECTION, HeaderValue::from_static("Upgrade"))
            .header(SEC_WEBSOCKET_VERSION, VERSION)
    };
    let has_body = headers.contains_key(TRANSFER_ENCODING)
        || list(headers, CONTENT_LENGTH).any(|len| len != b"0");
    if method != Method::GET {
        let rejection = Rejection::new(StatusCode::METHOD_NOT_ALLOWED, "a WebSocket needs GET");
        Err(rejection.header(ALLOW, HeaderValue::from_static("GET")))
    } else if version != Version::HTTP_11 {
        Err(Rejection::bad_request("a WebSocket needs HTTP/1.1"))
    } else if !is_upgrade(headers) {
        Err(upgrade_required(
            "expected Upgrade: websocket and Connection: Upgrade; a proxy must pass both on",
        ))
    } else if only(headers, SEC_WEBSOCKET_VERSION) != Some(b"13") {
        Err(upgrade_required("expected Sec-WebSocket-Version: 13"))
    } else if has_body {
        Err(Rejection::bad_request(
            "a request for a WebSocket has no body",
        ))
    } else {
        Ok(())
    }
}

fn allows_origin(options: &Options, origin: &[u8], host: &[u8]) -> bool {
    let is_listed =
        |allowed: &String| origin.eq_ignore_ascii_case(allowed.trim_end_matches('/').as_bytes());
    options.allows_any_origin || options.origins.iter().any(is_listed) || is_same_host(origin, host)
}

/// Whether both name the same host and port. Either may leave out the usual port of the origin's scheme.
fn is_same_host(origin: &[u8], host: &[u8]) -> bool {
    let (origin, host) = (str::from_utf8(origin), str::from_utf8(host));
    let (Ok(Some((scheme, authority))), Ok(host)) = (origin.map(|all| all.split_once("://")), host)
    else {
        return false;
    };
    let usual_port = match scheme {
        "https" | "wss" => ":443",
        _ => ":80",
    };
    let [authority, host] = [authority.trim_end_matches('/'), host]
        .map(|name| name.strip_suffix(usual_port).unwrap_or(name));
    authority.eq_ignore_ascii_case(host)
}

/// The headers that both the request and the response have.
pub(super) fn upgrade_headers() -> HeaderMap {
    HeaderMap::from_iter([
        (UPGRADE, HeaderValue::from_static("websocket")),
        (CONNECTION, HeaderValue::from_static("Upgrade")),
    ])
}

pub(super) fn is_upgrade(headers: &HeaderMap) -> bool {
    let has = |name, word: &[u8]| list(headers, name).any(|one| one.eq_ignore_ascii_case(word));
    has(UPGRADE, b"websocket") && has(CONNECTION, b"upgrade")
}

/// The `Sec-WebSocket-Accept` that answers a `Sec-WebSocket-Key`.
pub(super) fn accept_key(key: &[u8]) -> HeaderValue {
    let hash = Sha1::new()
        .chain_update(key)
        .chain_update("258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
    ascii_value(&BASE64.encode(hash.finalize()))
}

/// For text that is known to be printable ASCII.
pub(super) fn ascii_value(text: &str) -> HeaderValue {
    HeaderValue::from_str(text).expect("printable ASCII is a valid header value")
}

/// The value of a header that is there exactly once.
pub(super) fn only(headers: &HeaderMap, name: HeaderName) -> Option<&[u8]> {
    let mut values = headers.get_all(name).into_iter();
    let first = values.next()?;
    (values.next().is_none()).then(|| first.as_bytes().trim_ascii())
}

/// The items of a header that is a list with commas, and may be spread over several lines.
pub(super) fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    let items = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    (items.map(<[u8]>::trim_ascii)).filter(|item| !item.is_empty())
}
