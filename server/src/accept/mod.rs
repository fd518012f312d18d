//! From an address in the settings to an accepted socket with a worker chosen for it.

mod acceptor;
mod census;
mod entrance;
mod listener;
mod placement;
mod seats;
mod socket_file;

pub(crate) use acceptor::{Accepted, Acceptor, Accepts};
pub(crate) use census::Census;
pub(crate) use entrance::Entrance;
pub use entrance::ListenerId;
pub(crate) use listener::{Listener, Listeners};
pub(crate) use placement::Placement;
pub(crate) use seats::Seats;
pub(crate) use socket_file::SocketFile;
