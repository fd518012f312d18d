//! The protocols of the web, each behind a cargo feature of its name.

#[cfg(feature = "websocket")]
pub mod websocket;
