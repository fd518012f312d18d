//! What only a server that owns its process does: signals, systemd and upgrades.

pub(crate) mod control;
#[cfg(feature = "upgrade")]
pub(crate) mod handover;
mod parent;
pub(crate) mod predecessor;
pub(crate) mod signals;
pub(crate) mod successor;
mod systemd;
pub(crate) mod upgrade;
