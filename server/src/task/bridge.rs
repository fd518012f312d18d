//! Passing a connection's callbacks on to the tasks that use it.

use super::conn::AsyncConn;
use super::conn_error::ConnError;
use super::input::waiters;
use super::writer::AsyncWriter;
use crate::conn::{CloseReason, ConnId, Input, Pause, ServiceId, receive};
use crate::error::{Dropped, Result};
use crate::executor::{ConnFlags, ConnWaiters, Ending, Slot, TaskInfo, TaskKind, Then};
use crate::worker::state::WorkerContext;
use crate::worker::{scope, tasks};
use std::error::Error;
use std::num::NonZeroU32;

/// Joins a connection to its tasks, from [`attach`](Self::attach) to [`on_close`](Self::on_close).
#[derive(Debug)]
pub(crate) struct Bridge {
    /// One more than the key of the connection's waiters, so that an absent session takes no more room.
    place: NonZeroU32,
}

impl Bridge {
    /// Makes the handle of the connection in a slot.
    pub(crate) fn attach(w: &mut WorkerContext, index: usize) -> (Self, AsyncConn) {
        let (id, executor) = (w.table[index].id(), tasks::executor(w.state));
        let key = executor.conns.insert(ConnWaiters::new(id)) as u32;
        let owner = AsyncWriter::owner(id, executor.id(), key);
        let place = NonZeroU32::MIN.saturating_add(key);
        (Self { place }, AsyncConn::new(owner))
    }

    #[inline(always)]
    fn key(&self) -> u32 {
        self.place.get() - 1
    }

    /// For a task that serves a protocol with a shutdown of its own: has the next [`on_data`](Self::on_data)
    /// poll it, and the shutdown fail none of its reads.
    #[cfg(feature = "http")]
    pub(crate) fn begin_serving(&self, w: &mut WorkerContext, slot: Slot) {
        let (waker, is_draining) = (
            tasks::executor(w.state).waker(slot),
            w.table.cx().is_draining,
        );
        let waiters = waiters(w, self.key());
        waiters.reader = Some(waker);
        waiters.flags |= ConnFlags::DELAYS_DRAIN;
        waiters.flags.set(ConnFlags::DRAINING, is_draining);
        let index = waiters.id.index();
        crate::conn::closing::stay_open(w.table.mark_dirty(index).0);
    }

    /// Polls the task that waits for input, or else has the input kept until one does.
    #[inline]
    pub(crate) fn on_data(&self, w: &mut WorkerContext, input: &mut Input) {
        let executor = tasks::executor(w.state);
        let waiters = &mut executor.conns[self.key() as usize];
        let (id, reader) = (waiters.id, waiters.reader.take());
        match reader.map(|reader| executor.slot_of(&reader).ok_or(reader)) {
            Some(Ok(slot)) => tasks::poll_in_callback(w, slot, Some((id, input))),
            Some(Err(foreign)) => foreign.wake(),
            None => {}
        }
        self.pause_unless_read(w);
    }

    #[inline]
    pub(crate) fn pause_unless_read(&self, w: &mut WorkerContext) {
        let waiters = waiters(w, self.key());
        if waiters.reader.is_none() {
            let index = waiters.id.index();
            w.table.mark_dirty(index).0.pause(Pause::TASK);
        }
    }

    pub(crate) fn on_eof(&self, w: &mut WorkerContext, rest: &mut Input) {
        waiters(w, self.key()).flags |= ConnFlags::EOF;
        self.on_data(w, rest);
    }

    /// For the end of congestion or of a handshake.
    pub(crate) fn on_writable(&self, w: &mut WorkerContext) {
        waiters(w, self.key()).wake_writers();
    }

    /// An outbound connection is told only when no task is left that the shutdown waits for.
    pub(crate) fn on_drain(&self, w: &mut WorkerContext) {
        let waiters = waiters(w, self.key());
        waiters.flags |= ConnFlags::DRAINING;
        // A task that reads again finds the flag, and starts the wait for a quiet moment.
        waiters.wake_reader();
        waiters.wake_writers();
        let index = waiters.id.index();
        let (conn, cx) = w.table.mark_dirty(index);
        if conn.is_outbound() {
            conn.close(cx);
        }
    }

    pub(crate) fn on_close(self, w: &mut WorkerContext, reason: CloseReason) {
        let conns = &mut tasks::executor(w.state).conns;
        let waiters = &mut conns[self.key() as usize];
        if waiters.has(ConnFlags::DRAINING)
            && let Some(timer) = waiters.quiet_timer().take()
        {
            w.lp.cancel(timer);
        }
        let conn = &w.table[waiters.id.index()];
        waiters.end(|| Ending {
            reason: reason.into(),
            peer: conn.peer_address(),
        });
        if waiters.is_unused() {
            conns.remove(self.key() as usize);
        }
    }
}

/// Adds the task that handles the connection in a slot, without waking it. Reports call the task by the
/// name of the type `N`. If there is no room for the task, the connection closes.
pub(crate) fn add_handler<N: 'static>(
    w: &mut WorkerContext,
    index: usize,
    handler: impl Future<Output = Result> + 'static,
) -> Option<Slot> {
    let (id, service) = (w.table[index].id(), w.table[index].service());
    let close_if_failed = |result: Result<Result, Dropped>| {
        if let Ok(Err(error)) = result {
            // The scope knows the connection, so that no task needs room for it here.
            scope::with(|scope| {
                let id = scope.task.conn().expect("a handler has a connection");
                fail(&mut scope.w, id, scope.task.service, error);
            });
        }
    };
    let info = TaskInfo::new(TaskKind::Connection, service, Some(id));
    let added = tasks::insert(w, Then::<N, _, _>::new(handler, close_if_failed), info);
    added
        .map_err(|error| fail(w, id, service, error.into()))
        .ok()
}

/// Closes a connection whose handler has failed, unless another service has that by now.
fn fail(
    w: &mut WorkerContext,
    id: ConnId,
    service: ServiceId,
    error: Box<dyn Error + Send + Sync>,
) {
    let Some(index) = w.table.locate(id).ok() else {
        return;
    };
    let (conn, cx) = w.table.mark_dirty(index);
    // The same errors may come from a connection to a backend, and are then real failures.
    match ConnError::within(&*error) {
        _ if conn.service() != service => {}
        Some(ConnError::Eof) if receive::has_ended(conn) => conn.close(cx),
        Some(ConnError::Draining) if cx.is_draining => conn.close(cx),
        Some(ConnError::Truncated) if receive::has_ended(conn) => {
            conn.close_for(CloseReason::Truncated);
        }
        Some(ConnError::FrameTooLarge(_)) => conn.close_for(CloseReason::FrameTooLarge),
        _ => conn.close_for(CloseReason::from_error(error)),
    }
}
