//! Clients that behave, and must be served without fault whatever else goes on.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use fastrand::Rng;

use super::example::Example;
use super::site::Door;
use crate::load::{Closed, Generator, Plan};

/// What the clients of one server share with whoever disturbs it.
#[derive(Default)]
pub struct Board {
    pub is_resting: AtomicBool,
    /// Counts the starts and the ends of upgrades, so it is odd during one.
    pub epoch: AtomicU64,
    /// What was the last to be done to the server.
    pub fault: Mutex<String>,
    tickets: AtomicU64,
    pub tally: Mutex<Tally>,
}

#[derive(Default)]
pub struct Tally {
    /// The ticket of each exchange that was completed.
    pub answered: Vec<u64>,
    pub connections: u64,
    pub closed_by_upgrades: u64,
    pub failures: Vec<String>,
}

pub struct Healthy {
    example: Example,
    door: Door,
    index: usize,
    is_bulk: bool,
    /// The most milliseconds for which it keeps a connection.
    stay: u64,
}

impl Healthy {
    /// Each door gets one that stays long, one that stays briefly, and one with large replies.
    pub fn all(example: Example, doors: &[Door]) -> Vec<Self> {
        let habits: &[_] = match example {
            // One pair, since everybody hears everybody.
            Example::Chat => &[(false, u32::MAX.into())],
            // An upgrade waits for these to leave.
            Example::Proxy => &[(false, 2_000), (false, 100), (true, 1_000)],
            _ => &[(false, 120_000), (false, 100), (true, 2_000)],
        };
        (doors.iter())
            .flat_map(|door| habits.iter().map(move |&habit| (door.clone(), habit)))
            .filter(|(door, (is_bulk, _))| door.is_stream() || !is_bulk)
            .enumerate()
            .map(|(index, (door, (is_bulk, stay)))| Self {
                example,
                door,
                index,
                is_bulk,
                stay,
            })
            .collect()
    }

    /// Until the board says to rest.
    pub fn run(&self, board: &Board, mut dice: Rng) {
        while !board.is_resting.load(SeqCst) {
            let (epoch, mut is_served) = (board.epoch.load(SeqCst), false);
            // A pair that joined now could land in two processes, and so in two rooms.
            if (self.example != Example::Chat || epoch % 2 == 0)
                && let Err(error) = self.visit(board, &mut dice, &mut is_served)
            {
                let met_upgrade = epoch % 2 == 1 || epoch != board.epoch.load(SeqCst);
                if met_upgrade && self.is_allowed_in_upgrade(&error, is_served) {
                    board.tally.lock().unwrap().closed_by_upgrades += 1;
                } else {
                    board.fail(error.context(format!(
                        "{} client {}",
                        self.door.kind(),
                        self.index
                    )));
                }
            }
            pause(&mut dice);
        }
    }

    fn visit(&self, board: &Board, dice: &mut Rng, is_served: &mut bool) -> Result<()> {
        let end = Instant::now() + Duration::from_millis(dice.u64(..self.stay));
        let ticket = Rc::new(Cell::new(board.ticket()));
        let (mut script, shared) = (
            self.example.script(self.index, self.is_bulk),
            ticket.clone(),
        );
        let party = if self.example == Example::Chat { 2 } else { 1 };
        let plan = Plan {
            sleeps: true,
            transport: self.door.transport.clone(),
            ..Plan::new(party, move |member| script(member, shared.get()))
        };
        let mut clients = Generator::open(self.door.address.clone(), plan)?;
        *is_served = true;
        board.tally.lock().unwrap().connections += 1;
        loop {
            (board.tally.lock().unwrap().answered).push(ticket.replace(board.ticket()));
            pause(dice);
            if Instant::now() >= end || board.is_resting.load(SeqCst) {
                return Ok(());
            }
            clients.lap()?;
        }
    }

    fn is_allowed_in_upgrade(&self, error: &Error, is_served: bool) -> bool {
        error
            .downcast_ref()
            .is_some_and(|&Closed { in_reply }| match self.example {
                Example::Proxy => false,
                // Without frames, any gap in a long request is a quiet moment.
                Example::Echo if self.is_bulk => true,
                // The first member may be closed while the second joins.
                Example::Chat => !in_reply,
                _ => is_served && !in_reply,
            })
    }
}

impl Board {
    pub fn fail(&self, error: Error) {
        let failure = format!("{error:#}, in {}", self.fault.lock().unwrap());
        self.tally.lock().unwrap().failures.push(failure);
    }

    fn ticket(&self) -> u64 {
        self.tickets.fetch_add(1, SeqCst)
    }
}

fn pause(dice: &mut Rng) {
    sleep(Duration::from_millis(dice.u64(20..=60)));
}
