//! A microbenchmark: a case whose contenders are runners, which do a piece of work on request and
//! time it.

use std::convert::identity;
use std::process::Command;

use anyhow::Result;

use super::{
    Bench, Contender, EffectCheck, MicroResults, RunnerProcess, Sample, UNTARGETED_DIVISOR,
    interleave,
};

pub struct MicroCase {
    pub case: String,
    /// The first is coreloop, and the last its control.
    pub contenders: Vec<Contender>,
    /// What the runners report, such as "wall ns".
    pub figure: &'static str,
    pub has_target: bool,
    /// The environment variables that describe the case to runners in C. Those in Rust look the
    /// case up by name.
    pub settings: Vec<(&'static str, u64)>,
    /// Prepares a runner's command so that the suite can check its effects, and returns that check.
    pub effect_check: Option<fn(&mut Command) -> Result<EffectCheck>>,
}

impl MicroCase {
    /// Gives `None` if the case was not asked for.
    pub fn run(&self, bench: &mut Bench) -> Result<Option<MicroResults>> {
        self.run_for(bench, self.rounds(bench))
    }

    /// Like [`run`](Self::run), for results that are compared [by totals](MicroResults::by_totals).
    pub fn run_by_totals(&self, bench: &mut Bench) -> Result<Option<MicroResults>> {
        self.run_with(bench, self.rounds(bench), MicroResults::by_totals)
    }

    pub fn run_for(&self, bench: &mut Bench, rounds: u16) -> Result<Option<MicroResults>> {
        self.run_with(bench, rounds, identity)
    }

    fn rounds(&self, bench: &Bench) -> u16 {
        match self.has_target {
            true => bench.rounds(),
            false => bench.rounds().div_ceil(UNTARGETED_DIVISOR),
        }
    }

    fn run_with(
        &self,
        bench: &mut Bench,
        rounds: u16,
        adapt: fn(MicroResults) -> MicroResults,
    ) -> Result<Option<MicroResults>> {
        if !bench.wants(&self.case) {
            return Ok(None);
        }
        let attempt = |bench: &mut Bench| {
            let results = adapt(self.measure(bench, rounds)?);
            let control = results.control();
            Ok((results, control))
        };
        Ok(Some(match self.has_target {
            true => bench.until_control_agrees(&self.case, attempt)?,
            false => attempt(bench)?.0,
        }))
    }

    fn measure(&self, bench: &mut Bench, rounds: u16) -> Result<MicroResults> {
        let mut runners = self.start(bench)?.unwrap_or_default();
        runners.iter_mut().try_for_each(RunnerProcess::warm_up)?;
        // One round is thrown away, since the runners that were set up first have gone cold waiting
        // for the last.
        interleave(&mut runners, 1, RunnerProcess::take_turn)?;
        let samples: Vec<Vec<Sample>> = interleave(&mut runners, rounds, RunnerProcess::take_turn)?;
        runners.iter_mut().try_for_each(RunnerProcess::finish)?;

        let programs = runners.into_iter().map(|runner| runner.program);
        Ok(MicroResults::new(self, programs.zip(samples)))
    }

    /// Starts the contenders, if the case was asked for.
    pub fn start(&self, bench: &mut Bench) -> Result<Option<Vec<RunnerProcess>>> {
        if !bench.wants(&self.case) {
            return Ok(None);
        }
        let programs = bench.build(&self.contenders)?;
        let start = |program| RunnerProcess::start(self, program, bench.cores).map(Some);
        programs.iter().map(start).collect()
    }
}
