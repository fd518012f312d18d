//! Where the threads that log meet the one that writes, and who waits when the output is slow.
//!
//! Lines move from a thread's buffer to the queue only under the queue's lock and then the
//! buffer's, whoever moves them. That keeps each thread's lines in order.

use super::exit;
use super::queue::{Queue, count_lines};
use super::target::Target;
use super::wait_budget::WaitBudget;
use crate::sys::Mutex;
use coreloop_config::{Log, Overflow};
use std::cell::Cell;
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A buffer this full is copied to the queue. Being small, it stays in its own core's cache.
const BUFFER: usize = 12 << 10;
/// A disk that takes this many bytes a second is working, so its lines are worth any wait.
const DISK_RATE: u64 = 4 << 20;
/// How long a working disk may take to show its rate.
const DISK_PAUSE: Duration = Duration::from_secs(1);
/// A flush gives up on an output that takes nothing for this long.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// The least time that a flush gets, even if its limit has passed.
const LEAST_FLUSH: Duration = Duration::from_millis(250);
/// The time for the count of lost lines and the last warnings, once a final flush has given up.
const LAST_WRITE: Duration = Duration::from_millis(500);
/// A signal handler cannot notify a condition variable, so long waits look up this often.
const POLL: Duration = Duration::from_millis(50);
/// The least time between two counts of dropped lines, while other lines are queued.
const REPORT_GAP: Duration = Duration::from_secs(1);

/// One thread's lines. The lock is contended only when the writer comes to fetch them.
pub(super) type Buffer = Mutex<Vec<u8>>;
type Locked<'a> = MutexGuard<'a, State>;

/// What the writer is to do next.
pub(super) enum Job {
    Write(Arc<Vec<u8>>),
    /// Open the file again, or switch to the given one.
    Reopen(Option<Target>),
    /// Say that this many lines were dropped.
    ReportDropped(u64),
    End,
}

#[derive(Default)]
struct State {
    buffers: Vec<Arc<Buffer>>,
    queue: Queue,
    /// When the writer fetches the buffers itself.
    fetch_at: Option<Instant>,
    is_regular_file: bool,
    /// The file has failed or been slower than `DISK_RATE`, and has not caught up since.
    is_slow_file: bool,
    /// Nothing was written during a thread's wait for room, or since.
    is_stuck: bool,
    /// A flush has met `FLUSH_TIMEOUT`, and nothing has been written since.
    flush_timed_out: bool,
    /// Where the queue ended when a final flush gave up.
    abandoned_at: Option<u64>,
    /// All lines ever dropped, and how many of them the log has mentioned.
    dropped: u64,
    reported: u64,
    reported_at: Option<Instant>,
    writer_asleep: bool,
    /// How many threads wait on `progress`.
    waiting: usize,
    reopen: bool,
    switch: Option<Target>,
    closed: bool,
}

pub(super) struct Sink {
    state: Mutex<State>,
    work: Condvar,
    progress: Condvar,
    max_delay: Duration,
    overflow: Overflow,
}

static DROPPED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static DROPPED_HERE: Cell<u64> = const { Cell::new(0) };
    static WAIT_BUDGET: Cell<WaitBudget> = const { Cell::new(WaitBudget::FULL) };
}

/// The lines dropped by all logs and threads of the process.
pub(crate) fn dropped_lines() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

#[inline]
pub(crate) fn dropped_on_this_thread() -> u64 {
    DROPPED_HERE.get()
}

/// # For the threads that log
impl Sink {
    pub(super) fn new(settings: &Log, target: &Target) -> Self {
        // The rest of the delay is for waking up and writing.
        let max_delay = settings.max_delay / 4 * 3;
        Self {
            state: Mutex::new(State {
                is_regular_file: target.is_regular(),
                ..State::default()
            }),
            work: Condvar::new(),
            progress: Condvar::new(),
            max_delay,
            overflow: settings.overflow,
        }
    }

    pub(super) fn new_buffer(&self) -> Arc<Buffer> {
        let buffer = Arc::<Buffer>::default();
        self.state.lock().buffers.push(buffer.clone());
        buffer
    }

    /// Queues the last lines of a thread that ends, and forgets its buffer.
    pub(super) fn remove_buffer(&self, buffer: &Arc<Buffer>) {
        self.hand_over(buffer);
        self.state
            .lock()
            .buffers
            .retain(|other| !Arc::ptr_eq(other, buffer));
    }

    /// An `urgent` line is a warning or an error: it is written at once, and dropped last.
    #[inline]
    pub(super) fn append(
        &self,
        buffer: &Buffer,
        line: &[u8],
        urgent: bool,
        fetch_within: Duration,
    ) {
        if urgent {
            return self.append_warning(buffer, line);
        }
        let len = {
            let mut lines = buffer.lock();
            lines.extend_from_slice(line);
            lines.len()
        };
        if len >= BUFFER {
            let state = self.queue_lines(buffer);
            if state.queue.chunks() >= 2 {
                self.wake_writer(state);
            }
        }
        if len == line.len() {
            self.fetch_within(fetch_within.min(self.max_delay));
        }
    }

