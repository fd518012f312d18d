//! Spawning a worker's tasks, polling them, and ending them.

use super::callback;
use super::scope::{self, Offer, Scope};
use super::state::{CaughtPanic, WorkerContext, WorkerState};
use crate::conn::{CloseReason, ConnId, Input, Pause, send};
use crate::error::Dropped;
use crate::executor::{Awaited, ConnFlags, ConnWaiters, Executor, ExecutorId, Notice, Resource};
use crate::executor::{Job, JoinCell, JoinHandle, Slot, SpawnError, TaskInfo, TaskKind, Then};
use crate::observe::metrics::Activity;
use crate::observe::panics::{self, Panic};
use crate::shared::messages::Command;
use crate::shared::state::ServerShared;
use coreloop_loop::Time;
use std::collections::BTreeSet;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;
use tracing::warn;

/// The most polls in one turn.
const POLLS_PER_TURN: usize = 4096;
/// For this long, a turn also polls the tasks that its own polls have woken.
const TIME_SLICE: Duration = Duration::from_micros(250);
/// The clock is read at each of the first powers of two of those polls, and then at this distance.
const POLLS_PER_CLOCK_READING: usize = 32;
/// A table that a burst has left mostly empty is shrunk after this long.
const SHRINK_AFTER: Duration = Duration::from_secs(4);

/// The worker's executor, which is made for its first task.
#[inline(always)]
pub(crate) fn executor(state: &mut WorkerState) -> &mut Executor {
    executor_and_shared(state).1
}

#[inline(always)]
fn executor_and_shared(state: &mut WorkerState) -> (&ServerShared, &mut Executor) {
    let (shared, home, index) = (&state.shared, &state.home, state.index);
    let executor = state.executor.get_or_insert_with(
        #[cold]
        #[inline(never)]
        || {
            let (home, account) = (home.clone(), shared.budget.account(index).clone());
            // A worker that refuses a notice has stopped, and drops all its tasks.
            let notify = move |notice| _ = home.send(Command::Tasks(notice));
            let max_tasks = shared.status.config().limits.max_tasks;
            Box::new(Executor::new(max_tasks, account, notify))
        },
    );
    (shared, executor)
}

/// Whether the worker has room for a task whose job takes `size` bytes.
#[inline(always)]
fn admit(w: &mut WorkerContext, size: usize) -> Result<(), SpawnError> {
    let connections = w.table.inbound() + w.table.outbound();
    let (shared, executor) = executor_and_shared(w.state);
    let max_bytes = || shared.budget.max() / 2 / shared.workers();
    executor.admit(size, connections, max_bytes)
}

/// Adds a task without waking it.
#[inline(always)]
pub(crate) fn insert(
    w: &mut WorkerContext,
    job: impl Job + 'static,
    info: TaskInfo,
) -> Result<Slot, SpawnError> {
    admit(w, size_of_val(&job))?;
    Ok(executor(w.state).insert(Box::pin(job), info))
}

/// Adds a task, which is first polled at the end of the turn.
#[inline(always)]
pub(crate) fn spawn<F: Future + 'static>(
    w: &mut WorkerContext,
    future: F,
    info: TaskInfo,
) -> Result<JoinHandle<F::Output>, SpawnError> {
    let cell = JoinCell::new();
    let slot = insert(w, Then::<F, _, _>::new(future, cell.clone()), info)?;
    let executor = executor(w.state);
    executor.queue().push(slot);
    Ok(JoinHandle::new(cell, executor.waker(slot)))
}

/// Has the task that `waker` wakes polled no later than at `deadline`. False unless that is one of this worker's.
///
/// A task has one timer, its alarm, which is only ever moved earlier. So a timeout on each read sets no timer
/// for each read. In return the alarm may ring for a sleep that is gone, and the others then set it again.
#[inline(always)]
pub(crate) fn wake_by(w: &mut WorkerContext, waker: &Waker, deadline: Time) -> bool {
    let executor = executor(w.state);
    let slot = executor.slot_of(waker);
    let Some((slot, task)) = slot.and_then(|slot| Some((slot, executor.task(slot)?))) else {
        return false;
    };
    if deadline < task.alarm.1 {
        let earlier = w.lp.after(deadline, move |driver, _| {
            let executor = self::executor(&mut driver.state);
            if let Some(task) = executor.task(slot) {
                task.alarm = (None, Time::NEVER);
            }
            executor.queue().push(slot);
        });
        if let (Some(later), _) = mem::replace(&mut task.alarm, (Some(earlier), deadline)) {
            w.lp.cancel(later);
        }
    }
    true
}

/// Whether a task waits to be polled.
#[inline(always)]
pub(crate) fn are_ready(state: &WorkerState) -> bool {
    (state.executor.as_ref()).is_some_and(|executor| !executor.queue().is_empty())
}

