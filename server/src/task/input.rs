//! Giving a task its connection's input.
//!
//! A task that is polled straight from a read takes from the worker's read buffer. At any other time
//! it takes from what the connection has kept. The connection is paused whenever no task waits for
//! its input, so that it is neither read nor counted as idle.

use super::conn_error::ConnError;
use super::writer::{AsyncWriter, why_ended};
use crate::conn::{
    CloseReason, Flags, FrameTooLarge, Input, Pause, Progress, Search, Stream, backlog, receive,
};
use crate::executor::{ConnFlags, ConnWaiters};
use crate::worker::scope::{self, Scope};
use crate::worker::state::WorkerContext;
use crate::worker::{callback, tasks};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

/// In a shutdown, a peer whose last input has had no answer is given this long to send more.
const GRACE: Duration = Duration::from_secs(1);
/// How often a shutdown looks again at a connection that is not being read.
const LOOK_AGAIN: Duration = Duration::from_millis(10);

/// Takes a value from the input, or gives `None` if it needs more.
pub(crate) trait Take<T>:
    FnOnce(&mut Stream, &mut Input) -> Result<Option<T>, ConnError>
{
}

impl<T, F: FnOnce(&mut Stream, &mut Input) -> Result<Option<T>, ConnError>> Take<T> for F {}

/// One read. Nothing is taken until it is ready, so it can be dropped at any time.
pub(super) struct Read<'a, F> {
    handle: &'a AsyncWriter,
    take: F,
    is_waiting: bool,
}

impl<'a, F> Read<'a, F> {
    #[inline(always)]
    pub(super) fn new<T>(handle: &'a AsyncWriter, take: F) -> Self
    where
        F: FnMut(&mut Stream, &mut Input) -> Result<Option<T>, ConnError>,
    {
        Self {
            handle,
            take,
            is_waiting: false,
        }
    }
}

impl<F> Unpin for Read<'_, F> {}

impl<T, F> Future for Read<'_, F>
where
    F: FnMut(&mut Stream, &mut Input) -> Result<Option<T>, ConnError>,
{
    type Output = Result<T, ConnError>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        // A closure is inlined, and the `FnOnce` of a `&mut F` is not.
        let polled = poll(
            self.handle,
            cx,
            #[inline(always)]
            |stream: &mut Stream, input: &mut Input| (self.take)(stream, input),
        );
        self.is_waiting = polled.is_pending();
        polled
    }
}

impl<F> Drop for Read<'_, F> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_waiting {
            cancel(self.handle);
        }
    }
}

/// Without its worker at hand, a cancelled read only causes one needless poll later.
fn cancel(handle: &AsyncWriter) {
    scope::try_with(|scope| {
        let executor = scope.w.state.executor.as_deref_mut();
        if executor.is_some_and(|executor| executor.id() == handle.executor()) {
            stop_waiting(scope, handle);
        }
    });
}

fn stop_waiting(scope: &mut Scope, handle: &AsyncWriter) {
    let waiters = handle.waiters(scope);
    waiters.reader = None;
    if !waiters.has(ConnFlags::ENDED) {
        (scope.w.table.mark_dirty(handle.id().index()).0).pause(Pause::TASK);
    }
}

#[inline(always)]
pub(crate) fn poll<T>(
    handle: &AsyncWriter,
    cx: &mut Context,
    take: impl Take<T>,
) -> Poll<Result<T, ConnError>> {
    scope::with(
        #[inline(always)]
        |scope| {
            let flags = handle.waiters(scope).flags;
            let unusual = ConnFlags::ENDED | ConnFlags::HOLDS_FRAME | ConnFlags::DRAINING;
            let (index, w) = (handle.id().index(), &mut scope.w);
            let is_offered = (scope.offer.as_ref()).is_some_and(|offer| offer.conn == handle.id());
            let is_routine = is_offered
                && !flags.intersects(unusual)
                && scope.frames_left > 0
                && callback::after_frame(w.state, w.table, index).1;
            if !is_routine && let Some(early) = check(scope, handle, cx) {
                return early.map(Err);
            }

            if !is_offered {
                return take_kept(scope, handle, cx, take);
            }
            let (w, Some(offer)) = (&mut scope.w, &mut scope.offer) else {
                unreachable!("the connection's input is on offer");
            };
            let (queued, before) = (w.table[index].queued(), offer.input.peek().len());
            let result = take(
                &mut Stream::new(w.table, index, w.lp.now()),
                &mut offer.input,
            );
            let left = offer.input.peek().len();
            offer.last_frame = before.saturating_sub(left);
            let outcome = Outcome {
                queued,
                taken: offer.last_frame,
                left,
            };
            conclude(scope, handle, cx, result, outcome)
        },
    )
}

