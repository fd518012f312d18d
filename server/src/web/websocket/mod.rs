//! WebSocket servers and clients (RFC 6455). This needs the cargo feature `websocket`.
//!
//! You write a [`Handler`], and [`WebSocket`] makes a [`Service`](crate::Service) of it.
//!
//! ```
//! use coreloop::web::websocket::{Handler, Message, Rejection, Request, Socket, WebSocket};
//! use coreloop::{Config, Result, Stream, testing::TestServer};
//! # use doctest::Browser;
//!
//! struct Echo;
//!
//! impl Handler for Echo {
//!     type Session = ();
//!     type Event = ();
//!
//!     fn on_request(&mut self, _: &Stream, _: &Request) -> Result<(), Rejection> {
//!         Ok(())
//!     }
//!
//!     fn on_message(&mut self, socket: &mut Socket<Self>, _: &mut (), message: Message) -> Result {
//!         socket.send(message);
//!         Ok(())
//!     }
//! }
//!
//! // A program passes the same function to `Server::run`.
//! let server = TestServer::new(Config::default(), |_| Ok(WebSocket::new(Echo)))?;
//! let browser = Browser::open(&server, "/");
//! browser.send("hello");
//! assert_eq!(browser.receive(), ["hello"]);
//! # coreloop::Result::<()>::Ok(())
//! ```

mod adapter;
mod client;
mod close_code;
mod context;
mod decoder;
mod frame;
mod handler;
pub(crate) mod handshake;
mod head;
mod heartbeat;
mod mask;
mod message;
mod opening;
mod options;
#[cfg(feature = "upgrade")]
mod persist;
mod random;
mod rejection;
mod send;
mod session;
mod shard;
mod socket;
mod state;
#[cfg(test)]
mod tests;
#[cfg(feature = "http")]
mod upgrade;

pub use close_code::CloseCode;
pub use context::{Socket, WebSocket};
pub use handler::{Closed, Handler};
pub use head::Request;
pub use http::StatusCode;
pub use message::Message;
pub use options::Options;
#[cfg(feature = "upgrade")]
pub use persist::PersistHandler;
pub use rejection::Rejection;
pub use session::Session;
pub use shard::ShardHandler;
#[cfg(feature = "http")]
pub use upgrade::upgrade;

/// The crate that has the types of requests and headers.
pub use http;
