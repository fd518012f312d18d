//! Posts from one coreloop worker to another.
//!
//! Only `on_data` is held back by the server, so this sender keeps a window of its own: a few
//! slices are under way, and the receiver asks for another as it finishes each.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use coreloop::{Server, Worker};

use super::case::Case;
use super::handles::accepted;
use super::inbox::{self, Inbox};
use crate::harness::runner::{self, OTHER_CORE, Report, or_exit};
use crate::suites::payload::{Payload, with_words};

const SENDER: usize = 0;
const RECEIVER: usize = 1;

const SLICE: u64 = 4096;
const SLICES_UNDER_WAY: u64 = 8;

pub fn run_case(case: &str) -> Result<()> {
    let case = Case::named(case)?;
    let inbox = Inbox::new(case);
    let server = Server::new(runner::config(2)).start(move |worker| {
        if worker.index() == SENDER {
            or_exit(runner::move_to(OTHER_CORE));
        }
        Ok(inbox.clone())
    })?;
    runner::take_turns(|| {
        let start = Instant::now();
        accepted(server.workers()[SENDER].post(move |_, worker| {
            (0..SLICES_UNDER_WAY).for_each(|slice| send_slice(worker, case, slice * SLICE));
        }));
        inbox::await_answer();
        Ok(Report::new(case.burst, start.elapsed()))
    })
}

fn send_slice(worker: &mut Worker<Inbox>, case: Case, first: u64) {
    let places = first..case.burst.min(first + SLICE);
    match case.closure {
        None => places.for_each(|place| accepted(worker.send(RECEIVER, inbox::event(0, place)))),
        Some(words) => with_words!(words, post_all(worker, places)),
    }
    let next = first + SLICES_UNDER_WAY * SLICE;
    if next < case.burst {
        accepted(worker.post(RECEIVER, move |_, worker| {
            accepted(worker.post(SENDER, move |_, worker| send_slice(worker, case, next)));
        }));
    }
}

fn post_all<const WORDS: usize>(worker: &mut Worker<Inbox>, places: Range<u64>) {
    for place in places {
        let payload = Payload::<WORDS>::new(inbox::event(0, place));
        accepted(worker.post(RECEIVER, move |inbox, _| inbox.receive(payload.value())));
    }
}
