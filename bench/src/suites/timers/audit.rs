//! The last check, made while the timers of the turns are still set: short timers must fire once,
//! in order and not early, and cancelled ones never. `peers/timers/audit.h` is the same in C.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::script::Timers;

const TIMERS: usize = 300;
/// Every delay is a multiple of this, up to eight.
const STEP: Duration = Duration::from_millis(10);
/// A wheel may round a deadline up by this much.
const TICK: Duration = Duration::from_millis(1);
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Audit {
    first_slot: usize,
    /// The bounds of the deadline of each timer that has yet to fire.
    expected: Vec<Option<(Instant, Instant)>>,
    /// No timer may follow whose deadline lies before this.
    reached: Instant,
    end: Instant,
}

impl Audit {
    /// `start` must precede the loop's cached time.
    pub fn begin(timers: &mut impl Timers, first_slot: usize, start: Instant) -> Result<Self> {
        let mut expected = Vec::new();
        for index in 0..TIMERS {
            let (slot, delay) = (first_slot + index, STEP * (1 + index as u32 * 5 % 8));
            timers.add(slot, if index % 3 == 0 { delay } else { STEP * 5 });
            match index % 3 {
                1 => ensure!(timers.reset(slot, delay), "a new timer is missing"),
                2 => ensure!(timers.cancel(slot), "a new timer is missing"),
                _ => {}
            }
            expected.push((index % 3 != 2).then(|| (start + delay, Instant::now() + delay + TICK)));
        }
        let end = Instant::now() + STEP * 9;
        Ok(Self {
            first_slot,
            expected,
            reached: start,
            end,
        })
    }

    pub fn is_complete(&mut self, fired: &[usize]) -> Result<bool> {
        let now = Instant::now();
        for index in fired
            .iter()
            .filter_map(|slot| slot.checked_sub(self.first_slot))
        {
            let (earliest, latest) = self.expected[index]
                .take()
                .context("a timer fired twice, or after it was cancelled")?;
            ensure!(earliest <= now, "a timer fired early");
            ensure!(self.reached <= latest, "timers fired out of order");
            self.reached = self.reached.max(earliest);
        }
        ensure!(now < self.end + TIMEOUT, "a timer never fired");
        Ok(now > self.end && self.expected.iter().all(Option::is_none))
    }
}
