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

pub mod codec;
mod conn;
mod error;
mod executor;
mod listen;
mod net;
mod observe;
mod process;
#[cfg(feature = "upgrade")]
mod saved;
mod server;
mod service;
mod shared;
mod sys;
pub mod task;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(any(feature = "http", feature = "websocket"))]
pub mod web;
mod worker;

pub use conn::{CloseReason, ConnId, FrameTooLarge, Input, Missing, Reply, Stream};
pub use error::{Dropped, Error, Result};
pub use net::address::{Address, Credentials};
pub use net::endpoint::Endpoint;
pub use net::listener_id::ListenerId;
#[cfg(feature = "tls")]
pub use net::tls::ClientTls;
pub use net::tls_info::TlsInfo;
pub use net::udp::UdpPeer;
pub use observe::log::{LogLayer, install_log};
pub use observe::metrics;
pub use server::builder::Server;
pub use server::running::Running;
pub use service::{Conn, Handle, Promise, Rebalance, Service, Worker};
#[cfg(feature = "upgrade")]
pub use service::{Persist, Saver, Upgrade};
pub use shared::cores::unpinned;
pub use shared::messages::DrainReason;
pub use shared::serial_queue::SerialQueue;
pub use shared::topics::TopicError;
pub use worker::moving::CannotMove;
#[cfg(feature = "calendar")]
pub use worker::schedule::Schedule;
pub use worker::source_table::SourceId;
pub use worker::subscriptions::WhenBehind;

pub use bytes::Bytes;
pub use coreloop_config::{self as config, Config, Priority};
pub use coreloop_loop::{
    Idle, IdleId, Interest, Interval, Ready, Refusal, Refused, Time, TimerId, When,
};
/// The numbers of signals, for [`Worker::on_signal`].
pub use signal_hook::consts::signal;
