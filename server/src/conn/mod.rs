//! Connections, without the service: nothing here is generic or runs a callback.

mod buffers;
mod close_reason;
mod connection;
mod deadlines;
mod extras;
mod filters;
mod id;
mod input;
mod life;
mod link;
mod opening;
mod output;
mod pipe;
mod proxy_header;
mod rate;
mod receiving;
mod reply;
mod secure;
mod sending;
mod stream;
mod table;
mod transport;

pub use close_reason::CloseReason;
pub(crate) use connection::{Connection, Pause, Rules};
pub use id::{ConnId, Missing};
pub(crate) use input::Search;
pub use input::{FrameTooLarge, Input};
pub(crate) use opening::Need;
pub(crate) use output::Ticket;
pub(crate) use receiving::Progress;
pub use reply::Reply;
pub(crate) use reply::ReplyPath;
pub use stream::Stream;
pub(crate) use table::Table;
