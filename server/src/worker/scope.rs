//! How a task reaches its worker: through a thread-local, to which the worker is lent during a poll.

use super::state::WorkerContext;
use crate::conn::{ConnId, Input};
use crate::executor::{Executor, ExecutorId, TaskInfo};
use crate::sys::{Lendable, Scoped};

/// How many frames a task may take in one poll, before others get their turn.
const FRAMES_PER_POLL: usize = 1024;

const OFF_WORKER: &str = "this call of coreloop::task works only while a task of a worker is polled. \
    Start one with Server::run_async, or from a callback or a factory with Worker::spawn. In the closure \
    of task::with_service, task::worker or a connection's `stream`, use that closure's arguments. In \
    Worker::block_on, use tokio's own calls. From another thread, use a Handle";
const OTHER_WORKER: &str = "this connection or future belongs to another worker, and works only in \
    that worker's tasks. Reach that worker with task::ask, or send the data through a channel";

/// What a task has while it is polled.
pub(crate) struct Scope<'a> {
    pub(crate) w: WorkerContext<'a>,
    pub(crate) task: TaskInfo,
    /// Present if the task is polled straight from a read.
    pub(crate) offer: Option<Offer<'a>>,
    pub(crate) frames_left: usize,
    /// What the task's own connection had queued when it last gave a frame. A panic takes back the rest.
    pub(crate) committed: usize,
}

/// Input that still lies where it was read.
pub(crate) struct Offer<'a> {
    pub(crate) conn: ConnId,
    pub(crate) input: Input<'a>,
    /// The length of the last frame that the task has taken from `input`.
    pub(crate) last_frame: usize,
}

impl Lendable for Scope<'static> {
    type Of<'a> = Scope<'a>;
}

impl<'a> Scope<'a> {
    #[inline(always)]
    pub(super) fn new(w: WorkerContext<'a>, task: TaskInfo, offer: Option<Offer<'a>>) -> Self {
        let own = task.own_conn().and_then(|id| w.table.find(id));
        Self {
            committed: own.map_or(0, |conn| conn.queued()),
            frames_left: FRAMES_PER_POLL,
            w,
            task,
            offer,
        }
    }

    /// Lets the calls of this module reach the scope while `f` runs.
    #[inline(always)]
    pub(super) fn enter<R>(&mut self, f: impl FnOnce() -> R) -> R {
        Scoped::lend(&SCOPE, self, f)
    }

    /// The worker's executor. Panics unless that is the one with this id.
    #[inline(always)]
    pub(crate) fn executor(&mut self, id: ExecutorId) -> &mut Executor {
        match self.w.state.executor.as_deref_mut() {
            Some(executor) if executor.id() == id => executor,
            _ => misplaced(OTHER_WORKER),
        }
    }
}

thread_local! {
    static SCOPE: Scoped<Scope<'static>> = const { Scoped::new() };
}

/// Runs `f` on the scope of the running task. Panics, and says what to do, if there is none.
#[inline(always)]
#[track_caller]
pub(crate) fn with<R>(f: impl FnOnce(&mut Scope) -> R) -> R {
    match try_with(f) {
        Some(result) => result,
        None => misplaced(OFF_WORKER),
    }
}

/// Like [`with`], for where a panic will not do.
#[inline(always)]
pub(crate) fn try_with<R>(f: impl FnOnce(&mut Scope) -> R) -> Option<R> {
    #[cfg(feature = "tokio")]
    if !Scoped::is_available(&SCOPE) {
        return in_task_of_tokio(f);
    }
    Scoped::with(&SCOPE, f)
}

/// Tokio's own tasks run between the worker's turns, and get a scope for each call.
#[cfg(feature = "tokio")]
#[cold]
#[inline(never)]
fn in_task_of_tokio<R>(f: impl FnOnce(&mut Scope) -> R) -> Option<R> {
    use crate::executor::TaskKind;
    super::between_turns::with_worker(|w| {
        let task = TaskInfo::new(TaskKind::Plain, w.state.services.built_in(), None);
        f(&mut Scope::new(w.reborrow(), task, None))
    })
}

#[cold]
#[track_caller]
fn misplaced(advice: &'static str) -> ! {
    std::panic::panic_any(advice)
}
