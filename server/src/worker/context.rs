//! What a callback can reach besides its service.

use super::conn::ConnTimers;
use super::datagrams::Datagrams;
use super::moving::Departure;
use super::outbox::Outboxes;
use super::promise::{Continuation, PromisePath};
use super::rebalancing::Balance;
use super::stopping::Drain;
use super::timeouts::Alarms;
use super::{Conn, Handle, Host, Report, ServerShared, Service};
use crate::conn::{ConnId, Missing, Stream, Table};
use crate::error::Result;
use crate::net::listener_id::ListenerId;
use crate::net::udp::UdpSocket;
use crate::observe::log::Throttle;
use crate::observe::metrics::{Activity, Registrar, WorkerStats};
use coreloop_loop::{Idle, IdleId, Interval, Loop, Refusal, Refused, Time, TimerId, When};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::ops::ControlFlow;
use std::sync::Arc;

/// A worker's state, other than its loop, its service and its connections.
pub(super) struct Core<S: Service> {
    pub(super) index: usize,
    pub(super) crew: Arc<ServerShared<S>>,
    /// By slot. A session is out while one of its callbacks runs.
    pub(super) sessions: Vec<Option<S::Session>>,
    pub(super) conn_timers: ConnTimers,
    pub(super) alarms: Alarms,
    pub(super) outboxes: Outboxes<S>,
    pub(super) panic_reports: Throttle,
    pub(super) promises: Slab<Continuation<S>>,
    pub(super) promise_path: Arc<dyn PromisePath>,
    pub(super) datagrams: Datagrams,
    pub(super) chance: fastrand::Rng,
    pub(super) drain: Drain,
    pub(super) departures: FxHashMap<ConnId, Departure<S>>,
    pub(super) balance: Balance,
    pub(super) vitals: Arc<WorkerStats>,
    /// What `on_panic` stopped the worker with.
    pub(super) failure: Option<Box<dyn std::error::Error + Send + Sync>>,
}

impl<S: Service> Core<S> {
    pub(super) fn new(
        index: usize,
        crew: Arc<ServerShared<S>>,
        udp: Vec<UdpSocket>,
        promise_path: Arc<dyn PromisePath>,
    ) -> Self {
        Self {
            index,
            sessions: Vec::new(),
            conn_timers: ConnTimers::default(),
            alarms: Alarms::default(),
            outboxes: Outboxes::new(index, crew.workers.len()),
            panic_reports: Throttle::new(10),
            promises: Slab::new(),
            promise_path,
            datagrams: Datagrams::new(udp),
            chance: fastrand::Rng::with_seed(crew.world.seed.wrapping_add(index as u64)),
            drain: Drain::new(),
            departures: FxHashMap::default(),
            balance: Balance::default(),
            vitals: crew.metrics.vitals[index].clone(),
            failure: None,
            crew,
        }
    }

    /// Says what the worker is about to do, in case that stalls.
    #[inline(always)]
    pub(super) fn begin(&mut self, activity: Activity, subject: Option<ConnId>) {
        if S::REBALANCE.is_on()
            && let Some(stopwatch) = &mut self.balance.stopwatch
        {
            stopwatch.switch(subject, self.crew.world.clock.now());
        }
        if self.vitals.begin(activity, subject) {
            (self.crew.report)(Report::Active(self.index));
        }
    }
}

/// The worker that a callback runs on: its connections, timers, idle list and mail.
///
/// It cannot leave its thread. Other threads use a [`Handle`].
///
/// ```
/// # use coreloop::{ConnId, Result, Service, Worker};
/// /// Writes to a connection, whichever worker has it.
/// fn notify<S: Service>(worker: &mut Worker<S>, id: ConnId) -> Result {
///     let post = worker.post(id.worker(), move |_, worker| {
///         if let Ok(mut stream) = worker.stream(id) {
///             stream.write("you have mail\n");
///         }
///     });
///     Ok(post.map_err(|refused| refused.why)?)
/// }
/// ```
pub struct Worker<'a, S: Service> {
    pub(super) lp: &'a mut Loop<Host<S>>,
    pub(super) core: &'a mut Core<S>,
    pub(super) table: &'a mut Table,
}

/// # The server
impl<S: Service> Worker<'_, S> {
    /// Which worker this is, from zero.
    pub fn index(&self) -> usize {
        self.core.index
    }

    /// How many workers there are.
    pub fn count(&self) -> usize {
        self.core.crew.workers.len()
    }

    /// The worker that owns `key`. All workers of a process agree on it.
    pub fn shard(&self, key: impl Hash) -> usize {
        match self.count() {
            1 => 0,
            count => BuildHasherDefault::<DefaultHasher>::default().hash_one(key) as usize % count,
        }
    }

    /// The listeners of this name, or an error if the settings have none.
    pub fn listener(&self, name: &str) -> Result<ListenerId> {
        let found = ListenerId::find(&self.core.crew.config.listen, name);
        found.ok_or_else(|| format!("the settings have no [[listen]] with name = {name:?}").into())
    }

    /// A handle through which other threads reach this worker.
    pub fn handle(&self) -> Handle<S> {
        Handle::new(self.lp.handle(), &self.core.crew)
    }

    /// For adding metrics of the service's own.
    pub fn registrar(&self) -> Registrar<'_> {
        Registrar {
            registry: &self.core.crew.metrics,
            worker: self.core.index,
        }
    }

    /// Shuts the whole server down gracefully, as SIGTERM does.
    pub fn shutdown(&self) {
        (self.core.crew.report)(Report::Shutdown);
    }
}

