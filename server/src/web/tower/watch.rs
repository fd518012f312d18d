//! What a connection's task does beside polling hyper: timeouts, counting memory, and hearing of the end.

use super::request_body::{Patience, Upload};
use super::traffic::Traffic;
use crate::conn::{Charge, CloseReason, Elsewhere, Pause, backlog, failure, receive, timeouts};
use crate::executor::ConnFlags;
use crate::task::ConnError;
use crate::worker::scope::{self, Scope};
use crate::worker::tasks;
use coreloop_loop::Time;
use std::error::Error;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;
use std::{iter, mem};

/// How long a connection without a request is kept, if `timeouts.idle` is off.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(75);
/// How often clocks advance, while there is something to time.
pub(super) const TICK: Duration = Duration::from_millis(500);
/// Less memory than this is not put down to its connection, which would cost more than it tells.
const WORTH_NOTING: usize = 4096;

pub(super) struct Watch {
    traffic: Rc<Traffic>,
    next_tick: Option<Time>,
    /// The timeouts for input are suspended while a request is active, and always under HTTP/2.
    is_suspended: bool,
    small_pieces: Option<Charge>,
    noted_memory: usize,
    /// The bytes of request bodies that handlers have taken.
    received: u64,
    /// `Traffic::sent` at the last tick, and for how long that has stood still.
    last_sent: u64,
    silent_for: Duration,
    /// The part of `silent_for` in which hyper had data that only HTTP/2's flow control held back.
    stalled_for: Duration,
}

/// What the connection's task has to know after a poll.
pub(super) struct Status {
    pub(super) is_draining: bool,
    pub(super) has_input_ended: bool,
    /// If not, nothing wakes the task when the input ends.
    pub(super) is_reading: bool,
}

impl Watch {
    pub(super) fn new(traffic: Rc<Traffic>) -> Self {
        Self {
            traffic,
            next_tick: None,
            is_suspended: false,
            small_pieces: None,
            noted_memory: 0,
            received: 0,
            last_sent: 0,
            silent_for: Duration::ZERO,
            stalled_for: Duration::ZERO,
        }
    }

    /// For how long no request or response has made progress, counted in ticks.
    pub(super) fn silent_for(&self) -> Duration {
        self.silent_for
    }

    /// True if a tick was due. Call this before hyper is polled, so that hyper sees what it has done.
    #[inline]
    pub(super) fn before_poll(&mut self) -> bool {
        self.traffic.watcher.set(None);
        let is_due = self.next_tick.take_if(|due| *due <= now()).is_some();
        if is_due {
            scope::with(|scope| self.tick(scope));
        }
        is_due
    }

    /// Call this when hyper has returned `Pending`. It fails once the connection has ended.
    #[inline]
    pub(super) fn after_poll(&mut self, cx: &mut Context) -> Result<Status, ConnError> {
        let is_busy = self.traffic.active.get() > 0;
        if is_busy {
            self.traffic.watcher.set(Some(cx.waker().clone()));
        }
        scope::with(|scope| {
            let index = self.traffic.link.conn.locate(scope)?;
            let suspends = is_busy || self.traffic.is_http2;
            if suspends != mem::replace(&mut self.is_suspended, suspends) {
                let (conn, context) = scope.w.table.mark_dirty(index);
                match suspends {
                    true => timeouts::suspend(conn),
                    false => timeouts::restore(conn, context, Some(KEEP_ALIVE)),
                }
            }
            self.count_memory(scope, index, false);
            let conn = &self.traffic.link.conn;
            let may_have_ended = receive::may_have_ended(&scope.w.table[index]);
            let waiters = conn.waiters(scope);
            let is_reading = waiters.reader.is_some();
            if !is_reading {
                conn.await_change(waiters, cx.waker());
            }
            Ok(Status {
                is_draining: waiters.has(ConnFlags::DRAINING),
                has_input_ended: waiters.has(ConnFlags::EOF) || may_have_ended && !is_reading,
                is_reading,
            })
        })
    }

    /// Has a tick come if the caller `wants` one, or if anything is being timed.
    #[inline]
    pub(super) fn keep_ticking(&mut self, cx: &mut Context, wants: bool) {
        let is_timed = |upload: &Arc<Upload>| {
            upload.is_under_way() && upload.patience() != Patience::Unlimited
        };
        let is_wanted = || {
            wants
                || self.noted_memory > 0
                || self.traffic.unsent.get() > 0
                || self.traffic.uploads.borrow().iter().any(is_timed)
        };
        if self.next_tick.is_some() || is_wanted() {
            scope::with(|scope| {
                let due = *self.next_tick.get_or_insert(scope.w.lp.now() + TICK);
                tasks::wake_by(&mut scope.w, cx.waker(), due);
            });
        }
    }

