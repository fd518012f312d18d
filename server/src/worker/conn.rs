use super::context::Core;
use super::{Host, Service, Worker};
use crate::codec::Encoder;
use crate::conn::{CloseReason, Pause, Stream};
use crate::error::Result;
use crate::observe::metrics::Activity;
use crate::observe::panics::{self, Panic};
use bytes::Bytes;
use coreloop_loop::{Handler, Interval, Loop, TimerId, When};
use std::fmt;
use std::ops::{Deref, DerefMut};

/// The connection that a callback is about: its [`Stream`], its timers and its [`Worker`].
///
/// ```
/// # use coreloop::{Conn, Service};
/// # use std::time::Duration;
/// fn start_heartbeat<S: Service>(conn: &mut Conn<S>) {
///     conn.every(Duration::from_secs(30), |_, conn, _| {
///         conn.write("PING\n");
///         Ok(())
///     });
/// }
/// ```
pub struct Conn<'a, S: Service> {
    stream: Stream<'a>,
    lp: &'a mut Loop<Host<S>>,
    core: &'a mut Core<S>,
    /// The backlog before the callback that is running.
    committed: usize,
}

impl<S: Service> Conn<'_, S> {
    /// The worker that owns it.
    #[inline]
    pub fn worker(&mut self) -> Worker<'_, S> {
        Worker {
            lp: self.lp,
            core: self.core,
            table: self.stream.table,
        }
    }

    /// Like [`Worker::after`], but `f` gets this connection, and the timer ends with it.
    pub fn after(
        &mut self,
        when: impl Into<When>,
        f: impl FnOnce(&mut S, &mut Conn<S>, &mut S::Session) -> Result + 'static,
    ) -> TimerId {
        let index = self.stream.index as u32; // Leaves room in a word for a small capture.
        let timer = self.lp.after(when, move |host, lp| {
            host.call_conn(lp, index as usize, Activity::Timer, f)
        });
        self.core.conn_timers.add(self.lp, self.stream.index, timer)
    }

    /// Like [`Worker::every`], but `f` gets this connection, and the timer ends with it.
    pub fn every(
        &mut self,
        interval: impl Into<Interval>,
        mut f: impl FnMut(&mut S, &mut Conn<S>, &mut S::Session) -> Result + 'static,
    ) -> TimerId {
        let index = self.stream.index;
        let timer = self.lp.every(interval, move |host, lp| {
            host.call_conn(lp, index, Activity::Timer, &mut f)
        });
        self.core.conn_timers.add(self.lp, index, timer)
    }

    // These are repeated so that an argument can use the connection, which `Deref` forbids.

    /// See [`Stream::write`].
    #[inline(always)]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.write(bytes);
    }

    /// See [`Stream::write_bytes`].
    pub fn write_bytes(&mut self, bytes: impl Into<Bytes>) {
        self.stream.write_bytes(bytes);
    }

    /// See [`Stream::write_fmt`].
    pub fn write_fmt(&mut self, text: fmt::Arguments) {
        self.stream.write_fmt(text);
    }

    /// See [`Stream::write_frame`].
    #[inline]
    pub fn write_frame<E: Encoder>(&mut self, encoder: E, frame: E::Frame<'_>) -> Result {
        self.stream.write_frame(encoder, frame)
    }

    /// Ends one call of `on_data` that took `taken` bytes. False if no other may follow now.
    #[inline(always)]
    pub(super) fn commit(&mut self, taken: usize) -> bool {
        let conn = &self.stream.table[self.stream.index];
        self.committed = conn.backlog();
        if self.core.outboxes.was_fed() || conn.sink().is_some() {
            return self.heed_those_fed(taken);
        }
        conn.delivers()
    }

    #[inline(never)]
    fn heed_those_fed(&mut self, taken: usize) -> bool {
        let Stream { table, index, .. } = &mut self.stream;
        if self.core.outboxes.holds_back(table[*index].id, taken) {
            table.edit(*index).0.pause(Pause::Outbox);
        }
        table.heed_sink(*index);
        table[*index].delivers() && !table[*index].relays()
    }
}

impl<S: Service> Worker<'_, S> {
    /// Runs `f` on a connection. If it panics, takes back what it wrote and closes the connection.
    #[inline]
    pub(super) fn enter<R>(
        &mut self,
        index: usize,
        f: impl FnOnce(&mut Conn<S>) -> R,
    ) -> Result<R, Panic> {
        let committed = self.table[index].backlog();
        let stream = Stream {
            table: self.table,
            index,
            now: self.lp.now(),
        };
        let mut conn = Conn {
            stream,
            lp: self.lp,
            core: self.core,
            committed,
        };
        let result = panics::catch(|| f(&mut conn));
        if result.is_err() {
            let committed = conn.committed;
            let (conn, common) = self.table.edit(index);
            conn.unwrite(committed);
            conn.fail(CloseReason::Panicked, common);
        }
        result
    }
}

impl<'a, S: Service> Deref for Conn<'a, S> {
    type Target = Stream<'a>;

    #[inline]
    fn deref(&self) -> &Stream<'a> {
        &self.stream
    }
}

impl<S: Service> DerefMut for Conn<'_, S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.stream
    }
}

impl<S: Service> fmt::Debug for Conn<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Conn").field(&self.stream).finish()
    }
}

/// The timers of each slot, to be cancelled when its connection closes. Empty until one is set.
#[derive(Default)]
pub(super) struct ConnTimers(Vec<Vec<TimerId>>);

impl ConnTimers {
    #[inline]
    fn add<H: Handler>(&mut self, lp: &mut Loop<H>, index: usize, timer: TimerId) -> TimerId {
        if self.0.len() <= index {
            self.0.resize_with(index + 1, Vec::new);
        }
        let timers = &mut self.0[index];
        if timers.len() == timers.capacity() {
            // Room for as many again as are alive pays for the next sweep.
            timers.retain(|&timer| lp.is_set(timer));
            timers.reserve(timers.len());
        }
        timers.push(timer);
        timer
    }

    pub(super) fn any<H: Handler>(&self, lp: &mut Loop<H>, index: usize) -> bool {
        self.0
            .get(index)
            .is_some_and(|timers| timers.iter().any(|&timer| lp.is_set(timer)))
    }

    pub(super) fn cancel_all<H: Handler>(&mut self, lp: &mut Loop<H>, index: usize) {
        for timer in self
            .0
            .get_mut(index)
            .map(std::mem::take)
            .unwrap_or_default()
        {
            lp.cancel(timer);
        }
    }
}
