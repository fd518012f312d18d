//! Running a worker inside a current-thread runtime of tokio, on the worker's own thread.
//!
//! The runtime does the waiting. The worker's epoll descriptor is one more source there, and one
//! task of the runtime, the *host*, gives the worker its turns.

use super::between_turns::{self, HostedWorker};
use super::callback;
use super::state::{CaughtPanic, WorkerContext, WorkerDriver, WorkerLoop};
use crate::error::{Error, Result};
use crate::executor::host;
use crate::observe::metrics::Activity;
use crate::observe::{log, panics};
use crate::shared::cores;
use crate::sys;
use coreloop_loop::{NextTurn, TurnCause};
use rustix::event::{EventfdFlags, eventfd};
use std::cell::RefCell;
use std::future::poll_fn;
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{io, mem, panic};
use tokio::io::unix::AsyncFd;
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tracing::warn;

/// How long a worker that ends waits for tokio's blocking jobs.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(1);
/// During a spin, tokio needs less than this to find that it has no task to run.
const EMPTY_PASS: Duration = Duration::from_micros(1);

thread_local! {
    /// This thread's runtime, while the worker's loop is not running in it.
    static RUNTIME: RefCell<Option<LocalRuntime>> = const { RefCell::new(None) };
}

/// Runs `work`, which builds, [runs](run) and ends a worker, with a runtime of its own.
pub(super) fn with_runtime(max_threads: usize, work: impl FnOnce() -> Result) -> Result {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .thread_name("tokio-blocking")
        .max_blocking_threads(max_threads)
        .on_thread_start(cores::restorer()) // These threads would inherit the worker's pin.
        .on_thread_park(|| _ = between_turns::with(before_sleep))
        .on_thread_unpark(|| _ = between_turns::with(after_sleep))
        .build_local(LocalOptions::default())
        .map_err(Error::cannot("start tokio's runtime"))?;
    let handle = runtime.handle().clone();
    RUNTIME.set(Some(runtime));
    let result = panics::catch(|| {
        let _entered = handle.enter();
        work()
    });
    if let Some(runtime) = RUNTIME.take() {
        runtime.shutdown_timeout(SHUTDOWN_LIMIT);
    }
    result.unwrap_or_else(|panic| Err(panic.into_error()))
}

/// Runs `future` on this thread's runtime. `None` if there is none, or if the loop is running.
pub(crate) fn block_on<F: Future>(w: &mut WorkerContext, future: F) -> Option<F::Output> {
    RUNTIME.with_borrow(|runtime| {
        let runtime = runtime.as_ref()?;
        Some(between_turns::lend_blocked(w, future, |future| {
            runtime.block_on(future)
        }))
    })
}

/// Like `Loop::run`, inside [`with_runtime`].
pub(super) fn run(lp: &mut WorkerLoop, driver: &mut WorkerDriver) -> io::Result<()> {
    let fd = sys::watch_in_tokio(lp.as_fd().try_clone_to_owned()?)?;
    let runtime = RUNTIME.take().expect("the caller has made a runtime");
    let mut worker = HostedWorker {
        next: NextTurn::Now,
        is_idle: false,
        is_spinning: false,
        spin_event: None,
        busy_since: lp.clock().now(),
        lp,
        driver,
    };
    // A spawned task is cheaper to wake than the future of `block_on`.
    let host = runtime.spawn_local(take_turns(fd));
    let ended = between_turns::lend(&mut worker, || runtime.block_on(host));
    RUNTIME.set(Some(runtime));
    ended.unwrap_or_else(|failure| panic::resume_unwind(failure.into_panic()))
}

async fn take_turns(fd: AsyncFd<OwnedFd>) -> io::Result<()> {
    let mut next = NextTurn::Now;
    loop {
        let mut is_first_poll = true;
        if next == NextTurn::Now {
            // Unlike a wake, this also has tokio look at its own descriptors and timers.
            tokio::task::yield_now().await;
            is_first_poll = false;
        }
        let is_readable = poll_fn(|cx| poll_cause(&fd, cx, mem::take(&mut is_first_poll))).await?;
        let turned = between_turns::with(|worker| turn(worker, is_readable));
        match turned.expect("the worker is lent while the runtime runs")? {
            Some(wanted) => next = wanted,
            None => return Ok(()),
        }
    }
}

