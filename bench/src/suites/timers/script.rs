//! What every contender does with its timers. `peers/timers/script.h` is the same in C.
//!
//! The script takes one step per turn of the loop, so that it can run inside a server too.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::audit::Audit;
use super::case::{Case, Work};
use super::rng::TimerRng;
use crate::harness::runner::{self, Report};
use crate::sys::thread_cpu_time;

const TURN: Duration = Duration::from_millis(8);
/// Operations between two turns of the loop.
const BATCH: u64 = 1000;
/// The untimed wait in which timers fall due.
const IDLE_WAIT: Duration = Duration::from_millis(4);
/// A loop that fires fewer than this, twice in a row, has caught up.
const CAUGHT_UP: usize = 100;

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
    rng: TimerRng,
    phase: Phase,
    fired: Vec<usize>,
    operations: u64,
    /// The thread's CPU clock when the turn began, plus the CPU time of its untimed waits.
    cpu_start: Duration,
    turn_start: Instant,
}

enum Phase {
    Starting,
    Filling,
    Working { quiet_steps: u8 },
    Timing { due: Option<Instant> },
    BeforeAudit(Instant),
    Auditing(Audit),
}

impl Script {
    pub fn new(case: Case) -> Self {
        Self {
            case,
            rng: TimerRng::new(case),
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
                runner::ready();
                runner::await_turn();
                self.phase = Phase::Filling;
            }
            Phase::Filling => {
                (0..self.case.live).for_each(|slot| timers.add(slot, self.rng.delay()));
                self.end_turn(Report::new(0, Duration::ZERO));
            }
            &mut Phase::Working { quiet_steps } if self.case.work == Work::Fire => {
                self.replace_fired(timers, quiet_steps);
            }
            Phase::Working { .. } => self.touch_batch(timers)?,
            Phase::Timing { due: due @ None } => {
                let delay = Duration::from_millis(1 + self.rng.below(5));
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
            Phase::BeforeAudit(_) if self.case.words == 0 => runner::pass(),
            &mut Phase::BeforeAudit(start) => {
                self.phase = Phase::Auditing(Audit::begin(timers, self.case.live, start)?);
            }
            Phase::Auditing(audit) => {
                if audit.is_complete(&self.fired)? {
                    runner::pass();
                }
            }
        }
        Ok(())
    }

    fn touch_batch(&mut self, timers: &mut impl Timers) -> Result<()> {
        ensure!(self.fired.is_empty(), "a timer fired long before its time");
        for _ in 0..BATCH {
            let slot = self.rng.below(self.case.live as u64) as usize;
            let delay = self.rng.delay();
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

    fn replace_fired(&mut self, timers: &mut impl Timers, quiet_steps: u8) {
        for &slot in &self.fired {
            timers.add(slot, self.rng.delay());
        }
        self.operations += self.fired.len() as u64;
        let quiet_steps = if self.fired.len() < CAUGHT_UP {
            quiet_steps + 1
        } else {
            0
        };
        self.phase = Phase::Working {
            quiet_steps: quiet_steps % 2,
        };
        if quiet_steps < 2 {
            return;
        }
        if self.turn_start.elapsed() >= TURN && self.operations > 0 {
            return self.report_work();
        }
        let before = thread_cpu_time();
        thread::sleep(IDLE_WAIT);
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
        self.phase = match (runner::await_turn(), self.case.work) {
            (false, _) => Phase::BeforeAudit(Instant::now()),
            (true, Work::Lateness) => Phase::Timing { due: None },
            (true, _) => Phase::Working { quiet_steps: 0 },
        };
        self.operations = 0;
        self.turn_start = Instant::now();
        self.cpu_start = thread_cpu_time();
    }
}
