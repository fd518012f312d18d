//! What more workers cost. All workers share one core, so that every cost is counted.

mod batches;
mod dispatcher;
mod features;
mod service;
mod store;
mod wide;
mod workers;

use anyhow::Result;

pub use wide::SERVER;

use crate::harness::Bench;

pub fn run(bench: &mut Bench) -> Result<()> {
    store::compare(bench)?;
    wide::compare(bench)?;
    dispatcher::measure(bench)?;
    batches::measure(bench)
}
