//! Settings for coreloop servers.
