//! Plain threads that post to a loop on the other core. `peers/posts/script.h` is the same in C.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::case::Case;
use super::inbox::{self, Inbox};
use crate::harness::runner::{self, OTHER_CORE, Report};
use crate::suites::payload::{Payload, with_words};

const ROUND_TRIPS: u64 = 50;
/// Long enough for the receiver to fall asleep.
const PAUSE: Duration = Duration::from_micros(50);

/// A way to post to a running loop. Neither call may drop a post.
pub trait PostTarget: Sync {
    fn send(&self, event: usize);
    fn post(&self, call: impl FnOnce(&mut Inbox) + Send + 'static);
}

pub fn run_case(case: Case, target: &impl PostTarget) -> Result<()> {
    if !case.one_core {
        runner::move_to(OTHER_CORE)?;
    }
    runner::take_turns(|| {
        Ok(match case.burst {
            1 => Report::new(
                ROUND_TRIPS,
                (0..ROUND_TRIPS).map(|_| round_trip(target)).sum(),
            ),
            posts => Report::new(posts, burst(case, target)),
        })
    })
}

fn round_trip(target: &impl PostTarget) -> Duration {
    thread::sleep(PAUSE);
    let start = Instant::now();
    target.send(inbox::event(0, 0));
    inbox::await_answer();
    start.elapsed()
}

fn burst(case: Case, target: &impl PostTarget) -> Duration {
    let all_started = &Barrier::new(case.senders as usize);
    thread::scope(|scope| {
        for sender in 1..case.senders {
            scope.spawn(move || {
                all_started.wait();
                send_share(case, target, sender);
            });
        }
        // Read first, because the others may run before this thread returns from the barrier.
        let start = Instant::now();
        all_started.wait();
        send_share(case, target, 0);
        inbox::await_answer();
        start.elapsed()
    })
}

fn send_share(case: Case, target: &impl PostTarget, sender: u64) {
    let events = (0..case.burst / case.senders).map(|place| inbox::event(sender, place));
    match case.closure {
        None => events.for_each(|event| target.send(event)),
        Some(words) => with_words!(words, post_all(target, events)),
    }
}

fn post_all<const WORDS: usize>(target: &impl PostTarget, events: impl Iterator<Item = usize>) {
    for payload in events.map(Payload::<WORDS>::new) {
        target.post(move |inbox| inbox.receive(payload.value()));
    }
}
