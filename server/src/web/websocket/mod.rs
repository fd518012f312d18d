//! WebSocket servers and clients (RFC 6455). This needs the cargo feature `websocket`.
//!
//! You write a [`Handler`], and [`WebSocket`] makes a [`Service`](crate::Service) of it.
//!
//! ```no_run
//! use coreloop::web::websocket::{Handler, Message, Rejection, Request, Socket, WebSocket};
//! use coreloop::{Config, Result, Server, Stream};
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
//! fn main() -> Result {
//!     Ok(Server::new(Config::load("server.toml")?).run(|_| Ok(WebSocket::new(Echo)))?)
//! }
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
mod random;
mod rejection;
mod send;
mod session;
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
pub use rejection::Rejection;
pub use session::Session;
#[cfg(feature = "http")]
pub use upgrade::upgrade;

/// The crate that has the types of requests and headers.
pub use http;
