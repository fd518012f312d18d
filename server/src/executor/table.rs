//! One worker's tasks.

use super::conn_waiters::ConnWaiters;
use super::job::Job;
use super::remote::{ExecutorId, Notice, Registration};
use super::run_queue::{RunQueue, Slot};
use super::waits::Waits;
use super::waker;
use crate::conn::{Account, ConnId, ServiceId};
use coreloop_loop::{Time, TimerId};
use slab::Slab;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Waker;

/// A future of this size counts toward `max_buffered`. Smaller ones are bounded by their number, as the
/// slots of connections are.
const LARGE_FUTURE: usize = 1024;
/// The tables keep room for this many tasks after a burst.
const KEPT_SLOTS: usize = 1024;

/// Why a task could not be spawned.
///
/// ```
/// # use doctest::*;
/// # let server = server_with("limits.max_tasks = 1");
/// let spawn = || server.with(0, |_, worker| worker.spawn(std::future::pending::<()>()));
/// assert!(spawn().is_ok());
/// assert_eq!(spawn().err(), Some(task::SpawnError::TooManyTasks));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SpawnError {
    /// The worker has `limits.max_tasks` tasks, beside one for each of its connections.
    #[error("cannot spawn a task: the worker is at limits.max_tasks")]
    TooManyTasks,
    /// The worker's large futures take half of its share of `limits.max_buffered`.
    #[error("cannot spawn a task: the worker's tasks take half of its limits.max_buffered")]
    TooMuchMemory,
    /// The drain is over, and the worker takes no more tasks.
    #[error("cannot spawn a task: the worker has stopped")]
    Stopped,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TaskKind {
    /// Serves a connection, which closes if the task panics.
    Connection,
    Plain,
    /// Ends by calling its service, and so cannot be polled inside a callback.
    Continued,
    /// A shutdown does not wait for this task.
    Daemon,
}

/// Whom a task works for. The tasks that it spawns inherit its service and its connection.
#[derive(Clone, Copy)]
pub(crate) struct TaskInfo {
    pub(crate) kind: TaskKind,
    /// The service that hears of a panic.
    pub(crate) service: ServiceId,
    /// The bits of a `ConnId` or zero, which take half the room of an `Option`.
    conn: u64,
}

impl TaskInfo {
    #[inline]
    pub(crate) fn new(kind: TaskKind, service: ServiceId, conn: Option<ConnId>) -> Self {
        let conn = conn.map_or(0, u64::from);
        Self {
            kind,
            service,
            conn,
        }
    }

    #[inline(always)]
    pub(crate) fn conn(self) -> Option<ConnId> {
        ConnId::from_bits(self.conn)
    }

    /// The connection that the task is the handler of.
    #[inline(always)]
    pub(crate) fn own_conn(self) -> Option<ConnId> {
        self.conn().filter(|_| self.kind == TaskKind::Connection)
    }
}

pub(crate) struct Task {
    /// Absent while the task is being polled.
    pub(crate) job: Option<Pin<Box<dyn Job>>>,
    pub(crate) info: TaskInfo,
    /// The timer that wakes the task for the earliest of its sleeps, and its time or `Time::NEVER`.
    pub(crate) alarm: (Option<TimerId>, Time),
}

pub(crate) struct Executor {
    id: ExecutorId,
    tasks: Slab<Task>,
    queue: Rc<RunQueue>,
    registration: Registration,
    daemons: usize,
    /// The bytes of all large futures, which are also counted in `account`.
    large_bytes: usize,
    account: Account,
    max_tasks: usize,
    is_stopped: bool,
    pub(crate) waits: Waits,
    pub(crate) conns: Slab<ConnWaiters>,
    #[cfg(any(feature = "futures-io", feature = "tokio"))]
    pub(crate) polled_reads: super::polled_reads::PolledReads,
}

