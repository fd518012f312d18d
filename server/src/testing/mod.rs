//! A whole server in one thread, with connections in memory and a clock that the test moves. This
//! needs the cargo feature `testing`.
//!
//! The workers, the dispatcher and the connections are the real ones, and the service is unchanged.
//!
//! ```
//! use coreloop::testing::{Status, TestServer};
//! use std::time::Duration;
//! # use coreloop::{Conn, Input, Result, Service};
//! # struct Echo;
//! # impl Service for Echo {
//! #     type Session = ();
//! #     type Event = ();
//! #     fn on_open(&mut self, _: &mut Conn<Self>) -> Result { Ok(()) }
//! #     fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
//! #         conn.write(input.take_all());
//! #         Ok(())
//! #     }
//! # }
//!
//! let server = TestServer::new("timeouts.idle = '1h'".parse()?, |_| Ok(Echo))?;
//! let client = server.connect();
//! client.send("hello");
//! assert_eq!(client.read_text(), "hello");
//! server.advance(Duration::from_secs(3600));
//! assert_eq!(client.status(), Status::Closed);
//! # Result::<()>::Ok(())
//! ```

mod backend;
mod backlog;
mod memory_socket;
mod network;
mod peer;
mod server;
mod simulation;
mod transfers;
mod udp_peer;
#[cfg(feature = "upgrade")]
mod upgrade;

pub use backend::Backend;
pub use peer::{Peer, Status};
pub use server::TestServer;
pub use udp_peer::DatagramPeer;
