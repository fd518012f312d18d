//! The loop as its users see it: on real descriptors, threads and signals, and on both clocks.

mod idle;
mod mailbox;
mod priorities;
mod readiness;
mod spin;
mod timers;

use coreloop_loop::{Clock, Handler, Loop, Mailbox, Ready};
use nix::time::ClockId;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

const MS: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);
/// Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Writes down what the loop does.
#[derive(Default)]
struct Recorder {
    notes: Vec<u64>,
    ready: Vec<(u64, Ready)>,
    turns: usize,
}

impl Handler for Recorder {
    type Event = u64;

    fn on_ready(&mut self, _: &mut Loop<Self>, token: u64, ready: Ready) {
        self.ready.push((token, ready));
    }

    fn on_event(&mut self, _: &mut Loop<Self>, event: u64) {
        self.notes.push(event);
    }

    fn on_turn_end(&mut self, _: &mut Loop<Self>) {
        self.turns += 1;
    }
}

/// A callback that writes down `n`.
fn note(n: u64) -> impl FnMut(&mut Recorder, &mut Loop<Recorder>) + Send {
    move |recorder, _| recorder.notes.push(n)
}

/// A loop on a manual clock.
struct Stepped {
    lp: Loop<Recorder>,
    clock: Clock,
    recorder: Recorder,
}

impl Stepped {
    fn new() -> Self {
        let clock = Clock::manual();
        let lp = Loop::with_mailbox(Mailbox::new(4, clock.clone()).unwrap()).unwrap();
        Self {
            lp,
            clock,
            recorder: Recorder::default(),
        }
    }

    /// Lets time pass, turns once, and returns what that turn noted.
    fn step(&mut self, time: Duration) -> Vec<u64> {
        self.clock.advance(time);
        self.lp.turn(&mut self.recorder, Duration::ZERO).unwrap();
        std::mem::take(&mut self.recorder.notes)
    }

    /// Like `step`, for a turn in which a callback must panic.
    #[track_caller]
    fn step_into_panic(&mut self, time: Duration) {
        assert!(catch_unwind(AssertUnwindSafe(|| self.step(time))).is_err());
    }
}

/// Runs a loop on the system's clock until it stops.
fn run(prepare: impl FnOnce(&mut Loop<Recorder>)) -> Recorder {
    let (mut lp, mut recorder) = (Loop::new().unwrap(), Recorder::default());
    prepare(&mut lp);
    lp.run(&mut recorder).unwrap();
    recorder
}

fn thread_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap().into()
}
