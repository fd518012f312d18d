//! The load generator: clients on this machine that check every reply.

mod client;
mod expected;
mod generator;
mod http;
mod link;
mod messages;
mod payloads;
mod plan;
pub mod resp;
pub mod tls;
mod upstream;
pub mod websocket;
mod workload;

pub use client::Closed;
pub use expected::{Content, Expected};
pub use generator::{Generator, Latencies};
pub use http::Responses;
pub use link::{Link, Transport, loopback};
pub use messages::Messages;
pub use payloads::Payloads;
pub use plan::{Exchange, Plan};
pub use upstream::Upstream;
pub use workload::{KIB, Kind, MIB, Size, Workload};
