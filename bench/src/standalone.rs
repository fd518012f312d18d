//! One contender and its load on their own, so that a profiler can watch them.

use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Args;

use crate::harness::{Contender, Cores, Entrant, Source, Trial, allocations};
use crate::load::{Generator, Workload, loopback};
use crate::{suites, sys};

/// Also how the suites start the contenders that are written in Rust.
#[derive(Args)]
pub struct Serve {
    #[arg(value_parser = Vec::from_iter(suites::served().map(|contender| contender.name)))]
    contender: String,
    /// Answer each line of input with the number of allocations so far (Rust contenders only)
    #[arg(long)]
    count_allocations: bool,
    /// Run on the generator's core too, as the servers of skew do
    #[arg(long)]
    both_cores: bool,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let contender = suites::served()
            .find(|contender| contender.name == self.contender)
            .context("no such contender")?;
        sys::raise_open_file_limit()?;
        let cores = Cores::allowed()?;
        match self.both_cores {
            true => sys::pin_to(&cores.both())?,
            false => sys::pin_to(&[cores.contenders])?,
        }
        eprintln!("pid={}", std::process::id());

        if let Source::Rust(_, main) = contender.source {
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
        sys::pin_to(&[Cores::allowed()?.generator])?;
        let mut generator = Generator::open(loopback(self.port), self.case.into())?;
        let work = generator.saturate(Duration::from_secs(self.seconds))?;
        println!(
            "{} requests, {:.0} per second",
            work.operations,
            work.rate()
        );
        Ok(())
    }
}

/// How the suites start the players that are written in Rust.
#[derive(Args)]
pub struct Play {
    contender: String,
    case: String,
}

impl Play {
    pub fn run(self) -> Result<()> {
        match self.find()?.1.source {
            Source::Player(main) => main(&self.case),
            _ => bail!("{} is not written in Rust", self.contender),
        }
    }

    fn find(&self) -> Result<(Trial, Contender)> {
        let trial = (suites::trials().find(|trial| trial.case == self.case))
            .with_context(|| format!("there is no case {}", self.case))?;
        let contender = *(trial.contenders.iter())
            .find(|contender| contender.name == self.contender)
            .with_context(|| format!("{} has no contender {}", self.case, self.contender))?;
        Ok((trial, contender))
    }
}

#[derive(Args)]
pub struct Repeat {
    #[command(flatten)]
    play: Play,
    /// How long to go on
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=60))]
    seconds: u64,
}

impl Repeat {
    pub fn run(self) -> Result<()> {
        let (trial, contender) = self.play.find()?;
        let program = contender.build()?.context("its library is not installed")?;
        let cores = Cores::allowed()?;
        sys::pin_to(&[cores.generator])?;
        let mut entrant = Entrant::start(&trial, &program, cores)?;
        eprintln!("pid={}", entrant.process.id());
        entrant.warm_up()?;

        let end = Instant::now() + Duration::from_secs(self.seconds);
        let mut total = entrant.take_turn()?;
        while Instant::now() < end {
            total = total + entrant.take_turn()?;
        }
        println!(
            "{} operations, each {:.1} {} and {:.1} ns of process CPU",
            total.operations,
            total.cost(),
            trial.figure,
            total.process_cost()
        );
        entrant.finish()
    }
}
