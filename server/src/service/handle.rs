//! Reaching a worker from other threads.

use super::callbacks::Service;
use super::context::Worker;
use super::driver::{deliver_event, run, with_small_id};
use crate::conn::{Account, ServiceId};
use crate::observe::metrics::{Activity, Snapshot};
use crate::shared::cause::{BYTES_PER_LOAD, Cause, Origin, OriginGroup, PAUSE_AT};
use crate::shared::messages::{Command, Report};
use crate::shared::status::ServerStatus;
use crate::shared::topics::{Message, TopicError};
use crate::worker::state::WorkerHandle;
use crate::worker::thread::MAILBOX;
use crate::worker::topics;
use bytes::Bytes;
use coreloop_config::Config;
use coreloop_loop::{Interval, Refusal, Refused, TimerId, When};
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// Reaches a service on one worker from any thread. Get one from [`Worker::handle`] or
/// [`Running::workers`](crate::Running::workers).
///
/// What one thread posts arrives in order, and a post that is accepted is delivered. A post is handed
/// back when the worker has 65,536 waiting or has stopped, and also from the moment at which an upgrade
/// saves the service, unless that upgrade fails.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// let handle = server.with(0, |_, worker| worker.handle());
/// let thread = std::thread::spawn(move || handle.send("hello".into()));
/// thread.join().unwrap()?;
/// server.with(0, |app, _| assert_eq!(app.received, ["hello"]));
/// # Result::<()>::Ok(())
/// ```
pub struct Handle<S> {
    inner: WorkerHandle,
    worker: usize,
    service: ServiceId,
    workers: Arc<[WorkerHandle]>,
    status: Arc<ServerStatus>,
    /// Counts the messages that this handle has published, until they are delivered.
    origin: OnceLock<Arc<Origin>>,
    of: PhantomData<fn(&mut S)>,
}

impl<S> Handle<S> {
    pub(crate) fn new(
        workers: &Arc<[WorkerHandle]>,
        status: &Arc<ServerStatus>,
        worker: usize,
        service: ServiceId,
    ) -> Self {
        Self {
            inner: workers[worker].clone(),
            worker,
            service,
            workers: workers.clone(),
            status: status.clone(),
            origin: OnceLock::new(),
            of: PhantomData,
        }
    }
}

