//! TCP servers on Linux, with one pinned event loop per core.
//!
//! You write a [`Service`] with plain `&mut self` callbacks, or an `async` function for each client. A
//! [`Server`] brings the threads, accepting, buffers, timers, backpressure, logs and shutdown, as its
//! [`Config`] says. Each thread is a *worker*. A worker has its own value of your service and its own
//! connections, so your code needs no locks.
//!
//! ```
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
//! #   let _client = doctest::expect_answer("hello", "hello");
//!     Ok(Server::new(Config::load("server.toml")?).run(|_worker| Ok(Echo))?)
//! }
//! ```
//!
//! The same server with a [task] for each client:
//!
//! ```
//! use coreloop::{Config, Result, Server};
//!
//! fn main() -> Result {
//! #   let _client = doctest::expect_answer("hello", "hello");
//!     Ok(Server::new(Config::load("server.toml")?).run_async(async |mut conn| {
//!         loop {
//!             let bytes = conn.chunk().await?;
//!             conn.write(bytes);
//!         }
//!     })?)
//! }
//! ```
//!
//! # Where to look
//!
//! | To | With callbacks | In a task |
//! |---|---|---|
//! | Serve clients | [`Service`], [`Server::run`] | [`Server::run_async`], [`task::AsyncService`] |
//! | Read | [`Input`], [`codec`] | [`task::AsyncConn`] |
//! | Write, limit or close | [`Conn`], [`Stream`] | [`task::AsyncWriter`] |
//! | Wait for a time | [`Worker::after`], [`Worker::every`], [`Worker::at`] | [`task::sleep`], [`task::timeout`], [`task::interval`] |
//! | Connect to an [`Endpoint`] | [`Worker::connect`] | [`task::connect`] |
//! | Do work that blocks | [`Worker::spawn_blocking`], with [`Stream::defer`] to answer later | [`task::spawn_blocking`] |
//! | Reach another worker | [`Worker::post`], [`Worker::gather`] | [`task::ask`] |
//! | Reach another service | [`Worker::with_service`], [`Conn::hand_to`] | [`task::with_service`], [`task::AsyncConn::hand_to`] |
//! | Send to many clients | [`Conn::subscribe`], [`Worker::publish`] | [`task::AsyncConn::subscribe`], [`task::publish`] |
//! | Start a task | [`Worker::spawn`], [`Conn::hand_to_task`] | [`task::spawn`] |
//!
//! | For | See |
//! |---|---|
//! | Settings | [`Config`], and [`config`] for every key |
//! | Several services in one server | [`Server::on`], [`Server::service`] |
//! | A server inside a larger program | [`Server::start`], [`Running`], and a [`Handle`] for other threads |
//! | UDP | [`Service::on_datagram`], [`UdpPeer`] |
//! | Descriptors, signals and child processes | [`Worker::watch`], [`Worker::watch_signal`], [`Worker::watch_child`] |
//! | Moving connections between workers | [`Conn::move_to`], [`Rebalance`] |
//! | Logs and metrics | [`LogLayer`], [`metrics`] |
//!
//! # Cargo features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `calendar` | `Schedule` and `Worker::schedule`: times from a cron expression, in a named time zone |
//! | `clap` | `Config::from_args` and `config::Flags`: `--config`, `--listen`, `--threads` and `--check` |
//! | `futures-io` | That crate's `AsyncRead` and `AsyncWrite`, for a task's connection |
//! | `http` | `web::http`: HTTP/1.1, HTTP/2 and gRPC for any tower service, such as an axum router |
//! | `testing` | `testing::TestServer`: a whole server in one thread, on a clock that the test moves |
//! | `tls` | TLS on listeners, and `ClientTls` for outbound connections |
//! | `tokio` | `Server::with_tokio`, with which tokio's libraries run on the workers, and tokio's `AsyncRead` and `AsyncWrite` |
//! | `tokio-codec` | `codec::TokioCodec`: any decoder or encoder that is written for tokio-util |
//! | `upgrade` | `Upgrade` and `Persist`: a new release takes over the connections and the state |
//! | `websocket` | `web::websocket`: WebSocket servers and clients |
//!
//! # Reading the examples
//!
//! The examples in these pages run as tests, and most hide their imports and set-up. They use these names:
//!
//! | Name | Is |
//! |---|---|
//! | `server` | A `TestServer` that runs the example's callback or handler. `server.with(0, …)` runs a closure on worker 0, as a callback would be run. |
//! | `App` | Your own service. This one echoes, has a `count`, and keeps what it has `received` and why connections have `closed`. |
//! | `Lobby` | A second service, whose session is a name. It answers each line with that name and the line. |
//! | `Chat`, `Browser` | Your own WebSocket handler, and a client of it |
//! | `ask(endpoint, request)` | A client on a real socket, which returns the first line of the answer |

#![cfg_attr(docsrs, feature(doc_cfg))]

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

pub use conn::{CloseReason, ConnId, FrameTooLarge, Input, Missing, Reply, ReplyBuffer, Stream};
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
pub use service::{Conn, Handle, Merge, Promise, Rebalance, Service, Shard, Worker};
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
/// The numbers of signals, for [`Worker::watch_signal`].
pub use signal_hook::consts::signal;
