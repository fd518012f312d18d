//! TCP servers on Linux, with one pinned event loop per core.
//!
//! You write one [`Service`] with plain `&mut self` callbacks. A [`Server`] brings the threads,
//! accepting, buffers, timers, backpressure, logs and shutdown, as its [`Config`] says.
//!
//! ```no_run
//! use coreloop::{Config, Conn, Input, Result, Server, Service};
//!
//! struct Echo;
//!
//! impl Service for Echo {
//!     type Session = (); // The state of one connection.
//!     type Event = (); // What other threads send.
//!
//!     fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
//!         Ok(())
//!     }
//!
//!     fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
//!         conn.write(input.take_all());
//!         Ok(())
//!     }
//! }
//!
//! fn main() -> Result {
//!     Ok(Server::new(Config::load("server.toml")?).run(|_worker| Ok(Echo))?)
//! }
//! ```

mod accept;
mod address;
mod admin;
mod blocking;
mod channel;
pub mod codec;
mod conn;
mod cores;
mod dispatcher;
mod endpoint;
mod error;
mod listener_id;
mod log;
pub mod metrics;
mod panics;
mod resources;
mod running;
mod server;
mod signals;
mod sockets;
mod succession;
mod sys;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg_attr(not(feature = "tls"), path = "tls/absent.rs")]
mod tls;
mod tls_info;
mod udp;
mod worker;
mod world;

pub use address::{Address, Credentials};
pub use conn::{CloseReason, ConnId, FrameTooLarge, Input, Missing, Reply, Stream};
pub use cores::unpinned;
pub use endpoint::Endpoint;
pub use error::{Error, Result};
pub use listener_id::ListenerId;
pub use log::LogLayer;
pub use running::Running;
pub use server::Server;
#[cfg(feature = "tls")]
pub use tls::ClientTls;
pub use tls_info::TlsInfo;
pub use udp::UdpPeer;
pub use worker::{CannotMove, Conn, Dropped, Handle, Promise, Rebalance, Service, Worker};

pub use bytes::Bytes;
pub use coreloop_config::{self as config, Config};
pub use coreloop_loop::{Idle, IdleId, Interval, Refusal, Refused, Time, TimerId, When};