impl<S: Service> Handle<S> {
    /// A handle whose calls wait for room instead of failing.
    ///
    /// Inside a worker's callback they still fail, as waiting there could deadlock.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = Server::new(any_port()).start(|_| Ok(App::default()))?;
    /// let handle = server.workers()[0].waiting();
    /// for _ in 0..100_000 {
    ///     handle.post(|app, _| app.count += 1)?; // More than the mailbox holds, and none is refused.
    /// }
    /// let (sender, count) = std::sync::mpsc::channel();
    /// handle.post(move |app, _| _ = sender.send(app.count))?;
    /// assert_eq!(count.recv()?, 100_000);
    /// # Result::<()>::Ok(())
    /// ```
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
        #[cfg(feature = "upgrade")]
        let _call = match self.begin_call() {
            Ok(call) => call,
            Err(why) => return Err(Refused { value: event, why }),
        };
        self.send_through(&self.inner, event)
    }

    /// Keeps an upgrade from saving the service until the post that follows is in the mailbox.
    #[cfg(feature = "upgrade")]
    #[inline(always)]
    fn begin_call(&self) -> Result<Option<crate::shared::upgrade::Call<'_>>, Refusal> {
        match const { S::UPGRADE.hooks.are_any() } {
            true => (self.status.upgrade()).begin_call(Some(self.service), self.inner.may_wait()),
            false => Ok(None),
        }
    }

    #[inline(always)]
    fn send_through(
        &self,
        worker: &WorkerHandle,
        event: S::Event,
    ) -> Result<(), Refused<S::Event>> {
        with_small_id!(self.service, id => worker.post_with(event, move |worker, lp, event| {
            deliver_event::<S>(worker, lp, id(), event)
        }))
    }

    /// Sends an event to the service on every worker. If one has no room, none gets it.
    pub fn broadcast(&self, mut make: impl FnMut() -> S::Event) -> Result<(), Refusal> {
        #[cfg(feature = "upgrade")]
        let _call = self.begin_call()?;
        for full in self.workers.iter().filter(|one| one.queued() >= MAILBOX) {
            let full = if self.inner.may_wait() {
                &full.waiting()
            } else {
                full
            };
            // An empty post finds out whether there is room, and waits for it if it may.
            full.post(|_, _| ()).map_err(|refused| refused.why)?;
        }
        self.workers.iter().try_for_each(|worker| {
            let sent = self.send_through(&worker.unlimited(), make());
            sent.map_err(|refused| refused.why)
        })
    }

    /// Like [`Worker::publish`]. Where a connection would be paused, this fails with
    /// [`Full`](TopicError::Full), or waits if the handle is [`waiting`](Self::waiting).
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = serve(|conn, input| Ok(_ = conn.subscribe(input.take_all())?));
    /// # let subscriber = server.connect();
    /// # subscriber.send("prices");
    /// let handle = server.with(0, |_, worker| worker.handle());
    /// std::thread::spawn(move || handle.publish("prices", "ACME 12.50\n")).join().unwrap()?;
    /// assert_eq!(subscriber.read_text(), "ACME 12.50\n");
    /// # Result::<()>::Ok(())
    /// ```
    pub fn publish(
        &self,
        topic: impl AsRef<[u8]>,
        message: impl Into<Bytes>,
    ) -> Result<usize, TopicError> {
        let (name, bytes, topics) = (topic.as_ref(), message.into(), self.status.topics());
        topics::check_name(name)?;
        let account = Account::new(self.status.metrics().workers()[self.worker].charged.clone());
        let new_origin =
            || Origin::new(None, OriginGroup::new(account.clone(), drop).into()).into();
        let origin = self.origin.get_or_init(new_origin);
        while origin.load() >= PAUSE_AT {
            if !self.inner.may_wait() {
                return Err(TopicError::Full);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        #[cfg(feature = "upgrade")]
        let _call = (self
            .status
            .upgrade()
            .begin_call(None, self.inner.may_wait()))
        .map_err(|_| TopicError::Full)?;
        let cause = Cause::new(origin.clone());
        cause.add(1 + bytes.len() / BYTES_PER_LOAD, 0);
        let message = || {
            Message::new(
                bytes,
                None,
                Some(cause.into()),
                (&topics.registry, &account),
            )
        };
        Ok(
            topics.publish(name, &account, message, |worker, was_empty| {
                if was_empty {
                    // A worker that refuses this has stopped, and has closed its subscribers.
                    let _ = self.workers[worker]
                        .unlimited()
                        .send(Command::DeliverMessages);
                }
            }),
        )
    }

    /// Runs `f` on the worker.
    #[inline]
    pub fn post<F>(&self, f: F) -> Result<(), Refused<F>>
    where
        F: FnOnce(&mut S, &mut Worker<S>) + Send + 'static,
    {
        #[cfg(feature = "upgrade")]
        let _call = match self.begin_call() {
            Ok(call) => call,
            Err(why) => return Err(Refused { value: f, why }),
        };
        with_small_id!(self.service, id => self.inner.post_with(f, move |worker, lp, f| {
            run(worker, lp, id(), Activity::Post, f);
        }))
    }

    /// Like [`Worker::after`]. A delay counts from this call, and the id works at once.
    pub fn after<F>(&self, when: impl Into<When>, f: F) -> Result<TimerId, Refused<F>>
    where
        F: FnOnce(&mut S, &mut Worker<S>) + Send + 'static,
    {
        #[cfg(feature = "upgrade")]
        if let Err(why) = self.begin_call() {
            return Err(Refused { value: f, why });
        }
        with_small_id!(self.service, id => self.inner.after_with(when, f, move |worker, lp, f| {
            run(worker, lp, id(), Activity::Timer, f);
        }))
    }

    /// Like [`Worker::every`].
    pub fn every<F>(&self, interval: impl Into<Interval>, f: F) -> Result<TimerId, Refused<F>>
    where
        F: FnMut(&mut S, &mut Worker<S>) + Send + 'static,
    {
        #[cfg(feature = "upgrade")]
        if let Err(why) = self.begin_call() {
            return Err(Refused { value: f, why });
        }
        let id = self.service;
        self.inner.every_with(interval, f, move |worker, lp, f| {
            run(worker, lp, id, Activity::Timer, f);
        })
    }

    /// Like [`Worker::reset`]. The timer may fire before the request reaches the worker.
    pub fn reset(&self, timer: TimerId, when: impl Into<When>) -> Result<(), Refusal> {
        self.inner.reset(timer, when)
    }

    /// Like [`Worker::cancel`]. The timer may fire before the request reaches the worker. A full mailbox
    /// does not refuse this.
    pub fn cancel(&self, timer: TimerId) {
        self.inner.cancel(timer);
    }

    /// The whole server's figures, as of each worker's last turn. This waits for no worker.
    pub fn metrics(&self) -> Snapshot {
        self.status.metrics().snapshot()
    }

    /// How many connections the worker has, of all its services and in both directions.
    pub fn connection_count(&self) -> usize {
        let stats = &self.status.metrics().workers()[self.worker];
        (stats.inbound.get() + stats.outbound.get()) as usize
    }

    /// The settings that the server started with, or that it has last reloaded.
    pub fn config(&self) -> Arc<Config> {
        self.status.config()
    }

    /// Whether the server has begun to shut down, or has stopped.
    pub fn is_draining(&self) -> bool {
        self.status.is_draining()
    }

    /// Has the server load its settings again, as SIGHUP does. The result is logged.
    pub fn reload(&self) {
        self.status.report(Report::Reload);
    }

    /// Shuts the whole server down gracefully, as SIGTERM does. This needs no room in the mailbox.
    pub fn shutdown(&self) {
        self.status.report(Report::Shutdown);
    }
}

/// Publishes what the old process of an upgrade forwards.
#[cfg(feature = "upgrade")]
pub(crate) struct Publisher(Handle<super::callbacks::Stateless<NoData>>);

#[cfg(feature = "upgrade")]
type NoData = fn(&mut crate::conn::Stream, &mut crate::conn::Input) -> crate::error::Result;

#[cfg(feature = "upgrade")]
impl Publisher {
    pub(crate) fn new(workers: &Arc<[WorkerHandle]>, status: &Arc<ServerStatus>) -> Self {
        Self(Handle::new(workers, status, 0, 0).waiting())
    }

    pub(crate) fn publish(&self, topic: &[u8], message: Bytes) {
        let _ = self.0.publish(topic, message); // The old process has checked the name.
    }
}

impl<S> Clone for Handle<S> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            workers: self.workers.clone(),
            status: self.status.clone(),
            origin: self.origin.clone(),
            ..*self
        }
    }
}

impl<S> fmt::Debug for Handle<S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Handle")
            .field("worker", &self.worker)
            .finish_non_exhaustive()
    }
}
