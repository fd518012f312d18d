//! From an address in the settings to an accepted socket with a worker chosen for it.

mod acceptor;
mod listener;
mod placement;
mod seats;

pub(crate) use acceptor::{Accepted, Acceptor, Accepts};
pub use listener::ListenerId;
pub(crate) use listener::{Listener, Listeners};
pub(crate) use placement::Placement;
pub(crate) use seats::Seats;
