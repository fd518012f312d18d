//! What the protocols of the web cost a server.

mod http;
mod http_servers;
mod websocket;
mod websocket_servers;

use anyhow::Result;

use crate::harness::{Bench, Contender};

pub fn run(bench: &mut Bench) -> Result<()> {
    websocket::compare(bench)?;
    http::compare(bench)
}

pub fn served() -> impl Iterator<Item = Contender> {
    websocket_servers::ALL.into_iter().chain(http_servers::ALL)
}
