//! What only a server that owns its process does: signals, systemd and upgrades.

pub(crate) mod control;
pub(crate) mod signals;
mod systemd;
pub(crate) mod upgrade;
