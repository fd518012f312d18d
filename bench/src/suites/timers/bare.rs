//! Timers on coreloop's bare loop.

use std::mem;
use std::time::Duration;

use anyhow::Result;
use coreloop_loop::{Handler, Loop, TimerId, When};

use super::case::{Case, Work};
use super::script::{Script, Timers};
use crate::suites::payload::{Payload, with_words};

/// Counts from the turn's cached time, as the C libraries do. Lateness is measured from the call.
pub fn play(case: &str) -> Result<()> {
    let case = Case::named(case)?;
    with_words!(case.words, run(case, case.work == Work::Lateness))
}

/// Reads the clock for every delay, as tokio does.
pub fn play_reading_clock(case: &str) -> Result<()> {
    let case = Case::named(case)?;
    with_words!(case.words, run(case, true))
}

fn run<const WORDS: usize>(case: Case, reads_clock: bool) -> Result<()> {
    let mut script = Script::new(case);
    let mut bare = Bare::<WORDS> {
        lp: Loop::new()?,
        fired: Fired::default(),
        ids: Ids::default(),
        reads_clock,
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

struct Bare<const WORDS: usize> {
    lp: Loop<Fired>,
    fired: Fired,
    ids: Ids,
    reads_clock: bool,
}

impl<const WORDS: usize> Bare<WORDS> {
    fn when(&self, delay: Duration) -> When {
        if self.reads_clock {
            delay.into()
        } else {
            (self.lp.now() + delay).into()
        }
    }
}

impl<const WORDS: usize> Timers for Bare<WORDS> {
    fn add(&mut self, slot: usize, delay: Duration) {
        let payload = Payload::<WORDS>::new(slot);
        let id = self.lp.after(self.when(delay), move |fired, _| {
            fired.0.push(payload.value().unwrap_or(0));
        });
        self.ids.set(slot, id);
    }

    fn cancel(&mut self, slot: usize) -> bool {
        self.lp.cancel(self.ids.0[slot])
    }

    fn reset(&mut self, slot: usize, delay: Duration) -> bool {
        self.lp.reset(self.ids.0[slot], self.when(delay))
    }

    fn swap_fired(&mut self, fired: &mut Vec<usize>) {
        mem::swap(&mut self.fired.0, fired);
    }
}
