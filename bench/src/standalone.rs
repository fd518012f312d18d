//! Commands that run one contender or its load alone, as for a profiler.

use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Args;

use crate::harness::{Contender, Cores, MicroCase, RunnerProcess, Source, allocations};
use crate::load::{Generator, Workload, loopback};
use crate::{suites, sys};

/// Runs one server. The suites use this too, to start the servers that are written in Rust.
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

/// The hidden command with which the suites start the runners that are written in Rust.
#[derive(Args)]
pub struct RunCase {
    contender: String,
    case: String,
}

impl RunCase {
    pub fn run(self) -> Result<()> {
        match self.find()?.1.source {
            Source::Runner(main) => main(&self.case),
            _ => bail!("{} is not written in Rust", self.contender),
        }
    }

    fn find(&self) -> Result<(MicroCase, Contender)> {
        let micro_case = (suites::micro_cases().find(|micro_case| micro_case.case == self.case))
            .with_context(|| format!("there is no case {}", self.case))?;
        let contender = *(micro_case.contenders.iter())
            .find(|contender| contender.name == self.contender)
            .with_context(|| format!("{} has no contender {}", self.case, self.contender))?;
        Ok((micro_case, contender))
    }
}

#[derive(Args)]
pub struct Repeat {
    #[command(flatten)]
    selection: RunCase,
    /// How long to go on
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=60))]
    seconds: u64,
}

impl Repeat {
    pub fn run(self) -> Result<()> {
        let (micro_case, contender) = self.selection.find()?;
        let program = contender.build()?.context("its library is not installed")?;
        let cores = Cores::allowed()?;
        sys::pin_to(&[cores.generator])?;
        let mut runner = RunnerProcess::start(&micro_case, &program, cores)?;
        eprintln!("pid={}", runner.process.id());
        runner.warm_up()?;

        let end = Instant::now() + Duration::from_secs(self.seconds);
        let mut total = runner.take_turn()?;
        while Instant::now() < end {
            total = total + runner.take_turn()?;
        }
        println!(
            "{} operations, each {:.1} {} and {:.1} ns of process CPU",
            total.operations,
            total.cost(),
            micro_case.figure,
            total.process_cost()
        );
        runner.finish()
    }
}
