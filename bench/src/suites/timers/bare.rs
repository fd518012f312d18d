//! Timers on coreloop's bare loop.

use std::mem;
use std::time::Duration;

use anyhow::Result;
use coreloop_loop::{Handler, Loop, TimerId, When};

use super::case::{Case, Work};
use super::script::{Script, Timers};
use crate::suites::payload::{Payload, with_words};

/// Counts from the turn's cached time, as the C libraries do. Lateness is measured from the call.
pub fn run_case(case: &str) -> Result<()> {
    let case = Case::named(case)?;
    match case.work {
        Work::Lateness => run::<1, true>(case),
        _ => with_words!(case.words, with_cached_time(case)),
    }
}

/// Reads the clock for every delay, as tokio does.
pub fn run_reading_clock(case: &str) -> Result<()> {
    let case = Case::named(case)?;
    with_words!(case.words, with_clock(case))
}

fn with_cached_time<const WORDS: usize>(case: Case) -> Result<()> {
    run::<WORDS, false>(case)
}

fn with_clock<const WORDS: usize>(case: Case) -> Result<()> {
    run::<WORDS, true>(case)
}

fn run<const WORDS: usize, const CLOCK: bool>(case: Case) -> Result<()> {
    let mut script = Script::new(case);
    let mut bare = Bare::<WORDS, CLOCK> {
        lp: Loop::new()?,
        fired: Fired::default(),
        ids: Ids::default(),
    };
    loop {
        script.step(&mut bare)?;
        let wait = if script.awaits_timer() {
            Duration::MAX
        } else {
            Duration::ZERO
        };
        bare.lp.turn(&mut bare.fired, wait)?;
    }
}

/// What a user keeps in order to cancel a timer, by slot.
#[derive(Default)]
pub struct Ids(pub Vec<TimerId>);

impl Ids {
    #[inline]
    pub fn set(&mut self, slot: usize, id: TimerId) {
        match self.0.get_mut(slot) {
            Some(place) => *place = id,
            None => self.0.push(id),
        }
    }
}

#[derive(Default)]
struct Fired(Vec<usize>);

impl Handler for Fired {
    type Event = ();
}

struct Bare<const WORDS: usize, const CLOCK: bool> {
    lp: Loop<Fired>,
    fired: Fired,
    ids: Ids,
}

impl<const WORDS: usize, const CLOCK: bool> Bare<WORDS, CLOCK> {
    fn when(&self, delay: Duration) -> When {
        if CLOCK {
            delay.into()
        } else {
            (self.lp.now() + delay).into()
        }
    }
}

impl<const WORDS: usize, const CLOCK: bool> Timers for Bare<WORDS, CLOCK> {
    #[inline(always)]
    fn add(&mut self, slot: usize, delay: Duration) {
        let payload = Payload::<WORDS>::new(slot);
        let id = self.lp.after(self.when(delay), move |fired, _| {
            fired.0.push(payload.value().unwrap_or(0));
        });
        self.ids.set(slot, id);
    }

    #[inline(always)]
    fn cancel(&mut self, slot: usize) -> bool {
        self.lp.cancel(self.ids.0[slot])
    }

    #[inline(always)]
    fn reset(&mut self, slot: usize, delay: Duration) -> bool {
        self.lp.reset(self.ids.0[slot], self.when(delay))
    }

    fn swap_fired(&mut self, fired: &mut Vec<usize>) {
        mem::swap(&mut self.fired.0, fired);
    }
}
