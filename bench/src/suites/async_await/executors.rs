//! The executors whose operations are compared.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::mpsc;
use std::task::Poll;

use anyhow::{Context, Result};
use async_task::Runnable;
use coreloop::task::{self, AsyncService};
use coreloop::{Running, Server};
use coreloop_loop::{Handler, Loop, TimerId};
use futures_util::FutureExt;

use crate::harness::runner::{self, Report, or_exit};
use crate::servers::IDLE_TIMEOUT;
use crate::servers::local_runtime;

pub trait Executor: 'static {
    /// Runs the whole protocol of a runner, with one task for each turn.
    fn take_turns(turn: Turn) -> Result<()>;
    fn spawn<T: 'static>(future: impl Future<Output = T> + 'static) -> impl Future<Output = T>;
    /// False if `future` has timed out.
    fn timeout(future: impl Future<Output = ()>) -> impl Future<Output = bool>;
}

pub type Turn = fn() -> std::pin::Pin<Box<dyn Future<Output = Result<Report>>>>;

pub struct Coreloop;

impl Coreloop {
    pub fn start(workers: usize) -> Result<Running<AsyncService>> {
        let server = Server::new(runner::config(workers));
        Ok(server.start(|_| Ok(AsyncService::new(async |_| Ok(()))))?)
    }

    /// Runs each turn as a task of the server's first worker.
    pub fn take_turns_on(server: &Running<AsyncService>, turn: Turn) -> Result<()> {
        runner::take_turns(|| {
            let (sender, report) = mpsc::channel();
            let posted = server.workers()[0].post(move |_, worker| {
                or_exit(worker.spawn(async move { sender.send(turn().await) }));
            });
            posted.ok().context("the worker has stopped")?;
            report.recv()?
        })
    }
}

impl Executor for Coreloop {
    fn take_turns(turn: Turn) -> Result<()> {
        Self::take_turns_on(&Self::start(1)?, turn)
    }

    fn spawn<T: 'static>(future: impl Future<Output = T> + 'static) -> impl Future<Output = T> {
        or_exit(task::spawn(future)).map(or_exit)
    }

    fn timeout(future: impl Future<Output = ()>) -> impl Future<Output = bool> {
        task::timeout(IDLE_TIMEOUT, future).map(|result| result.is_ok())
    }
}

pub struct Tokio;

impl Executor for Tokio {
    fn take_turns(turn: Turn) -> Result<()> {
        local_runtime::run(async move {
            runner::ready();
            while runner::await_turn() {
                turn().await?.send();
            }
            runner::pass()
        })
    }

    fn spawn<T: 'static>(future: impl Future<Output = T> + 'static) -> impl Future<Output = T> {
        tokio::task::spawn_local(future).map(or_exit)
    }

    fn timeout(future: impl Future<Output = ()>) -> impl Future<Output = bool> {
        tokio::time::timeout(IDLE_TIMEOUT, future).map(|result| result.is_ok())
    }
}

/// The least that an executor on the crate `async-task` can be: a queue and a loop. This one polls no
/// descriptor, catches no panic, and takes no wake from another thread. Its timers are coreloop's.
pub struct AsyncTask;

struct NoEvents;

impl Handler for NoEvents {
    type Event = ();
}

thread_local! {
    static QUEUE: RefCell<VecDeque<Runnable>> = const { RefCell::new(VecDeque::new()) };
    static TIMERS: RefCell<Loop<NoEvents>> = RefCell::new(or_exit(Loop::new()));
}

/// Cancels its timer when it is dropped.
struct Timer(TimerId);

impl Drop for Timer {
    fn drop(&mut self) {
        TIMERS.with_borrow_mut(|timers| timers.cancel(self.0));
    }
}

impl Executor for AsyncTask {
    fn take_turns(turn: Turn) -> Result<()> {
        runner::take_turns(|| {
            let report = Self::spawn(turn());
            while let Some(task) = QUEUE.with_borrow_mut(VecDeque::pop_front) {
                task.run();
            }
            report.now_or_never().context("the turn waits forever")?
        })
    }

    fn spawn<T: 'static>(future: impl Future<Output = T> + 'static) -> impl Future<Output = T> {
        let schedule = |task| QUEUE.with_borrow_mut(|queue| queue.push_back(task));
        let (task, handle) = async_task::spawn_local(future, schedule);
        task.schedule();
        handle
    }

    /// The loop never turns, so no timer fires.
    async fn timeout(future: impl Future<Output = ()>) -> bool {
        let (mut future, mut timer) = (pin!(future), None);
        poll_fn(|cx| {
            if future.as_mut().poll(cx).is_ready() {
                return Poll::Ready(true);
            }
            timer.get_or_insert_with(|| {
                let waker = cx.waker().clone();
                let wake = |_: &mut NoEvents, _: &mut Loop<NoEvents>| waker.wake();
                Timer(TIMERS.with_borrow_mut(|timers| timers.after(IDLE_TIMEOUT, wake)))
            });
            Poll::Pending
        })
        .await
    }
}
