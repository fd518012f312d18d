//! Connections, without the service: nothing here is generic or runs a callback.

mod buffers;
mod close_reason;
mod connection;
mod deadlines;
mod id;
mod input;
mod life;
mod output;
mod receiving;
mod sending;
mod stream;
mod table;
mod transport;

pub use close_reason::CloseReason;
pub(crate) use connection::{Pause, Rules};
pub use id::{ConnId, Missing};
pub use input::{FrameTooLarge, Input};
pub(crate) use receiving::Progress;
pub use stream::Stream;
pub(crate) use table::Table;
pub(crate) use transport::Transport;
