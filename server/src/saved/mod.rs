//! What one process sends to the next in an upgrade. `docs/upgrade-format.md` describes every byte.
//!
//! Nothing here uses the engine's own types, so that those can change while the format stays.

pub(crate) mod ids;
pub(crate) mod items;
pub(crate) mod records;
#[cfg(feature = "websocket")]
pub(crate) mod websocket;
pub(crate) mod wire;
