//! Timers on tokio: a `Sleep` per slot, whose box and waker are used again, and no task.
//!
//! The waker stands in for the callback. A task per timer would cost more time and memory.

use std::cell::RefCell;
use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, Sleep, sleep};

use super::case::Case;
use super::script::{Script, Timers};
use crate::suites::payload::{Payload, with_words};

thread_local! {
    static FIRED: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    /// The main future, while it sleeps.
    static SLEEPER: RefCell<Option<Waker>> = const { RefCell::new(None) };
}

pub fn run_case(case: &str) -> Result<()> {
    let case = Case::named(case)?;
    with_words!(case.words, run(case))
}

fn run<const WORDS: usize>(case: Case) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let (mut script, mut slots) = (Script::new(case), Slots::<WORDS>(Vec::new()));
    // Without a budget, which would refuse to poll a whole batch of timers.
    runtime.block_on(tokio::task::unconstrained(async {
        loop {
            script.step(&mut slots)?;
            if script.awaits_timer() {
                poll_fn(any_fired).await;
            } else {
                tokio::task::yield_now().await;
            }
        }
    }))
}

fn any_fired(context: &mut Context) -> Poll<()> {
    if FIRED.with_borrow(Vec::is_empty) {
        SLEEPER.set(Some(context.waker().clone()));
        return Poll::Pending;
    }
    Poll::Ready(())
}

struct SlotWaker(usize);

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        FIRED.with_borrow_mut(|fired| fired.push(self.0));
        if let Some(sleeper) = SLEEPER.take() {
            sleeper.wake();
        }
    }
}

struct Slots<const WORDS: usize>(Vec<Slot<WORDS>>);

struct Slot<const WORDS: usize> {
    sleep: Pin<Box<Option<Sleep>>>,
    waker: Waker,
    payload: Payload<WORDS>,
}

impl<const WORDS: usize> Timers for Slots<WORDS> {
    fn add(&mut self, index: usize, delay: Duration) {
        let payload = Payload::new(index);
        if index == self.0.len() {
            let waker = Arc::new(SlotWaker(index)).into();
            self.0.push(Slot {
                sleep: Box::pin(None),
                waker,
                payload,
            });
        }
        let slot = &mut self.0[index];
        slot.payload = payload;
        slot.sleep.set(Some(sleep(delay)));
        // Only a poll puts a `Sleep` on tokio's timer wheel.
        if let Some(sleep) = slot.sleep.as_mut().as_pin_mut()
            && sleep.poll(&mut Context::from_waker(&slot.waker)).is_ready()
        {
            slot.waker.wake_by_ref();
        }
    }

    fn cancel(&mut self, index: usize) -> bool {
        let sleep = &mut self.0[index].sleep;
        let was_set = sleep.is_some();
        sleep.set(None);
        was_set
    }

    fn reset(&mut self, index: usize, delay: Duration) -> bool {
        let sleep = self.0[index].sleep.as_mut().as_pin_mut();
        sleep
            .map(|sleep| sleep.reset(Instant::now() + delay))
            .is_some()
    }

    fn swap_fired(&mut self, fired: &mut Vec<usize>) {
        FIRED.with_borrow_mut(|ours| mem::swap(ours, fired));
        for index in fired {
            *index = self.0[*index].payload.value().unwrap_or(*index);
        }
    }
}
