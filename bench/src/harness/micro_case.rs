//! A case whose contenders are players: programs that do a piece of work on request and time it.

use std::process::Command;

use anyhow::Result;

use super::{Bench, Contender, Entrant, FURTHER, Sample, Standings, Witness, interleave};

pub struct Trial {
    pub case: String,
    /// The first is coreloop, and the last its control.
    pub contenders: Vec<Contender>,
    /// What the players report, such as "wall ns".
    pub figure: &'static str,
    pub has_target: bool,
    /// What tells the case to players in C. Those in Rust look it up by name.
    pub settings: Vec<(&'static str, u64)>,
    /// Prepares a player's command for a check from outside.
    pub witness: Option<fn(&mut Command) -> Result<Witness>>,
}

impl Trial {
    /// Gives `None` if the case was not asked for.
    pub fn run(&self, bench: &mut Bench) -> Result<Option<Standings>> {
        let share = if self.has_target { 1 } else { FURTHER };
        self.run_for(bench, bench.rounds().div_ceil(share))
    }

    pub fn run_for(&self, bench: &mut Bench, rounds: u16) -> Result<Option<Standings>> {
        let Some(mut entrants) = self.start(bench)? else {
            return Ok(None);
        };
        entrants.iter_mut().try_for_each(Entrant::warm_up)?;
        // The first to be set up have been waiting for the last.
        interleave(&mut entrants, 1, Entrant::take_turn)?;
        let samples: Vec<Vec<Sample>> = interleave(&mut entrants, rounds, Entrant::take_turn)?;
        entrants.iter_mut().try_for_each(Entrant::finish)?;

        let programs = entrants.into_iter().map(|entrant| entrant.program);
        Ok(Some(Standings::new(self, programs.zip(samples))))
    }

    /// Starts the contenders, if the case was asked for.
    pub fn start(&self, bench: &mut Bench) -> Result<Option<Vec<Entrant>>> {
        if !bench.wants(&self.case) {
            return Ok(None);
        }
        let programs = bench.build(&self.contenders)?;
        let start = |program| Entrant::start(self, program, bench.cores).map(Some);
        programs.iter().map(start).collect()
    }
}
