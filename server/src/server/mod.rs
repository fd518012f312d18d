//! A whole server, from start-up to shutdown.

mod admin;
pub(crate) mod builder;
mod check;
pub(crate) mod dispatcher;
pub(crate) mod launch;
pub(crate) mod reload;
pub(crate) mod running;
mod stalls;
mod worker_set;