/// Polls the tasks that have been woken, within the turn's share.
#[inline(never)]
pub(super) fn run(w: &mut WorkerContext) {
    let (woken, mut slice_end) = (executor(w.state).queue().begin_turn(), None);
    for polls in 0..POLLS_PER_TURN {
        let extra = (polls + 1).saturating_sub(woken);
        let reads_clock = extra.is_power_of_two() || extra % POLLS_PER_CLOCK_READING == 0;
        if extra > 1 && reads_clock && are_ready(w.state) {
            let now = w.lp.clock().now();
            if now > *slice_end.get_or_insert(now + TIME_SLICE) {
                return;
            }
        }
        // With its budget used up, every call into tokio would only return `Pending`.
        #[cfg(feature = "tokio")]
        if polls > 0 && !tokio::task::coop::has_budget_remaining() {
            return;
        }
        let Some(slot) = executor(w.state).queue().pop() else {
            return;
        };
        poll(w, slot, None);
        callback::end(w);
    }
}

/// Polls a task from inside a callback, which must be of the task's connection. The task may take
/// from the input. A task that cannot be polled there is queued.
#[inline(never)]
pub(crate) fn poll_in_callback(
    w: &mut WorkerContext,
    slot: Slot,
    input: Option<(ConnId, &mut Input)>,
) {
    let executor = executor(w.state);
    match executor.task(slot) {
        Some(task) if task.info.kind != TaskKind::Continued => poll(w, slot, input),
        _ => executor.queue().push(slot),
    }
}

/// Each caller has a copy of its own, so that a poll without input does no work for input.
#[inline(always)]
fn poll(w: &mut WorkerContext, slot: Slot, input: Option<(ConnId, &mut Input)>) {
    let executor = executor(w.state);
    let waker = executor.waker(slot);
    // A waker may have outlived its task.
    let Some(task) = executor.task(slot) else {
        return;
    };
    let (Some(mut job), info) = (task.job.take(), task.info) else {
        return;
    };
    executor.queue().set_running(Some(slot));
    w.state.stats.task.store(Some(job.name()));
    callback::begin(w.state, Activity::Task, info.conn());

    let offer = input.as_ref().map(|(conn, input)| Offer {
        conn: *conn,
        input: (*input).clone(),
        last_frame: 0,
    });
    let mut scope = Scope::new(w.reborrow(), info, offer);
    let polled =
        scope.enter(|| panics::catch(|| job.as_mut().poll(&mut Context::from_waker(&waker))));
    if let Some(((_, input), offer)) = input.zip(scope.offer.take()) {
        input.catch_up_with(&offer.input);
    }
    match polled {
        Ok(false) => {
            let executor = self::executor(w.state);
            executor.queue().set_running(None);
            let task = executor.task(slot);
            mem::forget(task.map(|task| task.job.replace(job))); // Its place is empty.
            #[cfg(any(feature = "futures-io", feature = "tokio"))]
            if !executor.polled_reads.is_empty() {
                cancel_stale_reads(w, slot);
            }
            return;
        }
        Ok(true) => end(&mut scope, slot, job, None),
        Err(panic) => {
            report_panic(&mut scope, job.name(), panic);
            end(&mut scope, slot, job, Some(Dropped::Panicked));
        }
    }
    self::executor(w.state).queue().set_running(None);
}

/// Pauses the connections that a task has read through `AsyncRead`, and has stopped polling.
#[cfg(any(feature = "futures-io", feature = "tokio"))]
#[inline(never)]
fn cancel_stale_reads(w: &mut WorkerContext, slot: Slot) {
    let executor = executor(w.state);
    let waker = executor.waker(slot);
    let (stale, needs_poll) = executor.polled_reads.after_poll(slot);
    if needs_poll {
        executor.queue().push(slot);
    }
    for key in stale {
        let waiters = executor.conns.get_mut(key as usize);
        let is_own = |reader: &Waker| reader.will_wake(&waker);
        if let Some(waiters) = waiters.filter(|waiters| waiters.reader.as_ref().is_some_and(is_own))
            && !waiters.has(ConnFlags::ENDED)
        {
            waiters.wake_reader(); // The task may have begun a read of another kind, which then resumes.
            w.table.mark_dirty(waiters.id.index()).0.pause(Pause::TASK);
        }
    }
}

/// Drops a task's future, which can use the worker as it goes. `why` is for a task without a result.
#[inline]
fn end(scope: &mut Scope, slot: Slot, mut job: Pin<Box<dyn Job>>, why: Option<Dropped>) {
    let (size, name) = (size_of_val(&*job), job.name());
    let finish = move || {
        why.inspect(|&why| job.as_mut().give_up(why));
    };
    let ended = scope.enter(|| panics::catch(finish));
    if let Some(alarm) = executor(scope.w.state).remove(slot, size) {
        scope.w.lp.cancel(alarm);
    }
    if let Err(panic) = ended {
        report_panic(scope, name, panic);
    }
}