    fn append_warning(&self, buffer: &Buffer, line: &[u8]) {
        let mut state = self.queue_lines(buffer);
        if state.queue.has_room_for_warnings() {
            state.queue.push_warning(line);
        } else {
            state.count_dropped(1);
        }
        self.wake_writer(state);
    }

    /// Has a buffer's lines written now.
    pub(super) fn hand_over(&self, buffer: &Buffer) {
        if !buffer.lock().is_empty() {
            self.wake_writer(self.queue_lines(buffer));
        }
    }

    /// Queues a buffer's lines, or drops them if waiting has not made room.
    fn queue_lines(&self, buffer: &Buffer) -> Locked<'_> {
        let mut state = self.wait_for_room(self.state.lock());
        let mut lines = buffer.lock();
        if state.queue.is_full() {
            state.count_dropped(count_lines(&lines));
            lines.clear();
        } else {
            state.queue.push(&mut lines);
        }
        state
    }

    fn wait_for_room<'a>(&self, mut state: Locked<'a>) -> Locked<'a> {
        while state.queue.is_full() && !state.closed && !exit::is_forced() {
            if self.overflow == Overflow::Wait {
                state = self.wait(state, POLL, |state| !state.queue.is_full());
            } else if state.is_working_file() {
                state = self.wait_for_disk(state);
            } else {
                return self.wait_within_budget(state);
            }
        }
        state
    }

    /// Waits for the file, and marks it as slow if it does not take `DISK_RATE`.
    fn wait_for_disk<'a>(&self, mut state: Locked<'a>) -> Locked<'a> {
        let goal = state.queue.written() + DISK_RATE * DISK_PAUSE.as_secs();
        state = self.wait(state, DISK_PAUSE, |state| {
            state.queue.written() >= goal || !state.is_working_file()
        });
        state.is_slow_file |= state.queue.written() < goal;
        state
    }

    fn wait_within_budget<'a>(&self, mut state: Locked<'a>) -> Locked<'a> {
        let (budget, start) = (WAIT_BUDGET.get(), Instant::now());
        if let Some(allowed) = budget.available(start).filter(|_| !state.is_stuck) {
            let before = state.queue.written();
            state = self.wait(state, allowed, |state| !state.queue.is_full());
            state.is_stuck = state.queue.written() == before;
            WAIT_BUDGET.set(budget.after_wait(start, Instant::now()));
        }
        state
    }

    /// Queues every thread's lines, if there is room.
    pub(super) fn hand_over_all(&self) {
        let mut state = self.state.lock();
        if !state.queue.is_full() {
            state.fetch();
            self.wake_writer(state);
        }
    }

    /// Waits until all lines logged so far are written, and returns false if it gives up.
    ///
    /// A second stop signal ends any flush. With `overflow = "count"` so does a stuck output, and
    /// so does `limit` unless the output is a working disk.
    pub(super) fn flush(&self, limit: Duration) -> bool {
        let mut state = self.state.lock();
        state.fetch();
        let (end, dropped, from) = (state.queue.end(), state.dropped, state.queue.written());
        let start = Instant::now();
        let mut progress_at = start;
        while !state.has_written(end, dropped) {
            let (elapsed, before) = (start.elapsed(), state.queue.written());
            let due = DISK_RATE as f64 * elapsed.saturating_sub(DISK_PAUSE).as_secs_f64();
            let keeps_pace = state.is_working_file() && (before - from) as f64 >= due;
            let is_late = elapsed >= limit.max(LEAST_FLUSH) && !keeps_pace;
            state.flush_timed_out |= progress_at.elapsed() >= FLUSH_TIMEOUT;
            if exit::is_forced() && elapsed >= LEAST_FLUSH
                || self.overflow == Overflow::Count && (is_late || state.flush_timed_out)
            {
                return false;
            }
            state = self.wait(state, POLL, |state| state.has_written(end, dropped));
            if state.queue.written() > before {
                progress_at = Instant::now();
            }
        }
        true
    }

    /// The final flush. If that gives up, this calls `make_room`, and tries to write only the count
    /// of lost lines and the last warnings. Returns how many lost lines the log does not mention.
    pub(super) fn finish(&self, limit: Duration, make_room: impl FnOnce()) -> u64 {
        let mut state = self.state.lock();
        state.fetch();
        let is_repeat = state.abandoned_at == Some(state.queue.end());
        drop(state);
        if is_repeat || self.flush(limit) {
            return 0;
        }
        let mut state = self.state.lock();
        state.fetch();
        let discarded = state.queue.discard();
        state.count_dropped(discarded);
        let (end, dropped) = (state.queue.end(), state.dropped);
        (state.abandoned_at, state.reported_at) = (Some(end), None);
        make_room();
        state = self.wait(state, LAST_WRITE, |state| state.has_written(end, dropped));
        state.dropped - state.reported + state.queue.unwritten_lines()
    }

    pub(super) fn reopen(&self) {
        let mut state = self.state.lock();
        state.reopen = true;
        self.wake_writer(state);
    }

    pub(super) fn switch(&self, target: Target) {
        self.state.lock().switch = Some(target);
        self.reopen();
    }

    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        self.wake_writer(state);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    fn fetch_within(&self, delay: Duration) {
        let Some(deadline) = Instant::now().checked_add(delay) else {
            return;
        };
        let mut state = self.state.lock();
        if state.fetch_at.is_none_or(|at| deadline < at) {
            state.fetch_at = Some(deadline);
            self.wake_writer(state);
        }
    }

    fn wake_writer(&self, mut state: Locked) {
        if mem::take(&mut state.writer_asleep) {
            drop(state);
            self.work.notify_one();
        }
    }

    /// Waits until the writer has made `is_done` true, or for `limit`.
    fn wait<'a>(
        &self,
        mut state: Locked<'a>,
        limit: Duration,
        is_done: impl Fn(&State) -> bool,
    ) -> Locked<'a> {
        self.work.notify_one();
        state.waiting += 1;
        let waited = self
            .progress
            .wait_timeout_while(state, limit, |state| !is_done(state));
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.waiting -= 1;
        state
    }
}

