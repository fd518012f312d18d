//! What every contender does with its timers. `peers/timers/script.h` is the same in C.
//!
//! The script takes one step per turn of the loop, so that it can run inside a server too.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::audit::Audit;
use super::case::{Case, Work};
use super::dice::Dice;
use crate::harness::player::{self, Report};
use crate::sys::thread_cpu_time;

const TURN: Duration = Duration::from_millis(8);
/// Operations between two turns of the loop.
const BATCH: u64 = 1000;
/// The untimed wait in which timers fall due.
const NAP: Duration = Duration::from_millis(4);
/// A loop that fires fewer than this, twice in a row, has caught up.
const CALM: usize = 100;

/// Numbered timers. Slots are first used in rising order.
pub trait Timers {
    fn add(&mut self, slot: usize, delay: Duration);
    /// False if the timer is known to be gone.
    fn cancel(&mut self, slot: usize) -> bool;
    fn reset(&mut self, slot: usize, delay: Duration) -> bool;
    /// Swaps an empty list for the slots whose callbacks have run, in order.
    fn swap_fired(&mut self, fired: &mut Vec<usize>);
}

pub struct Script {
    case: Case,
    dice: Dice,
    phase: Phase,
    fired: Vec<usize>,
    operations: u64,
    /// The thread's CPU clock when the turn began, moved on by what its naps cost.
    cpu_start: Duration,
    turn_start: Instant,
}

enum Phase {
    Starting,
    Filling,
    Working { calm_steps: u8 },
    Timing { due: Option<Instant> },
    BeforeAudit(Instant),
    Auditing(Audit),
}

impl Script {
    pub fn new(case: Case) -> Self {
        Self {
            case,
            dice: Dice::new(case),
            phase: Phase::Starting,
            fired: Vec::new(),
            operations: 0,
            cpu_start: Duration::ZERO,
            turn_start: Instant::now(),
        }
    }

    /// Whether the loop should sleep until a timer fires. Otherwise it must not wait.
    pub fn awaits_timer(&self) -> bool {
        matches!(self.phase, Phase::Timing { due: Some(_) })
    }

    /// Blocks between turns, and exits the process after the last.
    pub fn step(&mut self, timers: &mut impl Timers) -> Result<()> {
        self.fired.clear();
        timers.swap_fired(&mut self.fired);
        match &mut self.phase {
            Phase::Starting => {
                player::ready();
                player::await_turn();
                self.phase = Phase::Filling;
            }
            Phase::Filling => {
                (0..self.case.live).for_each(|slot| timers.add(slot, self.dice.delay()));
                self.end_turn(Report::new(0, Duration::ZERO));
            }
            &mut Phase::Working { calm_steps } if self.case.work == Work::Fire => {
                self.replace_fired(timers, calm_steps);
            }
            Phase::Working { .. } => self.touch_batch(timers)?,
            Phase::Timing { due: due @ None } => {
                let delay = Duration::from_millis(1 + self.dice.below(5));
                *due = Some(Instant::now() + delay);
                timers.add(0, delay);
            }
            &mut Phase::Timing { due: Some(due) } if !self.fired.is_empty() => {
                let now = Instant::now();
                ensure!(now >= due, "a timer fired early");
                self.end_turn(Report::new(1, now - due));
            }
            Phase::Timing { .. } => {}
            // Callbacks that carry nothing cannot be told apart.
            Phase::BeforeAudit(_) if self.case.words == 0 => player::pass(),
            &mut Phase::BeforeAudit(start) => {
                self.phase = Phase::Auditing(Audit::begin(timers, self.case.live, start)?);
            }
            Phase::Auditing(audit) => {
                if audit.is_complete(&self.fired)? {
                    player::pass();
                }
            }
        }
        Ok(())
    }

    fn touch_batch(&mut self, timers: &mut impl Timers) -> Result<()> {
        ensure!(self.fired.is_empty(), "a timer fired long before its time");
        for _ in 0..BATCH {
            let slot = self.dice.below(self.case.live as u64) as usize;
            let delay = self.dice.delay();
            if self.case.work == Work::Reset {
                ensure!(timers.reset(slot, delay), "a timer is missing");
            } else {
                ensure!(timers.cancel(slot), "a timer is missing");
                timers.add(slot, delay);
            }
        }
        self.operations += BATCH;
        if self.turn_start.elapsed() >= TURN {
            self.report_work();
        }
        Ok(())
    }

    fn replace_fired(&mut self, timers: &mut impl Timers, calm_steps: u8) {
        for &slot in &self.fired {
            timers.add(slot, self.dice.delay());
        }
        self.operations += self.fired.len() as u64;
        let calm_steps = if self.fired.len() < CALM {
            calm_steps + 1
        } else {
            0
        };
        self.phase = Phase::Working {
            calm_steps: calm_steps % 2,
        };
        if calm_steps < 2 {
            return;
        }
        if self.turn_start.elapsed() >= TURN && self.operations > 0 {
            return self.report_work();
        }
        let before = thread_cpu_time();
        thread::sleep(NAP);
        self.cpu_start += thread_cpu_time() - before;
    }

    fn report_work(&mut self) {
        self.end_turn(Report::new(
            self.operations,
            thread_cpu_time() - self.cpu_start,
        ));
    }

    fn end_turn(&mut self, report: Report) {
        report.send();
        self.phase = match (player::await_turn(), self.case.work) {
            (false, _) => Phase::BeforeAudit(Instant::now()),
            (true, Work::Lateness) => Phase::Timing { due: None },
            (true, _) => Phase::Working { calm_steps: 0 },
        };
        self.operations = 0;
        self.turn_start = Instant::now();
        self.cpu_start = thread_cpu_time();
    }
}
