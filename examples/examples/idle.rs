//! The bare loop: a long job runs in chunks when there is nothing else to do, and timers stay on time.

use coreloop_loop::{Handler, Idle, Loop};
use std::io;
use std::ops::ControlFlow;
use std::time::Duration;

const LIMIT: u32 = 1_000_000;
const CHUNK: u32 = 1000;

#[derive(Default)]
struct Primes {
    checked: u32,
    found: usize,
}

impl Handler for Primes {
    type Event = ();
}

impl Primes {
    fn check_a_chunk(&mut self, lp: &mut Loop<Self>) -> ControlFlow<()> {
        let is_prime = |&n: &u32| n >= 2 && (2..=n.isqrt()).all(|divisor| n % divisor != 0);
        self.found += (self.checked..self.checked + CHUNK)
            .filter(is_prime)
            .count();
        self.checked += CHUNK;
        if self.checked < LIMIT {
            return ControlFlow::Continue(());
        }
        println!("{} primes below {LIMIT}", self.found);
        lp.stop();
        ControlFlow::Break(())
    }
}

fn main() -> io::Result<()> {
    let mut lp = Loop::new()?;
    lp.idle(Idle::forever().pause(Duration::ZERO), Primes::check_a_chunk);
    lp.every(Duration::from_millis(50), |primes, _| {
        println!("checked {}", primes.checked)
    });
    lp.run(&mut Primes::default())
}