impl Executor {
    pub(crate) fn new(
        max_tasks: usize,
        account: Account,
        notify: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Self {
        let (registration, queue) = (Registration::new(Box::new(notify)), Rc::default());
        waker::make_local(registration.id(), &queue);
        Self {
            id: registration.id(),
            tasks: Slab::new(),
            queue,
            registration,
            daemons: 0,
            large_bytes: 0,
            account,
            max_tasks,
            is_stopped: false,
            waits: Waits::default(),
            conns: Slab::new(),
            #[cfg(any(feature = "futures-io", feature = "tokio"))]
            polled_reads: Default::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> ExecutorId {
        self.id
    }

    #[inline(always)]
    pub(crate) fn queue(&self) -> &RunQueue {
        &self.queue
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.tasks.len()
    }

    pub(crate) fn set_max_tasks(&mut self, max_tasks: usize) {
        self.max_tasks = max_tasks;
    }

    /// Whether a shutdown has tasks to wait for.
    pub(crate) fn has_awaited_tasks(&self) -> bool {
        self.tasks.len() > self.daemons
    }

    /// Whether there is room for a future of `size` bytes, on a worker that has this many
    /// `connections`. `max_bytes` gives the most that large futures may take together.
    #[inline(always)]
    pub(crate) fn admit(
        &self,
        size: usize,
        connections: usize,
        max_bytes: impl FnOnce() -> usize,
    ) -> Result<(), SpawnError> {
        let max_tasks = self.max_tasks.saturating_add(connections);
        if self.is_stopped {
            Err(SpawnError::Stopped)
        } else if self.tasks.len() >= max_tasks.min(waker::MAX_SLOTS) {
            Err(SpawnError::TooManyTasks)
        } else if size >= LARGE_FUTURE && self.large_bytes + size > max_bytes() {
            Err(SpawnError::TooMuchMemory)
        } else {
            Ok(())
        }
    }

    /// Adds a task that has been [admitted](Self::admit), without waking it.
    #[inline]
    pub(crate) fn insert(&mut self, job: Pin<Box<dyn Job>>, info: TaskInfo) -> Slot {
        if let size @ LARGE_FUTURE.. = size_of_val(&*job) {
            self.large_bytes += size;
            self.account.add(size);
        }
        self.daemons += usize::from(info.kind == TaskKind::Daemon);
        let job = Some(job);
        let slot = self.tasks.insert(Task {
            job,
            info,
            alarm: (None, Time::NEVER),
        }) as Slot;
        self.queue.make_room(slot);
        slot
    }

    #[inline(always)]
    pub(crate) fn task(&mut self, slot: Slot) -> Option<&mut Task> {
        self.tasks.get_mut(slot as usize)
    }

    /// Frees the slot of a task whose future took `size` bytes, and returns the task's alarm.
    #[inline]
    pub(crate) fn remove(&mut self, slot: Slot, size: usize) -> Option<TimerId> {
        let task = self.tasks.remove(slot as usize);
        self.daemons -= usize::from(task.info.kind == TaskKind::Daemon);
        if size >= LARGE_FUTURE {
            self.large_bytes -= size;
            self.account.subtract(size);
        }
        #[cfg(any(feature = "futures-io", feature = "tokio"))]
        self.polled_reads.remove(slot);
        task.alarm.0
    }

    #[inline(always)]
    pub(crate) fn waker(&self, slot: Slot) -> Waker {
        waker::new(self.id, slot)
    }

    /// The slot that `waker` wakes, if that is one of this executor's.
    #[inline(always)]
    pub(crate) fn slot_of(&self, waker: &Waker) -> Option<Slot> {
        waker::slot_of(self.id, waker)
    }

    /// Queues the tasks that other threads have woken.
    pub(crate) fn take_remote_wakes(&self) {
        (self.registration.take_woken()).for_each(|slot| self.queue.push(slot));
    }

    /// Whether a burst has left the table mostly empty.
    #[inline]
    pub(crate) fn has_surplus(&self) -> bool {
        self.tasks.capacity() > KEPT_SLOTS.max(16 * self.tasks.len())
    }

    /// Frees the unused ends of the tables.
    pub(crate) fn shrink(&mut self) {
        self.tasks.shrink_to_fit();
        self.waits.shrink();
        self.conns.shrink_to_fit();
        #[cfg(any(feature = "futures-io", feature = "tokio"))]
        self.polled_reads.shrink();
        if self.tasks.is_empty() {
            self.queue.clear();
        }
    }

    /// Refuses all later tasks, and returns the slots of those that are left.
    pub(crate) fn stop(&mut self) -> Vec<Slot> {
        self.is_stopped = true;
        self.tasks.iter().map(|(slot, _)| slot as Slot).collect()
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        waker::forget_local(self.id);
    }
}
