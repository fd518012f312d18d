//! Round trips from a task to a thread on the other core.

use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use coreloop::task::{self, AsyncService};
use tokio::sync::{mpsc::unbounded_channel, oneshot};

use super::executors::{Coreloop, Executor, Tokio};
use crate::harness::runner::{self, OTHER_CORE, Report, or_exit};
use crate::harness::{Bench, Contender, MicroCase, Role};
use crate::servers::local_runtime;

const WAKE: &str = "remote-wake";
const ASK: &str = "ask";

/// Round trips per turn.
const TRIPS: u64 = 500;

const CORELOOP: Contender = Contender::runner("coreloop", Role::Reference, |case| match case {
    WAKE => Coreloop::take_turns(|| Box::pin(ask_thread())),
    _ => {
        let server = Coreloop::start(2)?;
        let moved = server.workers()[1].post(|_, _| or_exit(runner::move_to(OTHER_CORE)));
        moved.ok().context("the worker has stopped")?;
        Coreloop::take_turns_on(&server, || Box::pin(ask_worker()))
    }
});

const TOKIO: Contender = Contender::runner("tokio", Role::Peer, |case| match case {
    WAKE => Tokio::take_turns(|| Box::pin(ask_thread())),
    _ => Tokio::take_turns(|| Box::pin(ask_runtime())),
});

pub fn compare(bench: &mut Bench) -> Result<()> {
    for micro_case in micro_cases() {
        if let Some(results) = micro_case.run(bench)? {
            println!("{}", results.table());
        }
    }
    Ok(())
}

pub fn micro_cases() -> impl Iterator<Item = MicroCase> {
    [WAKE, ASK].into_iter().map(|case| MicroCase {
        case: case.into(),
        contenders: vec![CORELOOP, TOKIO, CORELOOP.control()],
        figure: "wall ns",
        has_target: false,
        settings: Vec::new(),
        effect_check: None,
    })
}

/// `ask` must give its number back. The first trip is not timed, as a thread may have to start.
async fn time_trips(ask: impl AsyncFn(u64) -> Result<u64>) -> Result<Report> {
    ask(0).await?;
    let start = Instant::now();
    for number in 0..TRIPS {
        ensure!(ask(number).await? == number, "wrong answer");
    }
    Ok(Report::new(TRIPS, start.elapsed()))
}

/// A plain thread answers through a channel, whose waker is the task's.
async fn ask_thread() -> Result<Report> {
    let (sender, questions) = mpsc::channel::<(u64, oneshot::Sender<u64>)>();
    thread::spawn(move || {
        or_exit(runner::move_to(OTHER_CORE));
        (questions.iter()).try_for_each(|(number, answer)| answer.send(number))
    });
    time_trips(async |number| {
        let (answer, answered) = oneshot::channel();
        sender.send((number, answer))?;
        Ok(answered.await?)
    })
    .await
}

async fn ask_worker() -> Result<Report> {
    time_trips(async |number| {
        let answer = task::ask(1, move |_: &mut AsyncService, _| number).await;
        answer.map_err(|error| anyhow!(error))
    })
    .await
}

/// A task on a second runtime answers.
async fn ask_runtime() -> Result<Report> {
    let (sender, mut questions) = unbounded_channel::<(u64, oneshot::Sender<u64>)>();
    thread::spawn(move || {
        or_exit(runner::move_to(OTHER_CORE));
        or_exit(local_runtime::run(async move {
            while let Some((number, answer)) = questions.recv().await {
                let _ = answer.send(number);
            }
            Ok(())
        }));
    });
    time_trips(async |number| {
        let (answer, answered) = oneshot::channel();
        sender.send((number, answer))?;
        Ok(answered.await?)
    })
    .await
}
