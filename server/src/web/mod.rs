//! The protocols of the web: HTTP/1.1, HTTP/2 and gRPC with the cargo feature `http`, and WebSocket with
//! the feature `websocket`.

#[cfg(feature = "http")]
mod tower;
#[cfg(feature = "websocket")]
pub mod websocket;

#[cfg(feature = "http")]
pub use tower::{HttpService, HttpSession, Peer, PeerTls, RequestBody, http, peer};