#[cold]
fn report_panic(scope: &mut Scope, name: fn() -> &'static str, panic: Panic) {
    let (w, info) = (&mut scope.w, scope.task);
    if let Some(index) = info.own_conn().and_then(|id| w.table.locate(id).ok())
        && w.table[index].service() == info.service
    {
        let (conn, _) = w.table.mark_dirty(index);
        send::take_back(conn, scope.committed);
        conn.close_for(CloseReason::Panicked);
    }
    let caught = CaughtPanic {
        service: info.service,
        conn: info.conn(),
        task: Some(name()),
        panic,
    };
    callback::note(w, caught);
}

/// The last step of a turn for a worker that has had tasks.
#[inline(never)]
pub(super) fn end_turn(w: &mut WorkerContext) {
    let executor = executor(w.state);
    let (tasks, has_surplus) = (executor.len(), executor.has_surplus());
    if !executor.queue().is_empty() {
        w.lp.stay_awake();
    }
    if has_surplus && tasks as u64 != w.state.stats.tasks.get() {
        shrink_later(w);
    }
    w.state.stats.tasks.set(tasks as u64);
}

fn shrink_later(w: &mut WorkerContext) {
    if !mem::replace(&mut w.state.turn.will_shrink_tasks, true) {
        w.lp.after(SHRINK_AFTER, |driver, _| {
            driver.state.turn.will_shrink_tasks = false;
            let executor = executor(&mut driver.state);
            if executor.has_surplus() {
                executor.shrink();
            }
        });
    }
}

pub(super) fn on_notice(w: &mut WorkerContext, notice: Notice) {
    match notice {
        Notice::Woken => executor(w.state).take_remote_wakes(),
        Notice::Release(resource) => release_now(w, resource),
    }
}

/// Frees what a future or a handle holds in an executor. This works on any thread, and in a callback.
#[inline(always)]
pub(crate) fn release(owner: ExecutorId, resource: Resource) {
    if scope::try_with(|scope| release_in(&mut scope.w, owner, resource)).is_none() {
        owner.release_later(resource);
    }
}

/// Like [`release`], for a caller that has a worker, which need not be the owner's.
pub(crate) fn release_in(w: &mut WorkerContext, owner: ExecutorId, resource: Resource) {
    match (w.state.executor.as_ref()).is_some_and(|own| own.id() == owner) {
        true => release_now(w, resource),
        false => owner.release_later(resource),
    }
}

#[inline(always)]
pub(crate) fn release_now(w: &mut WorkerContext, resource: Resource) {
    match resource {
        Resource::Timer(timer) => _ = w.lp.cancel(timer),
        Resource::Wait { key } => match executor(w.state).waits.remove(key) {
            Some(Awaited::Idle(entry)) => _ = w.lp.cancel_idle(entry),
            Some(Awaited::Drain) | None => {}
        },
        Resource::ConnHandle { key, serial } => release_conn_handle(w, key as usize, serial),
    }
}

/// A connection closes with its first handle, unless it is on its way to a service.
fn release_conn_handle(w: &mut WorkerContext, key: usize, serial: u32) {
    let conns = &mut executor(w.state).conns;
    let waiters = &mut conns[key];
    waiters.remove_handle(serial);
    if waiters.is_unused() {
        conns.remove(key);
    } else if serial == ConnWaiters::OWNER && !waiters.has(ConnFlags::ENDED) {
        let (conn, cx) = w.table.mark_dirty(waiters.id.index());
        if !conn.is_paused(Pause::HANDOVER) {
            conn.close(cx);
        }
    }
}

/// Drops the tasks that the drain has left, and says which ones it was waiting for.
pub(super) fn drop_all(w: &mut WorkerContext) {
    let (mut names, mut tasks) = (BTreeSet::new(), 0);
    for slot in executor(w.state).stop() {
        let Some(task) = executor(w.state).task(slot) else {
            continue;
        };
        let (Some(job), info) = (task.job.take(), task.info) else {
            continue;
        };
        if info.kind != TaskKind::Daemon {
            names.insert(job.name()());
            tasks += 1;
        }
        let mut scope = Scope::new(w.reborrow(), info, None);
        end(&mut scope, slot, job, Some(Dropped::Abandoned));
        callback::end(w);
    }
    if tasks > 0 {
        let names = Vec::from_iter(names).join(", ");
        warn!(
            tasks,
            names, "stopped before all tasks were done; start endless ones with spawn_daemon"
        );
    }
}