/// Waits until the descriptor is readable, which gives true, or until the host is woken.
fn poll_cause(fd: &AsyncFd<OwnedFd>, cx: &mut Context, must_wait: bool) -> Poll<io::Result<bool>> {
    let readiness = fd.poll_read_ready(cx)?;
    host::replace_waker((must_wait && readiness.is_pending()).then(|| cx.waker().clone()));
    match readiness {
        Poll::Ready(mut readiness) => {
            // The turn that follows takes the events so far, and the loop knows if it has left any.
            readiness.clear_ready();
            Poll::Ready(Ok(true))
        }
        Poll::Pending if must_wait => Poll::Pending,
        Poll::Pending => Poll::Ready(Ok(false)),
    }
}

/// `None` once the loop has stopped.
fn turn(worker: &mut HostedWorker, is_readable: bool) -> io::Result<Option<NextTurn>> {
    let cause = match (mem::take(&mut worker.is_idle), is_readable) {
        (_, true) => TurnCause::Readable,
        (true, false) => TurnCause::Idle,
        (false, false) => TurnCause::Work,
    };
    report_panic(worker);
    worker.lp.turn_hosted(worker.driver, cause)?;
    panics::take_unreported(); // A callback has caught this one itself.

    let (state, start) = (&mut worker.driver.state, worker.lp.now());
    state.stats.add_busy(start - worker.busy_since);
    worker.busy_since = start + state.turn.last_length;
    callback::begin(state, Activity::Tokio, None);
    worker.next = worker.lp.prepare_to_sleep()?;
    Ok((!worker.lp.is_stopped()).then_some(worker.next))
}

fn before_sleep(worker: &mut HostedWorker) {
    report_panic(worker);
    let has_spun = mem::take(&mut worker.is_spinning);
    let (stats, awake) = (
        &worker.driver.state.stats,
        worker.lp.clock().now() - worker.busy_since,
    );
    if !has_spun || awake >= EMPTY_PASS {
        stats.add_busy(awake);
    }
    stats.rest();
    if log::wants_flush() || worker.next == NextTurn::WhenIdle {
        worker.is_idle = true;
        host::wake();
    } else if worker.lp.spin_hosted(!has_spun) {
        worker.is_spinning = true;
        if prevent_sleep(worker).is_err() {
            host::wake(); // The turn prepares the loop for sleep again.
            worker.lp.set_spin(Duration::ZERO);
            warn!("cannot spin until the next reload, as the process is out of descriptors");
        }
    }
}

/// Gives tokio an event that no task waits for, so that its next `epoll_wait` returns at once.
fn prevent_sleep(worker: &mut HostedWorker) -> io::Result<()> {
    let fd = match &mut worker.spin_event {
        Some(fd) => fd,
        absent => {
            let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
            absent.insert(sys::watch_in_tokio(fd)?)
        }
    };
    // Tokio watches by edge, so each write is an event and the counter is never read.
    rustix::io::write(fd, &1u64.to_ne_bytes())?;
    Ok(())
}

fn after_sleep(worker: &mut HostedWorker) {
    // Tokio's tasks may now run for long, so posts must make the descriptor readable again.
    if worker.is_spinning && worker.lp.prepare_to_sleep().ok() != Some(NextTurn::WhenReadable) {
        host::wake();
    }
    worker.busy_since = worker.lp.clock().now();
    callback::begin(&mut worker.driver.state, Activity::Tokio, None);
}

/// Tokio catches the panics of its tasks, and leaves the report to the panic hook, which on a worker
/// only takes a note.
#[inline]
fn report_panic(worker: &mut HostedWorker) {
    if let Some(panic) = panics::take_unreported() {
        let w = &mut worker.driver.context(worker.lp);
        let caught = CaughtPanic {
            service: w.state.services.built_in(),
            conn: None,
            task: Some("a task of tokio"),
            panic,
        };
        callback::note(w, caught);
        callback::end(w);
    }
}
