//! coreloop's example servers against Redis, nginx and HAProxy.

mod http;
mod kv;
mod launch;
mod proxy;
mod resp;

use anyhow::Result;

use crate::harness::Bench;

pub fn run(bench: &mut Bench) -> Result<()> {
    kv::compare(bench)?;
    http::compare(bench)?;
    proxy::compare(bench)
}
