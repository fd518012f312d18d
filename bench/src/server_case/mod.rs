//! Servers under the same load, turn by turn, compared by their CPU time per operation.

mod loaded_server;
mod outcome;
mod target;

use anyhow::Result;

pub use loaded_server::{LoadedServer, Turn};
pub use outcome::{Outcome, Outcomes};
pub use target::Target;

use crate::harness::{Bench, Contender, Program, Role, UNTARGETED_DIVISOR, interleave};

pub struct ServerCase<'a> {
    pub case: String,
    /// One is the reference, and one its control.
    pub contenders: &'a [Contender],
    /// What an operation is, such as "request".
    pub operation: &'static str,
    pub turn: Turn,
    /// The case runs the usual number of rounds divided by this.
    pub share: u16,
    pub has_target: bool,
}

impl<'a> ServerCase<'a> {
    pub fn new(
        case: impl ToString,
        contenders: &'a [Contender],
        operation: &'static str,
        turn: Turn,
    ) -> Self {
        Self {
            case: case.to_string(),
            contenders,
            operation,
            turn,
            share: 1,
            has_target: true,
        }
    }

    /// A case without a target gets fewer rounds, and runs once whatever its control says.
    pub fn targeted(self, has_target: bool) -> Self {
        let share = if has_target {
            self.share
        } else {
            UNTARGETED_DIVISOR
        };
        Self {
            share,
            has_target,
            ..self
        }
    }

    /// Prints the table. Gives `None` if the case was not asked for, or its reference is absent.
    pub fn run(
        &self,
        bench: &mut Bench,
        start: impl Fn(&Bench, &Program) -> Result<LoadedServer>,
    ) -> Result<Option<Outcomes>> {
        if !bench.wants(&self.case) {
            return Ok(None);
        }
        let programs = bench.build(self.contenders)?;
        if !(programs.iter()).any(|program| program.role == Role::Reference) {
            return Ok(None);
        }
        let attempt = |bench: &mut Bench| {
            let outcomes = self.measure(bench, &programs, &start)?;
            let control = outcomes.control();
            Ok((outcomes, control))
        };
        let outcomes = match self.has_target {
            true => bench.until_control_agrees(&self.case, attempt)?,
            false => attempt(bench)?.0,
        };
        println!("{}", outcomes.table(self));
        Ok(Some(outcomes))
    }

    /// Runs the rounds once, and prints nothing.
    pub fn measure(
        &self,
        bench: &Bench,
        programs: &[Program],
        start: impl Fn(&Bench, &Program) -> Result<LoadedServer>,
    ) -> Result<Outcomes> {
        let mut servers = (programs.iter())
            .map(|program| start(bench, program))
            .collect::<Result<Vec<_>>>()?;
        let rounds = bench.rounds().div_ceil(self.share);
        let samples = interleave(&mut servers, rounds, |loaded| {
            let sample = loaded.take_turn(self.turn);
            loaded.server.process.annotate(sample)
        })?;

        let results = programs.iter().cloned().zip(servers).zip(samples);
        let all = results.map(|((program, loaded), samples)| loaded.finish(program, &samples));
        Ok(Outcomes::new(&self.case, all.collect::<Result<_>>()?))
    }
}
