//! The parts of a worker, and the traits through which it calls code that has a service's type.

use super::balancer::Balancer;
use super::causes::Causes;
use super::conn_timers::ConnTimers;
use super::datagrams::Datagrams;
use super::deadlines::DeadlineTimers;
use super::forward_budget::ForwardBudget;
use super::frames::FrameLoop;
use super::outbox::Outboxes;
use super::paced::Paced;
use super::pressure::{BudgetView, Samples, Slowed, Surplus};
use super::services::Services;
use super::source_table::SourceTable;
use super::subscriptions::Subscriptions;
use crate::conn::{CloseReason, ConnId, Input, ServiceId, Table};
use crate::error::Result;
use crate::executor::Executor;
use crate::listen::Acceptor;
use crate::net::udp::{UdpPeer, UdpSocket};
use crate::observe::log::Throttle;
use crate::observe::metrics::WorkerStats;
use crate::observe::panics::Panic;
use crate::shared::messages::DrainReason;
use crate::shared::state::ServerShared;
use crate::shared::topics::Delivery;
use crate::sys::AnyBox;
use coreloop_config::{Config, Topics};
use coreloop_loop::{Handle, Loop, Ready, TimerId};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::any::{Any, TypeId};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

pub(crate) type WorkerLoop = Loop<WorkerDriver>;
pub(crate) type WorkerHandle = Handle<WorkerDriver>;

/// The handler of a worker's loop. The connections are apart from the rest, so that a `Stream` can
/// borrow them alone.
pub(crate) struct WorkerDriver {
    pub(super) state: WorkerState,
    pub(super) table: Table,
}

/// All of a worker, as a callback borrows it.
pub(crate) struct WorkerContext<'a> {
    pub(crate) lp: &'a mut WorkerLoop,
    pub(crate) state: &'a mut WorkerState,
    pub(crate) table: &'a mut Table,
}

impl WorkerDriver {
    #[inline(always)]
    pub(crate) fn context<'a>(&'a mut self, lp: &'a mut WorkerLoop) -> WorkerContext<'a> {
        WorkerContext {
            lp,
            state: &mut self.state,
            table: &mut self.table,
        }
    }
}

impl WorkerContext<'_> {
    #[inline(always)]
    pub(crate) fn reborrow(&mut self) -> WorkerContext<'_> {
        WorkerContext {
            lp: self.lp,
            state: self.state,
            table: self.table,
        }
    }

    #[inline(always)]
    pub(crate) fn driver(&self, service: ServiceId) -> &'static dyn Driver {
        self.state.services.driver(service)
    }

    /// The driver of the connection in a slot.
    #[inline(always)]
    pub(super) fn driver_of(&self, index: usize) -> &'static dyn Driver {
        self.driver(self.table[index].service())
    }

    /// Brings the worker's counts of connections up to date, for other threads.
    pub(super) fn publish_connections(&self) {
        self.state.stats.inbound.set(self.table.inbound() as u64);
        self.state.stats.outbound.set(self.table.outbound() as u64);
    }
}

