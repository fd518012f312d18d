//! One contender and its load as two commands, so that a profiler can watch either.

use std::os::unix::process::CommandExt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;

use crate::harness::{Cores, Source, allocations};
use crate::load::{Generator, Workload};
use crate::{servers, sys};

/// Also how the suites start the contenders that are written in Rust.
#[derive(Args)]
pub struct Serve {
    #[arg(value_parser = servers::ALL.map(|contender| contender.name).to_vec())]
    contender: String,
    /// Answer each line of input with the number of allocations so far (Rust contenders only)
    #[arg(long)]
    count_allocations: bool,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let contender = (servers::ALL.into_iter())
            .find(|contender| contender.name == self.contender)
            .context("no such contender")?;
        sys::raise_open_file_limit()?;
        sys::pin_to(Cores::allowed()?.contenders)?;
        eprintln!("pid={}", std::process::id());

        if let Source::Rust(main) = contender.source {
            if self.count_allocations {
                allocations::count_and_answer();
            }
            return main();
        }
        match contender.build()? {
            Some(program) => Err(program.command().exec().into()),
            None => bail!("{} is not installed", contender.name),
        }
    }
}

#[derive(Args)]
pub struct Load {
    /// The port on 127.0.0.1 that `serve` printed
    port: u16,
    /// Such as echo-256x64B, echo-1x16KiB or connect-32x64B
    case: Workload,
    /// How long to keep the load up
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: u64,
}

impl Load {
    pub fn run(self) -> Result<()> {
        sys::raise_open_file_limit()?;
        sys::pin_to(Cores::allowed()?.generator)?;
        let mut generator = Generator::open(self.port, self.case)?;
        let work = generator.saturate(Duration::from_secs(self.seconds))?;
        println!("{} requests, {:.0} per second", work.requests, work.rate());
        Ok(())
    }
}
