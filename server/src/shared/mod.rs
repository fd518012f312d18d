//! What all workers of a server share.

pub(crate) mod blocking;
pub(crate) mod budget;
pub(crate) mod cause;
pub(crate) mod cores;
pub(crate) mod environment;
mod job_queue;
pub(crate) mod messages;
pub(crate) mod ordered_queues;
pub(crate) mod per_ip;
pub(crate) mod resources;
pub(crate) mod serial_queue;
pub(crate) mod state;
pub(crate) mod status;
pub(crate) mod topics;
#[cfg(feature = "upgrade")]
pub(crate) mod upgrade;