/// # For the writer
impl Sink {
    /// Blocks until there is a job.
    pub(super) fn next_job(&self, target: &Target) -> Job {
        let mut state = self.state.lock();
        state.is_regular_file = target.is_regular();
        loop {
            let now = Instant::now();
            if state.fetch_at.is_some_and(|at| at <= now) && !state.queue.is_full() {
                state.fetch();
            }
            if mem::take(&mut state.reopen) {
                return Job::Reopen(state.switch.take());
            } else if state.is_report_due(now) {
                state.reported_at = Some(now);
                return Job::ReportDropped(state.dropped - state.reported);
            } else if let Some(lines) = state.queue.take(target.write_limit()) {
                return Job::Write(lines);
            } else if state.closed {
                return Job::End;
            }
            // If all threads have handed their lines over, a silent server needs no wake-up.
            let any_lines = state.buffers.iter().any(|buffer| !buffer.lock().is_empty());
            state.fetch_at = state.fetch_at.filter(|_| any_lines);
            state.writer_asleep = true;
            state = match state.fetch_at {
                Some(at) => {
                    self.work
                        .wait_timeout(state, at - now)
                        .unwrap_or_else(PoisonError::into_inner)
                        .0
                }
                None => self
                    .work
                    .wait(state)
                    .unwrap_or_else(PoisonError::into_inner),
            };
            state.writer_asleep = false;
        }
    }

    /// Records progress with the lines of a [`Job::Write`].
    pub(super) fn wrote(&self, bytes: usize) {
        self.update(|state| {
            state.queue.mark_written(bytes);
            (state.is_stuck, state.flush_timed_out) = (false, false);
            state.is_slow_file &= state.queue.is_half_full();
        });
    }

    /// Records that a [`Job::ReportDropped`] is done.
    pub(super) fn reported(&self, dropped: u64) {
        self.update(|state| state.reported += dropped);
    }

    /// Records a failed write, and returns a job that cannot wait until the write succeeds.
    pub(super) fn write_failed(&self) -> Option<Job> {
        self.update(|state| {
            state.is_slow_file = true;
            if state.closed {
                Some(Job::End)
            } else {
                mem::take(&mut state.reopen).then(|| Job::Reopen(state.switch.take()))
            }
        })
    }

    /// Queues a warning of the writer's own.
    pub(super) fn warn(&self, line: &[u8]) {
        self.state.lock().queue.push_warning(line);
    }

    fn update<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        if state.waiting > 0 {
            self.progress.notify_all();
        }
        change(&mut state)
    }
}

impl State {
    fn is_working_file(&self) -> bool {
        self.is_regular_file && !self.is_slow_file
    }

    /// A discard may have moved the queue's end back since the caller read `end`.
    fn has_written(&self, end: u64, dropped: u64) -> bool {
        self.queue.written() >= end.min(self.queue.end()) && self.reported >= dropped
    }

    /// The count goes ahead of the queue, where it could wait for minutes.
    fn is_report_due(&self, now: Instant) -> bool {
        let is_recent = self.reported_at.is_some_and(|at| now < at + REPORT_GAP);
        self.dropped > self.reported && (!is_recent || self.queue.chunks() == 0)
    }

    fn count_dropped(&mut self, lines: u64) {
        self.dropped += lines;
        DROPPED.fetch_add(lines, Ordering::Relaxed);
        DROPPED_HERE.set(DROPPED_HERE.get() + lines);
    }

    /// Queues the lines of all threads' buffers.
    fn fetch(&mut self) {
        self.fetch_at = None;
        for buffer in &self.buffers {
            self.queue.push(&mut buffer.lock());
        }
    }
}