/// A worker's parts, other than its loop and its connections.
pub(crate) struct WorkerState {
    pub(crate) index: usize,
    pub(crate) shared: Arc<ServerShared>,
    pub(crate) stats: Arc<WorkerStats>,
    /// The mailboxes of all workers. These handles keep to the mailboxes' limit.
    pub(crate) workers: Arc<[WorkerHandle]>,
    /// This worker's own mailbox, for replies and promises, whose number is bounded elsewhere.
    pub(crate) home: Arc<WorkerHandle>,
    pub(crate) services: Services<&'static dyn Driver>,
    pub(crate) outboxes: Outboxes<WorkerDriver>,
    pub(crate) forward_budget: ForwardBudget,
    /// The services that have forwarded requests in this turn, each with the function that sends those.
    pub(crate) open_rounds: Vec<(ServiceId, SendRound)>,
    pub(crate) conn_timers: ConnTimers,
    pub(crate) continuations: Slab<Continuation>,
    /// Each task that has a continuation holds a clone.
    #[cfg(feature = "upgrade")]
    pub(crate) continued_tasks: std::rc::Rc<()>,
    /// Absent until the first task.
    pub(crate) executor: Option<Box<Executor>>,
    pub(crate) datagrams: Datagrams,
    pub(crate) sources: SourceTable<Box<dyn Source>>,
    pub(crate) subscriptions: Subscriptions,
    #[cfg(feature = "upgrade")]
    pub(crate) upgrade: UpgradeState,
    pub(super) topic_settings: Topics,
    pub(super) pacing: Paced,
    pub(super) budget: BudgetView,
    pub(super) slowed: Slowed,
    pub(super) samples: Samples,
    pub(super) surplus: Surplus,
    pub(super) wall_timer: Option<WallTimer>,
    pub(super) acceptor: Acceptor,
    pub(super) deadlines: DeadlineTimers,
    pub(super) balancer: Balancer,
    pub(super) transfers: FxHashMap<ConnId, Transfer>,
    /// Connections that were sent to a worker which had stopped.
    pub(super) returned: (mpsc::Sender<Work>, mpsc::Receiver<Work>),
    /// Panics that have been caught, and are handled when the outermost callback has returned.
    pub(super) panics: Vec<CaughtPanic>,
    /// The error with which `on_panic` has stopped the worker.
    pub(super) failure: Option<Box<dyn std::error::Error + Send + Sync>>,
    pub(super) drain: DrainState,
    pub(super) turn: TurnState,
    pub(super) panic_reports: Throttle,
    pub(super) close_warnings: Throttle,
    pub(super) rng: fastrand::Rng,
}

impl WorkerState {
    /// How many tasks the worker has.
    #[inline]
    pub(super) fn tasks(&self) -> usize {
        self.executor.as_ref().map_or(0, |executor| executor.len())
    }

    pub(super) fn new(
        index: usize,
        shared: Arc<ServerShared>,
        workers: Arc<[WorkerHandle]>,
        services: Services<&'static dyn Driver>,
        udp: Vec<UdpSocket>,
    ) -> Self {
        Self {
            index,
            stats: shared.status.metrics().workers()[index].clone(),
            home: Arc::new(workers[index].unlimited()),
            outboxes: Outboxes::new(
                index,
                workers.iter().map(Handle::unlimited).collect(),
                Causes::new(shared.origin_group(index)),
            ),
            forward_budget: ForwardBudget::default(),
            open_rounds: Vec::new(),
            conn_timers: ConnTimers::default(),
            continuations: Slab::new(),
            #[cfg(feature = "upgrade")]
            continued_tasks: Default::default(),
            executor: None,
            datagrams: Datagrams::new(udp),
            sources: SourceTable::new(),
            subscriptions: Subscriptions::default(),
            #[cfg(feature = "upgrade")]
            upgrade: UpgradeState::default(),
            topic_settings: shared.config.topics,
            pacing: Paced::default(),
            budget: BudgetView::default(),
            slowed: Slowed::default(),
            samples: Samples::default(),
            surplus: Surplus::default(),
            wall_timer: None,
            acceptor: Acceptor::new(shared.limiter.clone()),
            deadlines: DeadlineTimers::default(),
            balancer: Balancer::new(index),
            transfers: FxHashMap::default(),
            returned: mpsc::channel(),
            panics: Vec::new(),
            failure: None,
            drain: DrainState::default(),
            turn: TurnState {
                read_buffer: Some(Box::new(ReadBuffer([0; 64 << 10]))),
                rebalances: (services.ids()).any(|id| services.driver(id).rebalancing().is_some()),
                ..TurnState::default()
            },
            panic_reports: Throttle::new(10),
            close_warnings: Throttle::new(10),
            rng: fastrand::Rng::with_seed(shared.env.seed.wrapping_add(index as u64)),
            services,
            workers,
            shared,
        }
    }
}

/// What one turn leaves for the next.
#[derive(Default)]
pub(super) struct TurnState {
    /// All connections read into this. It is absent while one of them does.
    pub(super) read_buffer: Option<Box<ReadBuffer>>,
    /// Empty between turns, and kept for its capacity.
    pub(super) dirty: Vec<usize>,
    /// The same, for those that a worker with priorities selects for this turn.
    pub(super) selected: Vec<usize>,
    /// How many of the table's dirty slots such a worker has left for the next turn.
    pub(super) postponed: usize,
    /// Like `dirty`, for published messages.
    pub(super) deliveries: Vec<Delivery>,
    pub(super) last_length: Duration,
    /// Some connection has needed more than a flush.
    pub(super) has_reviewed: bool,
    /// The memory that the worker used when it last looked at that.
    pub(super) used: usize,
    /// The tasks that it had then.
    pub(super) tasks: usize,
    /// Some service has turned rebalancing on.
    pub(super) rebalances: bool,
    /// A timer is set that frees what a burst of tasks has left.
    pub(super) will_shrink_tasks: bool,
}

