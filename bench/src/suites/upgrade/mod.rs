//! Upgrades that keep connections: how long clients wait, and a hundred in a row under checked load.

mod client;
mod deployment;
mod in_a_row;
mod pause;

use anyhow::Result;

use super::soak::Group;
use crate::harness::Bench;
use crate::sys;

pub fn run(bench: &mut Bench) -> Result<()> {
    bench.share_cores()?;
    sys::adopt_orphans()?;
    let group = Group::new()?;
    pause::run(bench, &group)?;
    in_a_row::run(bench, &group)
}
