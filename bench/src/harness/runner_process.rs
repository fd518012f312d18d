//! A player, seen from the suite. `player.rs` and `peers/player.h` are the other end.

use std::ops::Add;

use anyhow::{Result, ensure};

use super::player::{OTHER_CORE, OWN_CORE, Report};
use super::{Cores, Process, Program, Trial};

/// Called after each turn with its number of operations. Returns once their effects are complete.
pub type Witness = Box<dyn FnMut(u64) -> Result<()>>;

pub struct Entrant {
    pub program: Program,
    pub process: Process,
    witness: Option<Witness>,
}

/// One turn, or the sum of several.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub operations: u64,
    nanos: f64,
    process_nanos: f64,
}

impl Entrant {
    pub fn start(trial: &Trial, program: &Program, cores: Cores) -> Result<Self> {
        let mut command = program.command();
        command.arg(&trial.case);
        command.env(OWN_CORE, cores.contenders.to_string());
        command.env(OTHER_CORE, cores.generator.to_string());
        for (name, value) in &trial.settings {
            command.env(name, value.to_string());
        }
        let witness = trial
            .witness
            .map(|attach| attach(&mut command))
            .transpose()?;
        let process = Process::spawn(program.name, command, &[cores.contenders])?;
        process.expect::<bool>("ready")?;
        Ok(Self {
            program: program.clone(),
            process,
            witness,
        })
    }

    /// A player may use its first turn to set itself up.
    pub fn warm_up(&mut self) -> Result<()> {
        self.take_turn().map(drop)
    }

    pub fn take_turn(&mut self) -> Result<Sample> {
        let before = self.process.cpu_time()?;
        let Report { operations, nanos } = self.process.ask("turn", "report")?;
        if let Some(witness) = &mut self.witness {
            self.process.blame(witness(operations))?;
        }
        let process_nanos = (self.process.cpu_time()? - before).as_nanos() as f64;
        Ok(Sample {
            operations,
            nanos,
            process_nanos,
        })
    }

    /// Lets the player make its last checks.
    pub fn finish(&mut self) -> Result<()> {
        let passed: bool = self.process.ask("finish", "passed")?;
        ensure!(passed, "{} failed its checks", self.program.name);
        Ok(())
    }
}

impl Sample {
    /// Nanoseconds per operation, as the player measured them.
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
