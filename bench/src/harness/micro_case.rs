//! A microbenchmark: a case whose contenders are runners, which do a piece of work on request and
//! time it.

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
        let share = if self.has_target {
            1
        } else {
            UNTARGETED_DIVISOR
        };
        self.run_for(bench, bench.rounds().div_ceil(share))
    }

    pub fn run_for(&self, bench: &mut Bench, rounds: u16) -> Result<Option<MicroResults>> {
        let Some(mut runners) = self.start(bench)? else {
            return Ok(None);
        };
        runners.iter_mut().try_for_each(RunnerProcess::warm_up)?;
        // One round is thrown away, since the runners that were set up first have gone cold waiting
        // for the last.
        interleave(&mut runners, 1, RunnerProcess::take_turn)?;
        let samples: Vec<Vec<Sample>> = interleave(&mut runners, rounds, RunnerProcess::take_turn)?;
        runners.iter_mut().try_for_each(RunnerProcess::finish)?;

        let programs = runners.into_iter().map(|runner| runner.program);
        Ok(Some(MicroResults::new(self, programs.zip(samples))))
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