/// What a read has found and done.
#[derive(Clone, Copy)]
struct Outcome {
    /// The output that was queued before the read.
    queued: usize,
    taken: usize,
    left: usize,
}

/// Does what a plain read needs none of. Returns a result if no input may be taken now.
#[inline(never)]
fn check(scope: &mut Scope, handle: &AsyncWriter, cx: &mut Context) -> Option<Poll<ConnError>> {
    let waiters = handle.waiters(scope);
    waiters.release_frame();
    if waiters.has(ConnFlags::ENDED) {
        return Some(Poll::Ready(match why_ended(waiters) {
            ConnError::Closed(why) if matches!(*why, CloseReason::PeerClosed) => ConnError::Eof,
            other => other,
        }));
    }
    let (has_ended, index, w) = (
        waiters.has(ConnFlags::EOF),
        handle.id().index(),
        &mut scope.w,
    );
    let offer = (scope.offer.as_ref()).filter(|offer| offer.conn == handle.id());
    if let Some(offer) = offer.filter(|_| !has_ended) {
        callback::end_frame(w.state, w.table, index, offer.last_frame);
    }
    // The worker follows a callback up only when that has returned, and then offers the rest again.
    let is_interrupted = w.table.has_follow_up()
        && !has_ended
        && offer.is_some_and(|offer| offer.input.has_been_taken_from());
    let conn = &w.table[index];
    let is_held = !has_ended && conn.is_paused(!(Pause::TASK | Pause::RATE | Pause::MEMORY));
    if is_held || is_interrupted || !conn.is_open() {
        wait(scope, handle, cx);
    } else if scope.frames_left == 0 {
        stop_waiting(scope, handle);
        cx.waker().wake_by_ref();
    } else {
        return None;
    }
    Some(Poll::Pending)
}

/// Takes from the input that the connection has kept.
#[inline(never)]
fn take_kept<T>(
    scope: &mut Scope,
    handle: &AsyncWriter,
    cx: &mut Context,
    take: impl Take<T>,
) -> Poll<Result<T, ConnError>> {
    let (index, w) = (handle.id().index(), &mut scope.w);
    let (conn, context) = w.table.mark_dirty(index);
    let (queued, max_frame) = (conn.queued(), conn.limits(context).max_frame);
    let unread = receive::take_unread(conn);
    let shown = &unread.bytes()[..unread.bytes().len().min(max_frame)];
    let mut input = Input::resume(shown, max_frame, unread.search());
    let result = take(&mut Stream::new(w.table, index, w.lp.now()), &mut input);
    let taken = shown.len().saturating_sub(input.peek().len());
    let left = unread.bytes().len() - taken;
    let search = match taken {
        0 => input.search(),
        _ => Search::default(),
    };

    let polled = conclude(
        scope,
        handle,
        cx,
        result,
        Outcome {
            queued,
            taken,
            left,
        },
    );
    let progress = Progress {
        taken,
        search,
        wants_more: polled.is_pending() && taken == 0,
    };
    let (conn, context) = scope.w.table.mark_dirty(index);
    receive::put_back_unread(conn, unread.advance(progress));
    if taken >= Stream::LARGE {
        backlog::recount_input(conn, context); // The frame now counts as the task's.
    }
    if polled.is_ready() {
        stop_waiting(scope, handle);
    }
    if scope.w.table.has_follow_up() {
        scope.frames_left = 0;
    }
    polled
}

#[inline(always)]
fn conclude<T>(
    scope: &mut Scope,
    handle: &AsyncWriter,
    cx: &mut Context,
    result: Result<Option<T>, ConnError>,
    outcome: Outcome,
) -> Poll<Result<T, ConnError>> {
    if outcome.taken > 0 {
        note_taken(scope, handle, outcome);
    }
    match result? {
        Some(value) => Poll::Ready(Ok(value)),
        None => await_more(scope, handle, cx, outcome.taken > 0, outcome.left).map(Err),
    }
}

