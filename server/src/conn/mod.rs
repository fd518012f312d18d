//! One worker's connections. Nothing here knows a service or runs a callback.
//!
//! A [`Connection`] is composed of parts, one to a file. The [`Table`] holds the connections, and
//! a [`Stream`] is the public view of one.

mod account;
pub(crate) mod backlog;
mod buffer_pool;
mod close_reason;
pub(crate) mod closing;
mod connection;
mod context;
mod deadlines;
pub(crate) mod deferring;
mod dial;
mod extras;
pub(crate) mod failure;
mod filters;
mod flags;
mod frame_pool;
mod handshake;
mod id;
mod input;
mod lag;
mod life_cycle;
mod link;
mod listener_config;
mod memory;
pub(crate) mod opening;
mod output;
mod pipe;
mod priority;
mod rate;
mod reader;
pub(crate) mod receive;
pub(crate) mod relay;
mod reply;
mod reply_buffer;
mod reply_window;
#[cfg(feature = "upgrade")]
pub(crate) mod saving;
pub(crate) mod send;
mod shared_input;
mod sharing;
mod stream;
mod table;
pub(crate) mod timeouts;
mod tls_filter;
#[cfg(feature = "upgrade")]
pub(crate) mod tls_split;
mod transmit;
mod transport;
mod unread;
mod writer;

pub(crate) use account::{Account, Charge};
pub use close_reason::CloseReason;
pub(crate) use connection::Connection;
pub(crate) use context::ConnContext;
#[cfg(feature = "http")]
pub(crate) use deadlines::credit_for;
pub(crate) use extras::Elsewhere;
pub(crate) use flags::{Flags, FollowUp, Pause};
pub(crate) use handshake::HandshakeEvent;
pub(crate) use id::ServiceId;
pub use id::{ConnId, Missing};
pub(crate) use input::Search;
pub use input::{Decoder, Encoder, FrameTooLarge, Input};
pub(crate) use listener_config::{ListenerConfig, ListenerIndex};
pub(crate) use memory::{Allowance, MemoryUse};
pub(crate) use output::Ticket;
pub use reply::Reply;
pub(crate) use reply::{Answer, ReplyPath};
pub use reply_buffer::ReplyBuffer;
pub(crate) use reply_buffer::ReplyMark;
pub(crate) use shared_input::SharedInput;
pub(crate) use sharing::SharingRegistry;
pub use stream::Stream;
pub(crate) use table::Table;
pub(crate) use unread::Progress;
