//! The charts of the results that the suites have stored.

mod bars;
mod scaling;
mod style;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use crate::harness::{curves, headlines};

#[derive(Args)]
pub struct Chart {
    /// The folder for performance.svg and scaling.svg
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs"))]
    output: PathBuf,
}

impl Chart {
    pub fn run(self) -> Result<()> {
        let headlines = headlines::load()?;
        ensure!(!headlines.is_empty(), "no suite has stored a headline");
        bars::draw(&headlines, &self.output.join("performance.svg"))?;
        scaling::draw(&curves::load()?, &self.output.join("scaling.svg"))
    }
}
