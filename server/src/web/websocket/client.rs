//! The client's side of the handshake. Nothing here does I/O.

use super::handshake::{self, VERSION, ascii_value, list, only};
use super::head::{self, Request};
use super::options::Options;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::header::{
    HOST, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_EXTENSIONS, SEC_WEBSOCKET_KEY,
    SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION,
};
use http::{HeaderMap, Method, Response, StatusCode};

pub(super) struct ClientHandshake {
    first_line: String,
    headers: HeaderMap,
    needs_tls: bool,
}

impl ClientHandshake {
    pub(super) fn new(request: Request, nonce: [u8; 16]) -> Result<Self, &'static str> {
        let (request, ()) = request.into_parts();
        let (uri, mut headers) = (request.uri, request.headers);
        if request.method != Method::GET {
            return Err("a request for a WebSocket must be a GET");
        }
        if headers.contains_key(SEC_WEBSOCKET_EXTENSIONS) {
            return Err("WebSocket extensions are not supported; leave out that header");
        }
        let authority = uri.authority().map(|authority| authority.as_str());
        if authority.is_some_and(|authority| authority.contains('@')) {
            return Err("a WebSocket's URL cannot have a user; send an Authorization header");
        }
        if !headers.contains_key(HOST) {
            let host =
                authority.ok_or("a request for a WebSocket needs a URL such as ws://host/")?;
            headers.insert(HOST, ascii_value(host));
        }
        headers.extend(handshake::upgrade_headers());
        headers.insert(SEC_WEBSOCKET_VERSION, VERSION);
        headers.insert(SEC_WEBSOCKET_KEY, ascii_value(&BASE64.encode(nonce)));
        let path = Some(uri.path()).filter(|path| !path.is_empty());
        let query = uri.query().map(|query| format!("?{query}"));
        let (path, query) = (path.unwrap_or("/"), query.unwrap_or_default());
        let scheme = uri.scheme_str().unwrap_or_default().to_ascii_lowercase();
        Ok(Self {
            first_line: format!("GET {path}{query} HTTP/1.1"),
            headers,
            needs_tls: scheme == "wss" || scheme == "https",
        })
    }

    /// The request's head. It offers the subprotocols of `options`, unless it has its own.
    pub(super) fn request(
        &mut self,
        options: &Options,
        has_tls: bool,
    ) -> Result<Vec<u8>, &'static str> {
        if self.needs_tls && !has_tls {
            return Err("a wss:// URL needs an Endpoint with TLS");
        }
        if !options.protocols.is_empty() {
            let offer = ascii_value(&options.protocols.join(", "));
            self.headers.entry(SEC_WEBSOCKET_PROTOCOL).or_insert(offer);
        }
        Ok(head::write(&self.first_line, &self.headers))
    }

    /// Returns the subprotocol that the server has chosen.
    pub(super) fn check(&self, response: &Response<()>) -> Result<Option<String>, String> {
        let (status, headers) = (response.status(), response.headers());
        let key = only(&self.headers, SEC_WEBSOCKET_KEY).unwrap_or_default();
        let mut chosen = list(headers, SEC_WEBSOCKET_PROTOCOL);
        let protocol = chosen.next();
        let is_offered = |name| list(&self.headers, SEC_WEBSOCKET_PROTOCOL).any(|one| one == name);
        let fault = if status != StatusCode::SWITCHING_PROTOCOLS {
            return Err(format!("the server refused the WebSocket with {status}"));
        } else if !handshake::is_upgrade(headers) {
            "lacks Upgrade: websocket or Connection: Upgrade"
        } else if only(headers, SEC_WEBSOCKET_ACCEPT) != Some(handshake::accept_key(key).as_bytes())
        {
            "has a wrong Sec-WebSocket-Accept"
        } else if list(headers, SEC_WEBSOCKET_EXTENSIONS).next().is_some() {
            "names an extension that was not offered"
        } else if chosen.next().is_some() || !protocol.is_none_or(is_offered) {
            "names a subprotocol that was not offered"
        } else {
            return Ok(protocol.map(|name| String::from_utf8_lossy(name).into()));
        };
        Err(format!("the server's response {fault}"))
    }
}

#[cfg(feature = "upgrade")]
impl ClientHandshake {
    pub(super) fn save(&self) -> crate::saved::websocket::Request {
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| (name.to_string(), value.as_bytes().to_vec().into()));
        crate::saved::websocket::Request {
            first_line: self.first_line.clone(),
            headers: headers.collect(),
            needs_tls: self.needs_tls,
        }
    }

    pub(super) fn restore(saved: crate::saved::websocket::Request) -> crate::error::Result<Self> {
        let mut headers = HeaderMap::new();
        for (name, value) in saved.headers {
            headers.try_append(
                http::HeaderName::try_from(name)?,
                value.into_vec().try_into()?,
            )?;
        }
        Ok(Self {
            first_line: saved.first_line,
            headers,
            needs_tls: saved.needs_tls,
        })
    }
}
