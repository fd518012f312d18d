//! What only a server that owns its process does: signals, systemd and upgrades.

pub(crate) mod signals;
pub(crate) mod systemd;
pub(crate) mod upgrade;
