//! One run of a suite: what was asked for, and what has been found.

use std::collections::HashMap;
use std::fmt::Display;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use clap::Args;

use super::curves::{self, Curve};
use super::headlines::{self, Headline};
use super::rounds::ROUNDS;
use super::verdicts::Verdicts;
use super::{Contender, Cores, Process, Program, Ratio, Role, control};
use crate::sys;

pub struct Bench {
    pub verdicts: Verdicts,
    pub open_file_limit: usize,
    options: Options,
    pub(super) cores: Cores,
    shares_cores: bool,
    built: HashMap<(&'static str, &'static str), Option<Program>>,
    headlines: Vec<Headline>,
    curves: Vec<Curve>,
}

#[derive(Args)]
pub struct Options {
    /// Exit non-zero if a target is missed or gets no verdict, or a peer is absent. Needs the whole suite
    #[arg(long, conflicts_with_all = ["cases", "contenders"])]
    check: bool,
    /// Run only the cases whose name contains one of these
    #[arg(long = "case", value_name = "TEXT", value_delimiter = ',')]
    cases: Vec<String>,
    /// Run only the contenders whose name contains one of these, beside the control pair
    #[arg(long = "contender", value_name = "TEXT", value_delimiter = ',')]
    contenders: Vec<String>,
    /// Turns that each contender gets in each timed case
    #[arg(long, default_value_t = ROUNDS, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

impl Bench {
    /// Runs a suite on the generator's core, and prints its verdicts.
    pub fn run(
        name: &str,
        options: Options,
        suite: impl FnOnce(&mut Bench) -> Result<()>,
    ) -> Result<ExitCode> {
        ensure!(
            !options.check || options.rounds >= ROUNDS,
            "--check needs at least {ROUNDS} rounds"
        );
        let cores = Cores::allowed()?;
        ensure!(
            cores.generator != cores.contenders,
            "a suite needs two cores: one for the contenders and one for their load"
        );
        sys::pin_to(&[cores.generator])?;
        if cfg!(debug_assertions) {
            eprintln!("warning: this is a debug build; measure with --release");
        }

        let mut bench = Bench {
            verdicts: Verdicts::default(),
            open_file_limit: sys::raise_open_file_limit()?,
            options,
            cores,
            shares_cores: false,
            built: HashMap::new(),
            headlines: Vec::new(),
            curves: Vec::new(),
        };
        suite(&mut bench)?;

        println!("{}", bench.verdicts);
        if bench.options.is_partial() {
            println!("This was a partial run, which says nothing about the suite as a whole.");
        } else {
            headlines::store(name, &bench.headlines)?;
            curves::store(&bench.curves)?;
        }
        let failed = bench.options.check && !bench.verdicts.all_met();
        Ok(ExitCode::from(u8::from(failed)))
    }

    pub fn rounds(&self) -> u16 {
        self.options.rounds
    }

    /// Measures a case that has a target. `attempt` starts new processes, and gives its results and
    /// the ratio of the control to the reference. While that is more than 5% from 1 the case runs
    /// again, at most twice, and if it stays so the case gets no verdict.
    pub fn until_control_agrees<T>(
        &mut self,
        case: &str,
        mut attempt: impl FnMut(&mut Self) -> Result<(T, Ratio)>,
    ) -> Result<T> {
        let (results, disagreement) = control::repeat(case, || attempt(self))?;
        if let Some(control) = disagreement {
            self.verdicts.withhold(case, control);
        }
        Ok(results)
    }

    /// Gives the chart a bar: coreloop's cost as a multiple of the best peer's.
    pub fn headline(&mut self, label: impl Display, ratio: f64) {
        let label = label.to_string();
        self.headlines.push(Headline { label, ratio });
    }

    /// Gives the chart of scaling a panel.
    pub fn curve(&mut self, curve: Curve) {
        self.curves.push(curve);
    }

    pub fn wants(&self, case: impl Display) -> bool {
        selects(&self.options.cases, &case.to_string())
    }

    /// Builds the contenders that were asked for. One that is absent counts against the run.
    pub fn build(&mut self, contenders: &[Contender]) -> Result<Vec<Program>> {
        let mut programs = Vec::new();
        for contender in contenders {
            let optional = matches!(contender.role, Role::Peer | Role::Subject);
            if optional && !selects(&self.options.contenders, contender.name) {
                continue;
            }
            if !self.built.contains_key(&contender.key()) {
                let program = contender.build()?;
                if program.is_none() && contender.role != Role::Control {
                    self.verdicts.absent(contender.name);
                }
                self.built.insert(contender.key(), program);
            }
            programs.extend(self.built[&contender.key()].clone());
        }
        Ok(programs)
    }

    /// From now on the suite and the processes that it starts all have both cores.
    pub fn share_cores(&mut self) -> Result<()> {
        self.shares_cores = true;
        Ok(sys::pin_to(&self.cores.both())?)
    }

    /// Starts a process on the contenders' core, or on both if they are shared.
    pub fn spawn(&self, name: &'static str, command: Command) -> Result<Process> {
        match self.shares_cores {
            true => Process::spawn(name, command, &self.cores.both()),
            false => Process::spawn(name, command, &[self.cores.contenders]),
        }
    }
}

impl Options {
    /// For a suite that has no rounds and no peers.
    pub fn new(check: bool, cases: Vec<String>) -> Self {
        Self {
            check,
            cases,
            contenders: Vec::new(),
            rounds: ROUNDS,
        }
    }

    fn is_partial(&self) -> bool {
        !self.cases.is_empty() || !self.contenders.is_empty() || self.rounds < ROUNDS
    }
}

fn selects(filters: &[String], name: &str) -> bool {
    filters.is_empty() || filters.iter().any(|filter| name.contains(filter))
}
