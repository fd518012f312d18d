//! The load generator: echo clients on loopback that check every reply.

mod client;
mod generator;
mod payloads;
mod workload;

pub use generator::{Generator, Latencies};
pub use workload::{KIB, Kind, Workload};