/// # Connections
impl<S: Service> Worker<'_, S> {
    /// One of this worker's connections, to write to or control.
    #[inline]
    pub fn stream(&mut self, id: ConnId) -> Result<Stream<'_>, Missing> {
        Ok(Stream {
            index: self.table.locate(id)?,
            table: self.table,
            now: self.lp.now(),
        })
    }

    /// Runs `f` on one of this worker's connections and its session.
    pub fn with<R>(
        &mut self,
        id: ConnId,
        f: impl FnOnce(&mut Conn<S>, &mut S::Session) -> R,
    ) -> Result<R, Missing> {
        let index = self.table.locate(id)?;
        let absent = if self.table[index].is_served() {
            Missing::Busy
        } else {
            Missing::Gone
        };
        let mut session = self.core.sessions[index].take().ok_or(absent)?;
        let result = self.enter(index, |conn| f(conn, &mut session));
        self.core.sessions[index] = Some(session);
        Ok(result.unwrap_or_else(|panic| panic.resume()))
    }
}

/// # Timers and idle work
impl<S: Service> Worker<'_, S> {
    /// The time at which this turn of the loop began.
    #[inline]
    pub fn now(&self) -> Time {
        self.lp.now()
    }

    /// Runs `f` once, never before `when`. Equal deadlines fire in the order set or reset.
    #[inline]
    pub fn after(
        &mut self,
        when: impl Into<When>,
        f: impl FnOnce(&mut S, &mut Worker<S>) + 'static,
    ) -> TimerId {
        self.lp
            .after(when, |host, lp| _ = host.call(lp, Activity::Timer, f))
    }

    /// Runs `f` repeatedly: forever for a `Duration`, or as an [`Interval`] says.
    /// A panic costs one tick.
    pub fn every(
        &mut self,
        interval: impl Into<Interval>,
        mut f: impl FnMut(&mut S, &mut Worker<S>) + 'static,
    ) -> TimerId {
        self.lp.every(interval, move |host, lp| {
            _ = host.call(lp, Activity::Timer, &mut f)
        })
    }

    /// Moves the next run of one of this worker's timers to `when`. False if it is gone.
    #[inline]
    pub fn reset(&mut self, timer: TimerId, when: impl Into<When>) -> bool {
        self.lp.reset(timer, when)
    }

    /// Cancels one of this worker's timers, even if it is due in this turn. False if it is gone.
    #[inline]
    pub fn cancel(&mut self, timer: TimerId) -> bool {
        self.lp.cancel(timer)
    }

    /// Runs `work` when the worker has nothing else to do, until it breaks or panics, or `how`
    /// ends it.
    pub fn idle(
        &mut self,
        how: Idle,
        mut work: impl FnMut(&mut S, &mut Worker<S>) -> ControlFlow<()> + 'static,
    ) -> IdleId {
        self.lp.idle(how, move |host, lp| {
            host.core.vitals.idle_runs.add(1);
            host.call(lp, Activity::Idle, &mut work)
                .unwrap_or(ControlFlow::Break(()))
        })
    }

    /// Removes an idle entry. False if it is gone.
    pub fn cancel_idle(&mut self, id: IdleId) -> bool {
        self.lp.cancel_idle(id)
    }
}

/// # Other workers
///
/// Posts leave in batches, and arrive in the order in which this worker made them, in a later turn
/// even if it posts to itself. None that is accepted is lost while its target runs, and a shutdown
/// waits for those under way.
///
/// When a worker is 8,192 posts behind, connections whose `on_data` posts to it are paused until
/// it catches up. Other callbacks cannot be paused: at 1,048,576, posts are refused.
///
/// These calls panic if `worker` is not below [`count`](Self::count).
impl<S: Service> Worker<'_, S> {
    /// Sends an event to a worker's [`on_event`](Service::on_event).
    #[inline]
    pub fn send(&mut self, worker: usize, event: S::Event) -> Result<(), Refused<S::Event>> {
        self.core
            .outboxes
            .offer(&self.core.crew, worker, event, Host::deliver_event)
    }

    /// Sends an event to every worker, this one included, or to none.
    pub fn broadcast(&mut self, mut make: impl FnMut() -> S::Event) -> Result<(), Refusal> {
        self.core.outboxes.all_have_room()?;
        (0..self.count())
            .try_for_each(|worker| self.send(worker, make()).map_err(|refused| refused.why))
    }

    /// Runs `f` on a worker.
    #[inline]
    pub fn post<F>(&mut self, worker: usize, f: F) -> Result<(), Refused<F>>
    where
        F: FnOnce(&mut S, &mut Worker<S>) + Send + 'static,
    {
        self.core
            .outboxes
            .offer(&self.core.crew, worker, f, |host, lp, f| {
                _ = host.call(lp, Activity::Post, f)
            })
    }
}

impl<S: Service> fmt::Debug for Worker<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Worker")
            .field("index", &self.index())
            .finish_non_exhaustive()
    }
}
