//! The queue between the threads that log and the one that writes.
//!
//! Lines move from a thread's buffer to the queue only under the queue's lock and then the
//! buffer's, whoever moves them. That keeps each thread's lines in order.

use super::target::Target;
use coreloop_config::{Log, Overflow};
use std::cell::Cell;
use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A buffer this full is copied to the queue. Being small, it stays in its own core's cache.
const BUFFER: usize = 12 << 10;
/// The most that is written at once, and worth waking the writer for.
const CHUNK: usize = 256 << 10;
const QUEUE_LIMIT: usize = 64 << 20;
const SPARE_CHUNKS: usize = 4;
/// A full queue that makes no progress for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_millis(100);
/// A flush gives up on a sink that makes no progress for this long.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

/// One thread's lines. Its lock is contended only when the writer comes to fetch them.
pub(super) type Buffer = Mutex<Vec<u8>>;

/// What the writer is to do next.
pub(super) enum Job {
    Write(Vec<u8>),
    /// Open the file again, or go on in this one.
    Reopen(Option<Target>),
    /// Say that this many lines were dropped.
    ReportDropped(usize),
    End,
}

#[derive(Default)]
struct State {
    buffers: Vec<Arc<Buffer>>,
    queue: VecDeque<Vec<u8>>,
    spare: Vec<Vec<u8>>,
    /// Bytes that ever entered the queue, and that have been written.
    queued: u64,
    written: u64,
    /// When the writer fetches the buffers itself.
    fetch_at: Option<Instant>,
    stuck: bool,
    /// A flush has given up, and nothing has been written since.
    hopeless: bool,
    dropped: usize,
    /// Somebody waits on `work`, or on `progress`.
    writer_asleep: bool,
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
}

/// By all logs and threads of the process.
pub(crate) fn dropped_lines() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

#[inline]
pub(crate) fn dropped_on_this_thread() -> u64 {
    DROPPED_HERE.get()
}

/// No user code runs under these locks, and a log is most needed after a panic.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// # For the threads that log
impl Sink {
    pub(super) fn new(settings: &Log) -> Self {
        // The rest of the delay is for waking up and writing.
        let max_delay = settings.max_delay / 4 * 3;
        Self {
            state: Mutex::default(),
            work: Condvar::new(),
            progress: Condvar::new(),
            max_delay,
            overflow: settings.overflow,
        }
    }

    pub(super) fn new_buffer(&self) -> Arc<Buffer> {
        let buffer = Arc::<Buffer>::default();
        lock(&self.state).buffers.push(buffer.clone());
        buffer
    }

    /// For a thread that ends.
    pub(super) fn retire(&self, buffer: &Arc<Buffer>) {
        self.hand_over(buffer);
        lock(&self.state)
            .buffers
            .retain(|other| !Arc::ptr_eq(other, buffer));
    }

    #[inline]
    pub(super) fn append(
        &self,
        buffer: &Buffer,
        line: &[u8],
        urgent: bool,
        fetch_within: Duration,
    ) {
        let len = {
            let mut lines = lock(buffer);
            lines.extend_from_slice(line);
            lines.len()
        };
        if urgent || len >= BUFFER {
            self.queue_lines(buffer, if urgent { 1 } else { 2 });
        }
        if !urgent && len == line.len() {
            self.fetch_within(fetch_within.min(self.max_delay));
        }
    }

    /// Has a buffer's lines written now.
    pub(super) fn hand_over(&self, buffer: &Buffer) {
        self.queue_lines(buffer, 1);
    }

    /// Queues a buffer's lines, after waiting for room. Drops them if the sink is stuck.
    fn queue_lines(&self, buffer: &Buffer, wake_at_chunks: usize) {
        let mut state = lock(&self.state);
        while state.is_full() && !state.stuck {
            let progressed;
            (state, progressed) = self.wait_for_progress(state, STUCK_AFTER);
            state.stuck = !progressed;
        }
        let mut lines = lock(buffer);
        if state.is_full() {
            let count = memchr::memchr_iter(b'\n', &lines).count();
            state.dropped += count;
            DROPPED.fetch_add(count as u64, Ordering::Relaxed);
            DROPPED_HERE.set(DROPPED_HERE.get() + count as u64);
            lines.clear();
        } else {
            state.enqueue(&mut lines);
        }
        drop(lines);
        if state.queue.len() >= wake_at_chunks {
            self.wake_writer(state);
        }
    }

    /// Queues every thread's lines, if there is room.
    pub(super) fn hand_over_all(&self) {
        let mut state = lock(&self.state);
        if !state.is_full() {
            state.fetch();
            self.wake_writer(state);
        }
    }