/// Aligned to a page, as the kernel copies faster into that.
#[repr(align(4096))]
pub(super) struct ReadBuffer(pub(super) [u8; 64 << 10]);

/// A panic that has yet to be logged and passed to its service.
pub(super) struct CaughtPanic {
    pub(super) service: ServiceId,
    pub(super) conn: Option<ConnId>,
    /// The name of the task that has panicked, unless it was a callback.
    pub(super) task: Option<&'static str>,
    pub(super) panic: Panic,
}

/// One worker's progress in a shutdown.
#[derive(Default)]
pub(super) struct DrainState {
    /// The worker is not counted in `ServerShared::serving_workers`.
    pub(super) is_done_serving: bool,
    /// The worker is not counted in `ServerShared::busy_workers`.
    pub(super) is_done: bool,
    pub(super) includes_outbound: bool,
}

/// One worker's progress in an upgrade that keeps connections.
#[cfg(feature = "upgrade")]
#[derive(Default)]
pub(crate) struct UpgradeState {
    /// In the old process, the services that are being saved or have been handed over.
    pub(crate) handed_over: Vec<ServiceId>,
    /// Those whose `save` has been called.
    pub(super) must_resume: Vec<ServiceId>,
    /// The slots of the connections that have been sent.
    pub(super) kept: Vec<usize>,
    /// The keys of the UDP sockets that the saved data mentions.
    pub(super) udp_sockets: rustc_hash::FxHashSet<u32>,
    /// This end of the channel for the worker's TLS connections, and the number of the other.
    pub(super) relay: Option<(OwnedFd, u32)>,
    /// In the new process, the services that take over from the old one.
    pub(crate) taking_over: Vec<ServiceId>,
    /// The error of a factory.
    pub(super) failure: Option<Box<dyn std::error::Error + Send + Sync>>,
    /// The slot of each connection that has been restored, and how far it is toward its end.
    pub(super) arrivals: Vec<(usize, Option<crate::saved::records::Ending>)>,
    pub(super) left_behind: Vec<LeftBehind>,
}

/// Runs `on_close` for a session whose connection has stayed in the old process.
#[cfg(feature = "upgrade")]
pub(crate) type LeftBehind = Box<dyn FnOnce(&mut WorkerContext)>;

#[cfg(feature = "upgrade")]
#[derive(Clone, Copy)]
pub(crate) struct UpgradeHooks {
    pub(crate) sessions: Option<&'static SessionHooks>,
    pub(crate) state: Option<&'static StateHooks>,
}

#[cfg(feature = "upgrade")]
impl UpgradeHooks {
    pub(crate) const fn are_any(self) -> bool {
        self.sessions.is_some() || self.state.is_some()
    }
}

#[cfg(feature = "upgrade")]
type EncodedSession = Vec<u8>;
#[cfg(feature = "upgrade")]
type RestoreItem = fn(&mut WorkerContext, ServiceId, &[u8], bool) -> Result<Option<usize>>;

/// Each `usize` is a connection's slot.
#[cfg(feature = "upgrade")]
pub(crate) struct SessionHooks {
    /// `None` if the connection has no session yet.
    pub(crate) save: fn(&mut WorkerContext, ServiceId, usize) -> Result<Option<EncodedSession>>,
    pub(crate) restore: fn(&mut WorkerContext, ServiceId, usize, &[u8]) -> Result,
    pub(crate) arrive: fn(&mut WorkerContext, usize),
    pub(crate) left_behind: fn(ServiceId, ConnId, &[u8]) -> Result<LeftBehind>,
}

#[cfg(feature = "upgrade")]
pub(crate) struct StateHooks {
    pub(crate) save:
        fn(&mut WorkerContext, ServiceId, &mut super::upgrade::outlet::ItemWriter) -> Result,
    /// With the flag set, an item of another worker is not restored, and that worker is returned.
    pub(crate) restore: RestoreItem,
    pub(crate) resume: fn(&mut WorkerContext, ServiceId) -> Result,
}

