//! A worker that hosts tokio, as tokio's own tasks and hooks find it between its turns.

use super::callback;
use super::state::{WorkerContext, WorkerDriver, WorkerLoop};
use crate::executor::host;
use crate::sys::{Lendable, Scoped};
use coreloop_loop::{NextTurn, Time};
use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::pin::{Pin, pin};
use tokio::io::unix::AsyncFd;

pub(super) struct HostedWorker<'a> {
    pub(super) lp: &'a mut WorkerLoop,
    pub(super) driver: &'a mut WorkerDriver,
    /// What the last turn has asked for.
    pub(super) next: NextTurn,
    /// Tokio has run out of work since the last turn.
    pub(super) is_idle: bool,
    /// Tokio's last wait was a step of a spin, which doesn't sleep.
    pub(super) is_spinning: bool,
    /// The eventfd that ends such a wait. Absent until the first spin.
    pub(super) spin_event: Option<AsyncFd<OwnedFd>>,
    /// When the thread last woke, or ended a turn. It has been running tokio's tasks since.
    pub(super) busy_since: Time,
}

impl Lendable for HostedWorker<'static> {
    type Of<'a> = HostedWorker<'a>;
}

impl Lendable for WorkerContext<'static> {
    type Of<'a> = WorkerContext<'a>;
}

thread_local! {
    /// The worker while it is in `block_on`, before its first turn or after its last.
    static BLOCKED: Scoped<WorkerContext<'static>> = const { Scoped::new() };
    static HOSTED: Scoped<HostedWorker<'static>> = const { Scoped::new() };
}

/// Lets the calls below reach `worker` while `run` runs.
pub(super) fn lend<R>(worker: &mut HostedWorker, run: impl FnOnce() -> R) -> R {
    Scoped::lend(&HOSTED, worker, run)
}

/// `None` during a turn, and on a thread that hosts no runtime.
#[inline]
pub(super) fn with<R>(f: impl FnOnce(&mut HostedWorker) -> R) -> Option<R> {
    Scoped::with(&HOSTED, f)
}

/// Lets `f` change the worker, and has a turn follow that up.
pub(super) fn with_worker<R>(f: impl FnOnce(&mut WorkerContext) -> R) -> Option<R> {
    if Scoped::is_available(&BLOCKED) {
        return Scoped::with(&BLOCKED, |w| {
            w.lp.update_now();
            f(w)
        });
    }
    with(|hosted| {
        host::wake();
        hosted.lp.update_now();
        let w = &mut hosted.driver.context(hosted.lp);
        let result = f(w);
        callback::end(w);
        result
    })
}

/// Has `run` drive `future`. Meanwhile tokio's other tasks can reach the worker. `future` itself cannot,
/// since it would wait for ever for a turn.
pub(super) fn lend_blocked<F: Future>(
    w: &mut WorkerContext,
    future: F,
    run: impl FnOnce(Pin<&mut dyn Future<Output = F::Output>>) -> F::Output,
) -> F::Output {
    let mut future = pin!(future);
    let without_worker = pin!(poll_fn(|cx| {
        Scoped::with(&BLOCKED, |_| future.as_mut().poll(cx)).expect("the worker is lent")
    }));
    Scoped::lend(&BLOCKED, w, || run(without_worker))
}
