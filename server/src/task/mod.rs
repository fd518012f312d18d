//! async/await on the workers.
//!
//! A *task* is a future that one worker polls, so it need not be `Send`. An [`AsyncConn`] is a
//! connection as a task sees it. Every setting, limit and timeout applies to it as to any other.
//!
//! ```
//! use coreloop::{Config, Result, Server, task::timeout};
//! use std::time::Duration;
//!
//! fn main() -> Result {
//! #   let _client = doctest::expect_answer("ann\n", "name?\nhello, ann\n");
//!     Ok(Server::new(Config::load("server.toml")?).run_async(async |mut conn| {
//!         conn.write("name?\n");
//!         let name = timeout(Duration::from_secs(30), conn.line(80)).await??;
//!         writeln!(conn, "hello, {}", name.escape_ascii());
//!         Ok(())
//!     })?)
//! }
//! ```
//!
//! The calls of this module work in a worker's tasks, and with `Server::with_tokio` also in the tasks
//! that tokio runs on a worker. Anywhere else they panic, with a message that says what to use.
//! Channels and combinators come from other crates, such as `futures-util` or `tokio::sync`, which
//! need no runtime.

pub(crate) mod bridge;
mod conn;
mod conn_error;
pub(crate) mod input;
#[cfg(any(feature = "futures-io", feature = "tokio", feature = "http"))]
pub(crate) mod io;
mod other_threads;
mod publish;
mod service;
mod spawn;
mod time;
mod wait;
mod worker;
mod writer;

pub use crate::executor::{JoinHandle, SpawnError};
pub use conn::AsyncConn;
pub use conn_error::ConnError;
pub use other_threads::{ask, spawn_blocking, spawn_serial};
pub use publish::publish;
pub use service::{AsyncService, AsyncSession, connect};
pub use spawn::{spawn, spawn_daemon, yield_now};
pub use time::{Ticker, TimedOut, draining, idle, interval, sleep, timeout};
pub use worker::{with_service, worker};
pub use writer::AsyncWriter;
