//! A worker's part in a shutdown: drain, tell when it is done, and finish.
//!
//! Clients are drained first. Outbound connections are told only when the whole server is done
//! with those, as their requests may need them.

use super::{Host, Mail, Report, Service, Worker};
use crate::error::Result;
use crate::listen::Accepts;
use crate::observe::metrics::Activity;
use coreloop_loop::Loop;
use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use tracing::warn;

/// One worker's view of a shutdown.
pub(super) struct Drain {
    /// Whether it counts toward each of `ServerShared::busy`.
    busy: [bool; 2],
    includes_outbound: bool,
}

impl Drain {
    pub(super) fn new() -> Self {
        Self {
            busy: [true; 2],
            includes_outbound: false,
        }
    }
}

/// True if that leaves none.
fn recount(count: &AtomicUsize, counted: &mut bool, busy: bool) -> bool {
    match (mem::replace(counted, busy), busy) {
        (false, true) => _ = count.fetch_add(1, SeqCst),
        (true, false) => return count.fetch_sub(1, SeqCst) == 1,
        _ => {}
    }
    false
}

impl<S: Service> Host<S> {
    pub(super) fn drain(&mut self, lp: &mut Loop<Self>) {
        self.stop_accepting(lp);
        self.stop_reading_datagrams(lp);
        self.table.common.draining = true;
        self.drain_all(lp);
    }

    pub(super) fn drain_outbound(&mut self, lp: &mut Loop<Self>) {
        self.core.drain.includes_outbound = true;
        self.drain_all(lp);
    }

    fn drain_all(&mut self, lp: &mut Loop<Self>) {
        for index in 0..self.table.slots() {
            if self.table.get(index).is_some() {
                self.drain_one(lp, index);
            }
        }
    }

    pub(super) fn drain_one(&mut self, lp: &mut Loop<Self>, index: usize) {
        let (conn, common) = self.table.edit(index);
        if conn.is_outbound() && !self.core.drain.includes_outbound {
            return;
        }
        if conn.is_opening() {
            conn.hurry(common, lp.now());
        } else if !mem::replace(&mut conn.draining, true) {
            self.call_conn(lp, index, Activity::Drain, S::on_drain);
        }
    }

    /// Must come before the outboxes are flushed. Then a worker that a post makes busy again is
    /// counted before its sender hears that the post arrived, and the count is zero only when
    /// nothing is left anywhere.
    pub(super) fn publish_drain(&mut self) {
        let (core, crew) = (&self.core, self.core.crew.clone());
        let serves = self.table.inbound() > 0
            || !core.outboxes.are_settled()
            || !core.promises.is_empty()
            || core.datagrams.has_output();
        let [for_clients, at_all] = &mut self.core.drain.busy;
        if recount(&crew.busy[1], at_all, serves || self.table.outbound() > 0) {
            (crew.report)(Report::Drained);
        }
        if recount(&crew.busy[0], for_clients, serves) && !self.core.drain.includes_outbound {
            (0..crew.workers.len()).for_each(|worker| crew.mail(worker, Mail::DrainOutbound));
        }
    }

    /// Once every worker has done this, the mailboxes can close without losing an accepted post.
    pub(super) fn hush(&mut self) {
        self.core.outboxes.close();
        self.core.outboxes.flush(&self.core.crew, true);
        (self.core.crew.report)(Report::Hushed(self.core.index));
    }

    /// After the loop has stopped: ends the connections that are left, and then the service.
    pub(crate) fn finish(mut self, lp: &mut Loop<Self>) -> Result {
        self.core.outboxes.close();
        self.table.common.draining = true;
        self.break_promises(lp);
        let mut cut_off = 0;
        for index in 0..self.table.slots() {
            if self.table.get(index).is_some() {
                let (conn, common) = self.table.edit(index);
                conn.flush(&[], common, lp.now());
                cut_off += usize::from(conn.is_open() || conn.owes_output());
                conn.abandon(common);
                self.advance(lp, index);
            }
        }
        if cut_off > 0 {
            warn!(
                connections = cut_off,
                "stopped before all connections were done"
            );
        }
        let result = match self.core.failure.take() {
            Some(error) => Err(error),
            None => self.service.on_stop(&mut Worker {
                lp,
                core: &mut self.core,
                table: &mut self.table,
            }),
        };
        self.core.datagrams.flush(lp);
        result
    }
}