    /// Waits until all lines logged so far are written. False if it gave up.
    pub(super) fn flush(&self) -> bool {
        let mut state = lock(&self.state);
        state.fetch();
        self.work.notify_one();
        let (mut goal, mut progressed) = (state.queued, !state.hopeless);
        while progressed && (state.written < goal || state.dropped > 0) {
            let owes_a_count = state.dropped > 0;
            (state, progressed) = self.wait_for_progress(state, FLUSH_PATIENCE);
            if owes_a_count {
                goal = state.queued;
            }
        }
        state.hopeless = !progressed;
        progressed
    }

    pub(super) fn reopen(&self) {
        let mut state = lock(&self.state);
        state.reopen = true;
        self.wake_writer(state);
    }

    pub(super) fn switch(&self, target: Target) {
        lock(&self.state).switch = Some(target);
        self.reopen();
    }

    pub(super) fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        self.wake_writer(state);
    }

    pub(super) fn is_closed(&self) -> bool {
        lock(&self.state).closed
    }

    fn fetch_within(&self, delay: Duration) {
        let Some(deadline) = Instant::now().checked_add(delay) else {
            return;
        };
        let mut state = lock(&self.state);
        if state.fetch_at.is_none_or(|at| deadline < at) {
            state.fetch_at = Some(deadline);
            self.wake_writer(state);
        }
    }

    fn wake_writer(&self, mut state: MutexGuard<State>) {
        if mem::take(&mut state.writer_asleep) {
            drop(state);
            self.work.notify_one();
        }
    }

    /// With `overflow = "wait"`, patience has no end.
    fn wait_for_progress<'a>(
        &self,
        mut state: MutexGuard<'a, State>,
        patience: Duration,
    ) -> (MutexGuard<'a, State>, bool) {
        let before = state.written;
        state.waiting += 1;
        let waited = self
            .progress
            .wait_timeout_while(state, patience, |state| state.written == before);
        let (mut state, waited) = waited.unwrap_or_else(PoisonError::into_inner);
        state.waiting -= 1;
        let keep_waiting = self.overflow == Overflow::Wait && !state.closed;
        (state, !waited.timed_out() || keep_waiting)
    }
}

/// # For the writer
impl Sink {
    /// Blocks until there is a job.
    pub(super) fn next_job(&self) -> Job {
        let mut state = lock(&self.state);
        loop {
            let now = Instant::now();
            if state.fetch_at.is_some_and(|at| at <= now) && !state.is_full() {
                state.fetch();
            }
            if mem::take(&mut state.reopen) {
                return Job::Reopen(state.switch.take());
            } else if state.dropped > 0 && !state.is_full() {
                return Job::ReportDropped(state.dropped);
            } else if let Some(chunk) = state.queue.pop_front() {
                return Job::Write(chunk);
            } else if state.closed {
                return Job::End;
            }
            // If all threads have handed their lines over, a silent server needs no wake-up.
            let any_lines = state.buffers.iter().any(|buffer| !lock(buffer).is_empty());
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

    pub(super) fn wrote(&self, bytes: usize) {
        let mut state = lock(&self.state);
        state.written += bytes as u64;
        (state.stuck, state.hopeless) = (false, false);
        if state.waiting > 0 {
            self.progress.notify_all();
        }
    }

    pub(super) fn recycle(&self, mut chunk: Vec<u8>) {
        chunk.clear();
        let mut state = lock(&self.state);
        if state.spare.len() < SPARE_CHUNKS && chunk.capacity() <= 2 * CHUNK {
            state.spare.push(chunk);
        }
    }

    /// Queues a line of the writer's own, which accounts for `dropped` lines.
    pub(super) fn remark(&self, mut line: Vec<u8>, dropped: usize) {
        let mut state = lock(&self.state);
        state.dropped -= dropped;
        state.enqueue(&mut line);
    }

    /// For a writer that cannot finish its chunk: a job that cannot wait for that.
    pub(super) fn interruption(&self) -> Option<Job> {
        let mut state = lock(&self.state);
        if state.closed {
            Some(Job::End)
        } else {
            mem::take(&mut state.reopen).then(|| Job::Reopen(state.switch.take()))
        }
    }
}

impl State {
    fn is_full(&self) -> bool {
        self.queued - self.written >= QUEUE_LIMIT as u64
    }

    /// Leaves `lines` empty. Small amounts join the last chunk, so that chunks are well filled.
    fn enqueue(&mut self, lines: &mut Vec<u8>) {
        self.queued += lines.len() as u64;
        match self.queue.back_mut() {
            _ if lines.is_empty() => {}
            Some(last) if last.len() + lines.len() <= CHUNK => last.append(lines),
            _ if lines.len() > CHUNK / 2 => self.queue.push_back(mem::take(lines)),
            _ => {
                let mut chunk = self.spare.pop().unwrap_or_default();
                chunk.append(lines);
                self.queue.push_back(chunk);
            }
        }
    }

    fn fetch(&mut self) {
        self.fetch_at = None;
        let buffers = mem::take(&mut self.buffers);
        buffers
            .iter()
            .for_each(|buffer| self.enqueue(&mut lock(buffer)));
        self.buffers = buffers;
    }
}