#[inline(always)]
fn note_taken(scope: &mut Scope, handle: &AsyncWriter, outcome: Outcome) {
    scope.frames_left -= 1;
    if scope.task.conn() == Some(handle.id()) {
        scope.committed = outcome.queued;
    }
    let has_answered = scope.w.table[handle.id().index()].queued() > outcome.queued;
    let waiters = handle.waiters(scope);
    waiters.flags.set(ConnFlags::ANSWERED, has_answered);
    if waiters.has(ConnFlags::DRAINING) || outcome.taken >= Stream::LARGE {
        note_unusual(scope, handle, outcome.taken);
    }
}

#[inline(never)]
fn note_unusual(scope: &mut Scope, handle: &AsyncWriter, taken: usize) {
    // The task is likely to hold the frame until it reads again.
    if taken >= Stream::LARGE {
        let memory = &mut scope.w.table.cx_mut().memory;
        let charge = memory.account().charge(taken);
        memory.check();
        handle.waiters(scope).hold_frame(charge);
    }
    let waiters = handle.waiters(scope);
    if waiters.has(ConnFlags::DRAINING) {
        waiters.flags -= ConnFlags::QUIET;
        if let Some(timer) = waiters.quiet_timer().take() {
            scope.w.lp.cancel(timer);
        }
    }
}

/// For a read that has found only `left` bytes, which are not enough.
#[inline(never)]
fn await_more(
    scope: &mut Scope,
    handle: &AsyncWriter,
    cx: &mut Context,
    has_taken: bool,
    left: usize,
) -> Poll<ConnError> {
    if left > 0 && !has_taken {
        let table = &*scope.w.table;
        let max = table[handle.id().index()].limits(table.cx()).max_frame;
        if left >= max {
            return Poll::Ready(FrameTooLarge { max }.into());
        }
    }
    let waiters = handle.waiters(scope);
    let error = match left {
        0 if waiters.has(ConnFlags::EOF) => ConnError::Eof,
        // After the end of the input, the worker offers the rest no more.
        _ if waiters.has(ConnFlags::EOF) && has_taken => {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        _ if waiters.has(ConnFlags::EOF) => ConnError::Truncated,
        0 if waiters.has(ConnFlags::QUIET) && !waiters.has(ConnFlags::DELAYS_DRAIN) => {
            ConnError::Draining
        }
        _ => {
            wait(scope, handle, cx);
            return Poll::Pending;
        }
    };
    Poll::Ready(error)
}

#[inline(always)]
fn wait(scope: &mut Scope, handle: &AsyncWriter, cx: &mut Context) {
    let waiters = handle.waiters(scope);
    waiters.reader = Some(cx.waker().clone());
    let (is_draining, index) = (waiters.has(ConnFlags::DRAINING), handle.id().index());
    if scope.w.table[index].is_paused(Pause::TASK) {
        scope.w.table.mark_dirty(index).0.resume(Pause::TASK);
    }
    if is_draining {
        await_quiet(&mut scope.w, handle.key());
    }
}

#[inline(always)]
pub(crate) fn waiters<'a>(w: &'a mut WorkerContext, key: u32) -> &'a mut ConnWaiters {
    &mut tasks::executor(w.state).conns[key as usize]
}

/// In a shutdown, has a read fail once the peer is between requests: at once if its last input has been
/// answered, and otherwise after a silence. A timer decides that, because timers run after input.
fn await_quiet(w: &mut WorkerContext, key: u32) {
    let waiters = waiters(w, key);
    let (is_answered, index) = (waiters.has(ConnFlags::ANSWERED), waiters.id.index());
    if waiters.has(ConnFlags::QUIET) || waiters.quiet_timer().is_some() {
        return;
    }
    let (conn, _) = w.table.mark_dirty(index);
    conn.assume_ready();
    match is_answered && conn.has(Flags::HAS_RECEIVED) {
        true => look_after(w, key, Duration::ZERO),
        false => look_after(w, key, GRACE),
    }
}

fn look_after(w: &mut WorkerContext, key: u32, delay: Duration) {
    let timer = w.lp.after(delay, move |driver, lp| {
        let w = &mut driver.context(lp);
        let index = waiters(w, key).id.index();
        if w.table[index].has_input() {
            return look_after(w, key, Duration::ZERO);
        } else if w.table[index].is_paused(!Pause::TASK) {
            return look_after(w, key, LOOK_AGAIN);
        }
        let is_read = !w.table[index].is_paused(Pause::TASK);
        let waiters = waiters(w, key);
        *waiters.quiet_timer() = None;
        if is_read {
            waiters.flags |= ConnFlags::QUIET;
            waiters.wake_reader();
        }
    });
    *waiters(w, key).quiet_timer() = Some(timer);
}
