//! What an executor's own operations cost, on one thread.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

use anyhow::{Result, bail, ensure};

use super::executors::{AsyncTask, Coreloop, Executor, Tokio};
use crate::harness::runner::Report;
use crate::harness::{Bench, Contender, MicroCase, Ratio, Role, Row, Sample};
use crate::sys::thread_cpu_time;

const SPAWN: &str = "spawn+join";
const TIMEOUT: &str = "timeout";
const WAKE: &str = "local-wake";

/// Operations per turn.
const OPERATIONS: u64 = 50_000;
/// The tasks that wake each other in a ring.
const RING: u64 = 100;
const LIMIT: f64 = 0.5;

const CORELOOP: Contender = Contender::runner("coreloop", Role::Reference, run_case::<Coreloop>);
const TOKIO: Contender = Contender::runner("tokio", Role::Peer, run_case::<Tokio>);
const ASYNC_TASK: Contender = Contender::runner("async-task", Role::Peer, run_case::<AsyncTask>);

pub fn compare(bench: &mut Bench) -> Result<()> {
    for micro_case in micro_cases() {
        let Some(results) = micro_case.run(bench)? else {
            continue;
        };
        println!("{}", results.table());
        if let Some(tokio) = results.rows.iter().find(|row| row.name == TOKIO.name) {
            let costs = |row: &Row| Vec::from_iter(row.samples.iter().map(Sample::cost));
            let ratio = Ratio::paired(&costs(&results.rows[0]), &costs(tokio));
            let target = format!("coreloop: at most {LIMIT}x tokio");
            (bench.verdicts).judge(&results.case, target, ratio, ratio.median <= LIMIT);
        }
    }
    Ok(())
}

pub fn micro_cases() -> impl Iterator<Item = MicroCase> {
    [SPAWN, TIMEOUT, WAKE].into_iter().map(|case| MicroCase {
        case: case.into(),
        contenders: vec![CORELOOP, TOKIO, ASYNC_TASK, CORELOOP.control()],
        figure: "CPU ns",
        has_target: true,
        settings: Vec::new(),
        effect_check: None,
    })
}

fn run_case<E: Executor>(case: &str) -> Result<()> {
    E::take_turns(match case {
        SPAWN => || Box::pin(timed(spawn_and_join::<E>())),
        TIMEOUT => || Box::pin(timed(pass_around::<E, true>())),
        WAKE => || Box::pin(timed(pass_around::<E, false>())),
        _ => bail!("no such case"),
    })
}

async fn timed(work: impl Future<Output = Result<()>>) -> Result<Report> {
    let start = thread_cpu_time();
    work.await?;
    Ok(Report::new(OPERATIONS, thread_cpu_time() - start))
}

async fn spawn_and_join<E: Executor>() -> Result<()> {
    for number in 0..OPERATIONS {
        ensure!(
            E::spawn(async move { number }).await == number,
            "wrong result"
        );
    }
    Ok(())
}

/// Each task of a ring waits for its signal, and then gives the next task its signal.
async fn pass_around<E: Executor, const HAS_TIMEOUT: bool>() -> Result<()> {
    let signals = Vec::from_iter((0..RING).map(|_| Rc::new(Signal::default())));
    let member = |own: Rc<Signal>, next: Rc<Signal>| async move {
        for _ in 0..OPERATIONS / RING {
            match HAS_TIMEOUT {
                true => ensure!(E::timeout(own.wait()).await, "a timeout has fired"),
                false => own.wait().await,
            }
            next.give();
        }
        Ok(())
    };
    let pairs = signals.iter().zip(signals.iter().cycle().skip(1));
    let tasks =
        Vec::from_iter(pairs.map(|(own, next)| E::spawn(member(own.clone(), next.clone()))));
    signals[0].give();
    for task in tasks {
        task.await?;
    }
    Ok(())
}

/// The least that one task needs to wake another, so that all else is the executor's cost.
#[derive(Default)]
struct Signal {
    is_given: Cell<bool>,
    waiter: Cell<Option<Waker>>,
}

impl Signal {
    fn give(&self) {
        self.is_given.set(true);
        if let Some(waiter) = self.waiter.take() {
            waiter.wake();
        }
    }

    fn wait(&self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            if self.is_given.take() {
                return Poll::Ready(());
            }
            self.waiter.set(Some(cx.waker().clone()));
            Poll::Pending
        })
    }
}
