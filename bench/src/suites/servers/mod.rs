//! coreloop's example servers against Redis, nginx and HAProxy.

pub mod http;
pub mod kv;
mod launch;
mod proxy;
mod topics;

use anyhow::Result;

pub use http::HELLO;

use crate::harness::Bench;

pub fn run(bench: &mut Bench) -> Result<()> {
    kv::compare(bench)?;
    topics::compare(bench)?;
    http::compare(bench)?;
    proxy::compare(bench)
}
