//! What more workers cost. All workers share one core, so that every cost is counted.

mod store;

use anyhow::Result;

use crate::harness::Bench;

/// The numbers of workers that are compared.
const WORKERS: [usize; 4] = [1, 2, 8, 32];

pub fn run(bench: &mut Bench) -> Result<()> {
    store::compare(bench)
}
