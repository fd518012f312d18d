//! The receiver, which checks that each sender's posts arrive in order, and answers each burst.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, Thread};

use anyhow::anyhow;

use super::case::Case;
use crate::harness::runner::or_exit;

/// An event holds its sender's number in this many low bits, and above them its position in that
/// sender's burst.
const SENDER_BITS: u32 = 4;

static ANSWERED: AtomicBool = AtomicBool::new(false);

#[derive(Clone)]
pub struct Inbox {
    next: [usize; 1 << SENDER_BITS],
    received: u64,
    burst: u64,
    waiter: Thread,
}

pub fn event(sender: u64, place: u64) -> usize {
    (place << SENDER_BITS | sender) as usize
}

/// Sleeps until a whole burst has arrived.
pub fn await_answer() {
    while !ANSWERED.swap(false, Acquire) {
        thread::park();
    }
}

impl Inbox {
    /// An inbox that answers the calling thread.
    pub fn new(case: Case) -> Self {
        Self {
            next: Default::default(),
            received: 0,
            burst: case.burst,
            waiter: thread::current(),
        }
    }

    /// A closure that captures nothing brings no event, and can only be counted.
    #[inline]
    pub fn receive(&mut self, event: Option<usize>) {
        if let Some(event) = event {
            let next = &mut self.next[event % (1 << SENDER_BITS)];
            if event >> SENDER_BITS != *next {
                or_exit(Err(anyhow!("a post was lost, repeated or overtaken")))
            }
            *next += 1;
        }
        self.received += 1;
        if self.received == self.burst {
            (self.next, self.received) = Default::default();
            ANSWERED.store(true, Release);
            self.waiter.unpark();
        }
    }
}
