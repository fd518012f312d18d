//! One server's way through the phases.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;

use super::fault::Fault;
use super::healthy::{Board, Healthy};
use super::report::Report;
use super::site::Site;
use super::usage::Usage;

/// Shares of the time. Leaks are sought within the first process, since an upgrade would hide them.
const WARM_UP: f64 = 0.15;
const SAME_PROCESS: f64 = 0.55;
const UPGRADES: f64 = 0.3;

pub struct Ordeal {
    site: Site,
    board: Board,
    dice: Rng,
    faults: u64,
}

impl Ordeal {
    pub fn new(site: Site, dice: Rng) -> Self {
        Self {
            site,
            board: Board::default(),
            dice,
            faults: 0,
        }
    }

    pub fn run(mut self, duration: Duration) -> Result<Report> {
        let usage = self.phases(duration);
        Ok(Report {
            example: self.site.example,
            usage: self.site.process.blame(usage),
            audit: self.site.journal.audit()?,
            faults: self.faults,
            upgrades: self.board.epoch.into_inner() / 2,
            tally: self.board.tally.into_inner().unwrap(),
        })
    }

    fn phases(&mut self, duration: Duration) -> Result<[Usage; 3]> {
        self.phase(duration.mul_f64(WARM_UP), false)?;
        let warm = Usage::at_rest(&self.site.process)?;
        self.phase(duration.mul_f64(SAME_PROCESS), false)?;
        let aged = warm.await_return(&self.site.process)?;
        self.phase(duration.mul_f64(UPGRADES), true)?;
        let upgraded = warm.await_return(&self.site.process)?;
        self.site.stop().context("in the shutdown")?;
        Ok([warm, aged, upgraded])
    }

    /// Plays at least one deck. No client is left afterwards.
    fn phase(&mut self, duration: Duration, with_upgrades: bool) -> Result<()> {
        let Self {
            site,
            board,
            faults,
            ..
        } = self;
        let (board, end) = (&*board, Instant::now() + duration);
        // Dice of its own, so that its faults don't depend on how many the last phase had time for.
        let mut dice = self.dice.fork();
        board.is_resting.store(false, SeqCst);
        thread::scope(|scope| {
            for client in Healthy::all(site.example, &site.doors) {
                let dice = dice.fork();
                scope.spawn(move || client.run(board, dice));
            }
            let mut play = || {
                for round in 0.. {
                    for fault in Fault::deck(with_upgrades, &mut dice) {
                        if round > 0 && Instant::now() >= end {
                            return Ok(());
                        }
                        thread::sleep(Duration::from_millis(dice.u64(50..=250)));
                        (fault.inflict(site, board, &mut dice))
                            .with_context(|| format!("in {fault:?}"))?;
                        *faults += 1;
                    }
                }
                Ok(())
            };
            let played = play();
            board.is_resting.store(true, SeqCst);
            played
        })
    }
}
