//! The suite's side of the protocol with a runner. `runner.rs` and `peers/runner.h` are the other
//! side.

use std::ops::Add;

use anyhow::{Result, ensure};

use super::runner::{OTHER_CORE, OWN_CORE, Report};
use super::{Cores, MicroCase, Process, Program};

/// Checks an effect besides the replies, such as log lines. The suite calls this after each turn
/// with the number of operations, and the call returns once their effects are complete.
pub type EffectCheck = Box<dyn FnMut(u64) -> Result<()>>;

pub struct RunnerProcess {
    pub program: Program,
    pub process: Process,
    effect_check: Option<EffectCheck>,
}

/// One turn, or the sum of several.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub operations: u64,
    nanos: f64,
    process_nanos: f64,
}

impl RunnerProcess {
    pub fn start(micro_case: &MicroCase, program: &Program, cores: Cores) -> Result<Self> {
        let mut command = program.command();
        command.arg(&micro_case.case);
        command.env(OWN_CORE, cores.contenders.to_string());
        command.env(OTHER_CORE, cores.generator.to_string());
        for (name, value) in &micro_case.settings {
            command.env(name, value.to_string());
        }
        let effect_check = micro_case
            .effect_check
            .map(|attach| attach(&mut command))
            .transpose()?;
        let process = Process::spawn(program.name, command, &[cores.contenders])?;
        process.expect::<bool>("ready")?;
        Ok(Self {
            program: program.clone(),
            process,
            effect_check,
        })
    }

    /// A runner may use its first turn to set itself up.
    pub fn warm_up(&mut self) -> Result<()> {
        self.take_turn().map(drop)
    }

    pub fn take_turn(&mut self) -> Result<Sample> {
        let before = self.process.cpu_time()?;
        let Report { operations, nanos } = self.process.ask("turn", "report")?;
        if let Some(effect_check) = &mut self.effect_check {
            self.process.annotate(effect_check(operations))?;
        }
        let process_nanos = (self.process.cpu_time()? - before).as_nanos() as f64;
        Ok(Sample {
            operations,
            nanos,
            process_nanos,
        })
    }

    /// Lets the runner make its last checks.
    pub fn finish(&mut self) -> Result<()> {
        let passed: bool = self.process.ask("finish", "passed")?;
        ensure!(passed, "{} failed its checks", self.program.name);
        Ok(())
    }
}

impl Sample {
    /// Nanoseconds per operation, as the runner measured them.
    pub fn cost(&self) -> f64 {
        self.nanos / self.operations as f64
    }

    /// Nanoseconds of CPU per operation, all threads counted.
    pub fn process_cost(&self) -> f64 {
        self.process_nanos / self.operations as f64
    }

    pub fn total(samples: &[Self]) -> Self {
        samples.iter().copied().fold(Self::default(), Self::add)
    }
}

impl Add for Sample {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            operations: self.operations + other.operations,
            nanos: self.nanos + other.nanos,
            process_nanos: self.process_nanos + other.process_nanos,
        }
    }
}