/// What wakes the worker at a time on the wall clock.
pub(super) enum WallTimer {
    Kernel(OwnedFd),
    /// In a test server, an ordinary timer.
    Virtual(TimerId),
}

/// What is to become of a connection at the end of the turn.
pub(super) enum Transfer {
    Move {
        to: usize,
        carrier: Carrier,
    },
    Handover {
        to: ServiceId,
        put_session: PutSession,
    },
}

/// Takes the session of a connection that has left its slot, and runs `on_leave`. What it returns
/// gives the session to the connection's new slot. Only a service with `Send` sessions has one.
pub(crate) type Carrier = fn(&mut WorkerContext, ServiceId, ConnId) -> Arrival;
pub(crate) type Arrival = Box<dyn FnOnce(&mut WorkerContext, usize) + Send>;
pub(crate) type PutSession = Box<dyn FnOnce(&mut WorkerContext, usize)>;
pub(crate) type SendRound = fn(&mut WorkerContext, ServiceId);
pub(super) type Work = Box<dyn FnOnce(&mut WorkerContext) + Send>;

/// What waits for a promise. It gets `None` if the worker stops first.
pub(crate) type Continuation = Box<dyn FnOnce(&mut WorkerContext, Option<Box<dyn Any + Send>>)>;

/// The callbacks that take nothing but the connection.
#[derive(Clone, Copy)]
pub(crate) enum ConnEvent {
    /// `on_open`, or `on_ready` if the connection has a session already.
    Established,
    Writable,
    Drain,
}

/// Calls one type of service. A panic in a callback is caught, and added to `WorkerState::panics`,
/// so each call must be followed by [`callback::end`](super::callback::end).
pub(crate) trait Driver: Sync {
    /// The service's type, and its name.
    fn service_type(&self) -> (TypeId, &'static str);
    /// An empty [`Sessions`](super::services::Sessions) for the service.
    fn new_sessions(&self) -> AnyBox;
    /// Present if the service has turned rebalancing on.
    fn rebalancing(&self) -> Option<Carrier>;
    /// What the service has opted in for.
    #[cfg(feature = "upgrade")]
    fn upgrade(&self) -> UpgradeHooks;
    fn alpn(&self) -> &'static [&'static str];

    fn on_conn_event(&self, w: &mut WorkerContext, index: usize, event: ConnEvent);
    /// Calls `on_data` for one frame after another, at the cost of this one dynamic call. True if it
    /// has stopped before the last frame.
    fn on_data(&self, w: &mut WorkerContext, index: usize, frames: &mut FrameLoop) -> bool;
    fn on_eof(&self, w: &mut WorkerContext, index: usize, rest: &mut Input);
    fn on_close(&self, w: &mut WorkerContext, service: ServiceId, id: ConnId, why: CloseReason);
    fn on_datagram(
        &self,
        w: &mut WorkerContext,
        service: ServiceId,
        from: UdpPeer,
        datagram: &[u8],
    ) -> Result;
    fn on_reload(&self, w: &mut WorkerContext, service: ServiceId, config: &Config) -> Result;
    fn on_drain_start(&self, w: &mut WorkerContext, service: ServiceId, why: DrainReason);
    fn on_panic(&self, w: &mut WorkerContext, service: ServiceId, message: &str) -> Result;
    fn on_stop(&self, w: &mut WorkerContext, service: ServiceId, value: AnyBox) -> Result;
}

/// What runs when a descriptor is ready, a signal has come or a date is reached.
pub(crate) trait Source {
    /// The descriptor that is watched for it.
    fn fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// False if the source is over. Only a descriptor has `ready`.
    fn run(&mut self, w: &mut WorkerContext, ready: Option<Ready>) -> bool;

    /// Whether the source's descriptor has no more input, and can only be written to.
    fn has_input_ended(&self) -> bool {
        false
    }

    /// For a source that repeats, its next date. The wall clock may have been set since it last ran.
    fn next_date(&self, _now: SystemTime) -> Option<SystemTime> {
        None
    }

    /// Takes the place of a source that is cancelled, if something remains to be done.
    fn successor(self: Box<Self>) -> Option<Box<dyn Source>> {
        None
    }
}
