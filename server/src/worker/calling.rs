//! The only ways into the service, each of which contains a panic.

use super::{Conn, Host, Service, Worker};
use crate::conn::{CloseReason, ConnId};
use crate::error::Result;
use crate::observe::metrics::Activity;
use crate::observe::panics::{self, Panic};
use coreloop_loop::Loop;
use tracing::error;

impl<S: Service> Host<S> {
    #[inline]
    pub(crate) fn split<'a>(&'a mut self, lp: &'a mut Loop<Self>) -> (&'a mut S, Worker<'a, S>) {
        (
            &mut self.service,
            Worker {
                lp,
                core: &mut self.core,
                table: &mut self.table,
            },
        )
    }

    /// Runs a callback that belongs to no connection. `None` if it panicked.
    #[inline]
    pub(super) fn call<R>(
        &mut self,
        lp: &mut Loop<Self>,
        activity: Activity,
        f: impl FnOnce(&mut S, &mut Worker<S>) -> R,
    ) -> Option<R> {
        self.core.begin(activity, None);
        let (service, mut worker) = self.split(lp);
        let result = panics::catch(|| f(service, &mut worker));
        result.map_err(|panic| self.recover(lp, panic, None)).ok()
    }

    #[inline]
    pub(crate) fn deliver_event(&mut self, lp: &mut Loop<Self>, event: S::Event) {
        self.call(lp, Activity::Event, |service, worker| {
            service.on_event(worker, event)
        });
    }

    /// Runs a callback of a connection, if the service is not done with that.
    #[inline(always)]
    pub(super) fn call_conn(
        &mut self,
        lp: &mut Loop<Self>,
        index: usize,
        activity: Activity,
        f: impl FnOnce(&mut S, &mut Conn<S>, &mut S::Session) -> Result,
    ) {
        if self.table[index].is_served()
            && let Some(mut session) = self.core.sessions[index].take()
        {
            self.core.begin(activity, Some(self.table[index].id));
            let (service, mut worker) = self.split(lp);
            let result = worker.enter(index, |conn| f(service, conn, &mut session));
            self.core.sessions[index] = Some(session);
            self.conclude(lp, index, result);
        }
    }

    /// Gives a new connection its session.
    pub(super) fn open(&mut self, lp: &mut Loop<Self>, index: usize) {
        self.core.begin(Activity::Open, Some(self.table[index].id));
        let (service, mut worker) = self.split(lp);
        let result = worker.enter(index, |conn| service.on_open(conn));
        let result =
            result.map(|opened| opened.map(|session| self.core.sessions[index] = Some(session)));
        self.conclude(lp, index, result);
    }

    #[inline]
    fn conclude(&mut self, lp: &mut Loop<Self>, index: usize, result: Result<Result, Panic>) {
        match result {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                let (conn, common) = self.table.edit(index);
                conn.fail(CloseReason::from_error(error), common);
            }
            Err(panic) => self.recover(lp, panic, Some(self.table[index].id)),
        }
    }

    #[cold]
    fn recover(&mut self, lp: &mut Loop<Self>, panic: Panic, conn: Option<ConnId>) {
        self.core.vitals.panics.add(1);
        if let Some(suppressed) = self.core.panic_reports.admit(lp.now()) {
            let (conn, backtrace) = (
                conn.map(tracing::field::display),
                panic.backtrace().map(tracing::field::display),
            );
            error!(
                conn,
                panic = panic.message(),
                at = panic.location(),
                suppressed,
                backtrace,
                "a callback panicked"
            );
        }
        let (service, mut worker) = self.split(lp);
        let verdict = panics::catch(|| service.on_panic(&mut worker, panic.message()));
        if let Err(error) = verdict.unwrap_or_else(|again| Err(again.into_error())) {
            self.core.failure.get_or_insert(error);
            lp.stop();
        }
    }
}
