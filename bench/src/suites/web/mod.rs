//! What the protocols of the web cost a server.

mod websocket;
mod websocket_servers;

use anyhow::Result;

use crate::harness::{Bench, Contender};

pub fn run(bench: &mut Bench) -> Result<()> {
    websocket::compare(bench)
}

pub fn served() -> impl Iterator<Item = Contender> {
    websocket_servers::ALL.into_iter()
}
