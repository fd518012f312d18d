use super::crew::Reporter;
use super::{Host, Report, ServerShared, Service, Worker};
use crate::observe::metrics::{Activity, Registry, Snapshot};
use coreloop_loop::{Interval, Refusal, Refused, TimerId, When};
use std::fmt;
use std::sync::Arc;

/// Reaches one worker from any thread.
///
/// What one thread posts arrives in order, and a post that is accepted is delivered. When the
/// worker has 65,536 waiting, or has stopped, a post is handed back.
///
/// ```
/// # use coreloop::{Handle, Service};
/// /// Runs on a thread of its own, until the server stops.
/// fn feed<S: Service<Event = String>>(handle: Handle<S>, lines: impl Iterator<Item = String>) {
///     let handle = handle.waiting();
///     for line in lines {
///         if handle.send(line).is_err() {
///             break;
///         }
///     }
/// }
/// ```
pub struct Handle<S: Service> {
    inner: coreloop_loop::Handle<Host<S>>,
    report: Reporter,
    metrics: Arc<Registry>,
}

impl<S: Service> Handle<S> {
    pub(crate) fn new(inner: coreloop_loop::Handle<Host<S>>, crew: &ServerShared<S>) -> Self {
        Self {
            inner,
            report: crew.report.clone(),
            metrics: crew.metrics.clone(),
        }
    }

    /// A handle whose calls wait for room instead of failing.
    ///
    /// Inside a worker's callback they still fail, as waiting there could deadlock.
    #[must_use]
    pub fn waiting(&self) -> Self {
        Self {
            inner: self.inner.waiting(),
            ..self.clone()
        }
    }

    /// Sends an event to [`Service::on_event`].
    #[inline]
    pub fn send(&self, event: S::Event) -> Result<(), Refused<S::Event>> {
        self.inner.post_with(event, Host::deliver_event)
    }

    /// Runs `f` on the worker.
    #[inline]
    pub fn post<F>(&self, f: F) -> Result<(), Refused<F>>
    where
        F: FnOnce(&mut S, &mut Worker<S>) + Send + 'static,
    {
        self.inner
            .post_with(f, |host, lp, f| _ = host.call(lp, Activity::Post, f))
    }

    /// Like [`Worker::after`]. A delay counts from this call, and the id works at once.
    pub fn after<F>(&self, when: impl Into<When>, f: F) -> Result<TimerId, Refused<F>>
    where
        F: FnOnce(&mut S, &mut Worker<S>) + Send + 'static,
    {
        self.inner
            .after_with(when, f, |host, lp, f| _ = host.call(lp, Activity::Timer, f))
    }

    /// Like [`Worker::every`].
    pub fn every<F>(&self, interval: impl Into<Interval>, f: F) -> Result<TimerId, Refused<F>>
    where
        F: FnMut(&mut S, &mut Worker<S>) + Send + 'static,
    {
        self.inner.every_with(interval, f, |host, lp, f| {
            _ = host.call(lp, Activity::Timer, f)
        })
    }

    /// Like [`Worker::reset`]. The timer may fire before the worker reads this.
    pub fn reset(&self, timer: TimerId, when: impl Into<When>) -> Result<(), Refusal> {
        self.inner.reset(timer, when)
    }

    /// Like [`Worker::cancel`]. The timer may fire before the worker reads this. Needs no room.
    pub fn cancel(&self, timer: TimerId) {
        self.inner.cancel(timer);
    }

    /// The whole server's figures, as of each worker's last turn. This waits for no worker.
    pub fn metrics(&self) -> Snapshot {
        self.metrics.snapshot()
    }

    /// Has the server load its settings again, as SIGHUP does. The result is logged.
    pub fn reload(&self) {
        (self.report)(Report::Reload);
    }

    /// Shuts the whole server down gracefully, as SIGTERM does. Needs no room.
    pub fn shutdown(&self) {
        (self.report)(Report::Shutdown);
    }
}

impl<S: Service> Clone for Handle<S> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            report: self.report.clone(),
            metrics: self.metrics.clone(),
        }
    }
}

impl<S: Service> fmt::Debug for Handle<S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner.fmt(f)
    }
}