    fn tick(&mut self, scope: &mut Scope) {
        let Ok(index) = self.traffic.link.conn.locate(scope) else {
            return;
        };
        let (conn, context) = scope.w.table.mark_dirty(index);
        let limits = *conn.limits(context);
        // The client is not to blame while the server does not read.
        let time = if conn.is_paused(!Pause::TASK) {
            Duration::ZERO
        } else {
            TICK
        };
        let received = self.received;
        self.traffic.uploads.borrow_mut().retain(|upload| {
            self.received += upload.tick(time, limits.frame) as u64;
            upload.is_under_way()
        });

        let sent = self.traffic.sent.get();
        let has_sent = mem::replace(&mut self.last_sent, sent) != sent;
        // When the socket is full, the connection's own clock decides.
        let is_stalled = !has_sent && self.traffic.unsent.get() > 0 && !conn.owes_output();
        let advance = |clock: Duration, runs| if runs { clock + TICK } else { Duration::ZERO };
        let is_silent = !has_sent && !conn.owes_output() && self.received == received;
        self.silent_for = advance(self.silent_for, is_silent);
        self.stalled_for = advance(self.stalled_for, is_stalled && !time.is_zero());
        if self.stalled_for > limits.write {
            failure::abort(conn, CloseReason::WriteTimeout, context);
        }
        self.count_memory(scope, index, true);
    }

    /// Counts the small pieces of responses, and tells the worker how much this connection keeps alive,
    /// so that it can be cut off if memory runs short and its client lags.
    #[inline]
    fn count_memory(&mut self, scope: &mut Scope, index: usize, is_tick: bool) {
        let (traffic, small) = (&self.traffic, self.traffic.unsent_small.get());
        if small > 0 || self.small_pieces.is_some() {
            self.small_pieces = (small > 0).then(|| traffic.worker_account.charge(small));
        }
        // A body that is whole waits for its handler, and not for the client.
        let is_uploading = || traffic.uploads.borrow().iter().any(Upload::is_under_way);
        let unfinished = Some(traffic.held.total()).filter(|&held| held > 0 && is_uploading());
        let bytes = match traffic.unsent.get() + unfinished.unwrap_or(0) {
            ..WORTH_NOTING => 0,
            bytes => bytes,
        };
        if mem::replace(&mut self.noted_memory, bytes) != bytes || is_tick && bytes > 0 {
            let (conn, context) = scope.w.table.mark_dirty(index);
            let moved = self.received + traffic.sent.get();
            let unfinished = unfinished.unwrap_or(0).min(bytes);
            backlog::note_elsewhere(
                conn,
                Elsewhere {
                    bytes,
                    unfinished,
                    moved,
                },
                context,
            );
        }
    }

    /// Leaves the connection without hyper, and with this timeout in place of a `timeouts.idle` that is off.
    pub(super) fn finish(self, keep_alive: Option<Duration>) {
        scope::with(|scope| {
            if let Ok(index) = self.traffic.link.conn.locate(scope) {
                let (conn, context) = scope.w.table.mark_dirty(index);
                backlog::note_elsewhere(conn, Elsewhere::default(), context);
                if self.is_suspended || keep_alive.is_none() {
                    timeouts::restore(conn, context, keep_alive);
                }
            }
        });
    }
}

#[inline]
fn now() -> Time {
    scope::with(|scope| scope.w.lp.now())
}

/// Decides what an error of hyper's means for the connection.
pub(super) fn judge(traffic: &Traffic, result: hyper::Result<()>) {
    let Err(error) = result else {
        return;
    };
    let causes = iter::successors(Some(&error as &dyn Error), |&error| error.source());
    let text = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
    let _ = traffic.link.conn.stream(|stream| {
        let has_left = receive::has_ended(stream.conn());
        // A response that breaks off must not look whole, as it would to a client of HTTP/1.0.
        if error.is_user() || error.is_body_write_aborted() {
            stream.abort_with(text);
        } else if !has_left || error.is_parse() {
            stream.fail(text);
        }
    });
}
