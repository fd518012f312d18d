//! Which timer is next, and its delay. `peers/timers/rng.h` gives the same sequence.

use std::time::Duration;

use super::case::{Case, Pattern};

/// Microseconds between deadlines that rise or fall: far more than the clock moves meanwhile.
const STEP: u64 = 100;
/// Where falling delays start, in microseconds. No run gets near zero.
const HIGHEST: u64 = 1_000_000_000_000;

pub struct TimerRng {
    state: u64,
    pattern: Pattern,
    least: u64,
    range: u64,
    drift: u64,
}

impl TimerRng {
    pub fn new(case: Case) -> Self {
        let (least, range) = case.delays();
        Self {
            state: 1,
            pattern: case.pattern,
            least,
            range,
            drift: 0,
        }
    }

    /// Knuth's linear congruential generator: a few cycles, and its high bits are good enough.
    #[inline]
    pub fn below(&mut self, limit: u64) -> u64 {
        self.state = self
            .state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        ((self.state >> 32) * limit) >> 32
    }

    #[inline]
    pub fn delay(&mut self) -> Duration {
        self.drift += STEP;
        Duration::from_micros(match self.pattern {
            Pattern::Random => self.least + self.below(self.range),
            Pattern::Equal => self.least + self.range / 2,
            Pattern::Later => self.least + self.drift,
            Pattern::Earlier => HIGHEST - self.drift,
        })
    }
}
