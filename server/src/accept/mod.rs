//! From an address in the settings to an accepted socket with a worker chosen for it.

mod acceptor;
mod bound;
mod census;
mod entrance;
mod inherited;
mod placement;
mod seats;
mod socket_file;

pub(crate) use acceptor::{Accepted, Acceptor, Accepts, Listener};
pub(crate) use bound::Bound;
pub(crate) use census::Census;
pub(crate) use entrance::Entrance;
pub(crate) use inherited::{Inherited, Origin};
pub(crate) use placement::Placement;
pub(crate) use seats::Seats;
