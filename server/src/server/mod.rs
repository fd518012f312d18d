//! A whole server, from start-up to shutdown.

pub(crate) mod admin;
pub(crate) mod builder;
mod check;
pub(crate) mod dispatcher;
pub(crate) mod running;
