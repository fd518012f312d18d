//! A worker's part in a shutdown: drain, tell when it is done, and finish.

use super::{Host, Report, Service, Worker};
use crate::accept::Accepts;
use crate::error::Result;
use coreloop_loop::Loop;
use std::mem;
use std::sync::atomic::Ordering::SeqCst;
use tracing::warn;

impl<S: Service> Host<S> {
    pub(super) fn drain(&mut self, lp: &mut Loop<Self>) {
        self.stop_accepting(lp);
        self.table.common.draining = true;
        for index in 0..self.table.slots() {
            if self.table.get(index).is_some() {
                self.call_conn(lp, index, S::on_drain);
            }
        }
    }

    /// Must come before the outboxes are flushed. Then a worker that a post makes busy again is
    /// counted before its sender hears that the post arrived, and the count is zero only when
    /// nothing is left anywhere.
    pub(super) fn publish_drain(&mut self) {
        let busy = !self.table.is_empty() || !self.core.outboxes.are_settled();
        let crew = &self.core.crew;
        match (mem::replace(&mut self.core.busy, busy), busy) {
            (false, true) => _ = crew.busy.fetch_add(1, SeqCst),
            (true, false) if crew.busy.fetch_sub(1, SeqCst) == 1 => (crew.report)(Report::Drained),
            _ => {}
        }
    }

    /// After the loop has stopped: ends the connections that are left, and then the service.
    pub(crate) fn finish(mut self, lp: &mut Loop<Self>) -> Result {
        self.core.outboxes.close();
        let mut cut_off = 0;
        for index in 0..self.table.slots() {
            if self.table.get(index).is_some() {
                let (conn, common) = self.table.edit(index);
                conn.flush(&[], common, lp.now());
                cut_off += usize::from(conn.is_open() || conn.backlog() > 0);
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
        match self.core.failure.take() {
            Some(error) => Err(error),
            None => self.service.on_stop(&mut Worker {
                lp,
                core: &mut self.core,
                table: &mut self.table,
            }),
        }
    }
}
