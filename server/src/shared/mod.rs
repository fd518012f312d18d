//! What all workers of a server share.

pub(crate) mod blocking;
pub(crate) mod cores;
pub(crate) mod environment;
pub(crate) mod resources;
