//! The load generator: clients on this machine that check every reply.

mod client;
mod expected;
mod generator;
mod link;
mod payloads;
mod plan;
mod workload;

pub use expected::Content;
pub use generator::{Generator, Latencies};
pub use link::{Transport, loopback};
pub use payloads::Payloads;
pub use plan::{Exchange, Plan};
pub use workload::{KIB, Kind, MIB, Size, Workload};
