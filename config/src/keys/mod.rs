//! The keys of the settings.
//!
//! To add one, give it a field in `settings`, a row in `all` or `limits`, and a line in
//! `server.toml`. Files, variables, flags, validation and printing all follow from the row.

pub(crate) mod all;
pub(crate) mod key;
pub(crate) mod limits;
