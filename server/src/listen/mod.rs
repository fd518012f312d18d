//! From an address in the settings to an accepted socket with a worker chosen for it.

mod acceptor;
mod inherited;
mod limiter;
mod listener_set;
mod placement;
mod socket_file;
mod spare_fds;

pub(crate) use acceptor::{Accepted, Acceptor, Accepts, Listener};
pub(crate) use inherited::{BoundBy, Inherited};
pub(crate) use limiter::ConnLimiter;
pub(crate) use listener_set::ListenerSet;
pub(crate) use placement::Placement;
