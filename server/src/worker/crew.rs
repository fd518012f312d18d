//! What all threads of one server share.

use super::shedding::MemoryBudget;
use super::{Host, Mail, Service};
use crate::error::Error;
use crate::listen::{ConnLimiter, ListenerConfig, PerIpLimiter};
use crate::observe::metrics::{Registry, WorkerStats};
use crate::shared::blocking::Pool;
use crate::shared::environment::Environment;
use crate::shared::resources::Resources;
use coreloop_config::{Config, Dispatch, Limits};
use coreloop_loop::Mailbox;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

const MAILBOX: usize = 65_536;
/// Most names that are resolved at once.
const RESOLVERS: usize = 32;

/// What the dispatcher is told.
pub(crate) enum Report {
    /// A worker has built its service.
    Started,
    /// This worker, which was not being watched, has begun a callback.
    Active(usize),
    /// Somebody asks for a reload.
    Reload,
    /// A seat is free again.
    Room,
    /// Somebody asks for a graceful shutdown.
    Shutdown,
    /// No worker has a connection or an undelivered post left.
    Drained,
    /// This worker has sent its last post to the others.
    Hushed(usize),
    /// This worker's thread is ending.
    Exited(usize, Result<(), Error>),
}

pub(crate) type Mailboxes<S> = Vec<Mailbox<Host<S>>>;
pub(crate) type Reporter = Arc<dyn Fn(Report) + Send + Sync>;

pub(crate) struct ServerShared<S: Service> {
    /// As they were at the start.
    pub(crate) config: Config,
    pub(crate) metrics: Arc<Registry>,
    pub(crate) seats: Arc<ConnLimiter>,
    pub(crate) report: Reporter,
    /// Without a limit: the seats and the outboxes bound what is sent through these.
    pub(crate) workers: Vec<coreloop_loop::Handle<Host<S>>>,
    pub(super) ledger: MemoryBudget,
    pub(super) entrances: Arc<[ListenerConfig]>,
    pub(super) census: PerIpLimiter,
    pub(crate) world: Environment,
    pub(crate) blocking: Pool,
    /// Apart from `blocking`, so that neither slow jobs nor slow names hold the other up.
    pub(super) resolvers: Pool,
    /// Workers that a shutdown still has to wait for: because of clients, and at all.
    pub(super) busy: [AtomicUsize; 2],
}

impl<S: Service> ServerShared<S> {
    /// Also makes the mailboxes of `count` workers.
    pub(crate) fn new(
        config: Config,
        count: usize,
        world: Environment,
        report: Reporter,
    ) -> Result<(Arc<Self>, Mailboxes<S>), Error> {
        let entrances = ListenerConfig::all(&config.listen)?;
        let mailboxes = (0..count).map(|_| Mailbox::new(MAILBOX, world.clock.clone()));
        let mailboxes: Mailboxes<S> = mailboxes
            .collect::<io::Result<_>>()
            .map_err(Error::cannot("create the workers' mailboxes"))?;
        let workers: Vec<_> = mailboxes
            .iter()
            .map(|mailbox| mailbox.handle().unlimited())
            .collect();
        let (acceptors, dispatcher, dispatch) = (workers.clone(), report.clone(), config.dispatch);
        let announce = move || match dispatch {
            Dispatch::Reuseport => acceptors
                .iter()
                .for_each(|worker| _ = worker.send(Mail::Room)),
            _ => dispatcher(Report::Room),
        };
        let vitals = workers
            .iter()
            .cloned()
            .map(|worker| WorkerStats::new(move || worker.queued()).into());
        let crew = Self {
            entrances,
            seats: Arc::new(ConnLimiter::new(count, announce)),
            metrics: Arc::new(Registry::new(vitals.collect())),
            census: PerIpLimiter::default(),
            ledger: MemoryBudget::new(count),
            blocking: Pool::new("blocking", config.limits.blocking_threads, world.is_real()),
            resolvers: Pool::new("resolver", RESOLVERS, world.is_real()),
            busy: [count.into(), count.into()],
            world,
            config,
            report,
            workers,
        };
        Ok((Arc::new(crew), mailboxes))
    }

    /// Sets the limits that all workers share. There are none at first.
    pub(crate) fn set_limits(&self, limits: &Limits, resources: Resources) {
        self.seats
            .set_max(resources.max_connections(limits), resources.connections);
        self.ledger.set_max(resources.max_buffered(limits));
        self.blocking.set_max_threads(limits.blocking_threads);
    }

    /// A worker that has stopped drops it, which happens only when the whole server stops.
    pub(crate) fn mail(&self, worker: usize, mail: Mail) {
        let _ = self.workers[worker].send(mail);
    }
}
