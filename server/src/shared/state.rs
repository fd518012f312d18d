//! What the dispatcher and all workers of one server share. Each part is safe to use from any of them.

use super::blocking::BlockingPool;
use super::budget::MemoryBudget;
use super::cause::OriginGroup;
use super::environment::Environment;
use super::messages::{Command, Report};
use super::ordered_queues::OrderedQueues;
use super::per_ip::PerIpLimiter;
use super::resources::Resources;
use super::status::ServerStatus;
use crate::conn::{Account, ConnId, ServiceId};
use crate::listen::ConnLimiter;
use crate::sys::Mutex;
use coreloop_config::{Config, Dispatch, Target};
use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

/// The most names that are resolved at once.
const RESOLVERS: usize = 32;

/// Delivers a command to the worker with an index. A worker that has stopped drops it, which
/// happens only when the whole server stops.
pub(crate) type Commander = Arc<dyn Fn(usize, Command) + Send + Sync>;

pub(crate) struct ServerShared {
    /// The settings that the server started with.
    pub(crate) config: Arc<Config>,
    pub(crate) env: Environment,
    pub(crate) status: Arc<ServerStatus>,
    pub(crate) limiter: Arc<ConnLimiter>,
    pub(crate) per_ip: PerIpLimiter,
    pub(crate) budget: MemoryBudget,
    pub(crate) blocking: BlockingPool,
    /// Apart from `blocking`, so that neither slow jobs nor slow names hold the other up.
    pub(crate) resolvers: BlockingPool,
    /// The workers that a shutdown has to wait for before it closes outbound connections.
    pub(crate) serving_workers: AtomicUsize,
    /// The workers that a shutdown has to wait for at all.
    pub(crate) busy_workers: AtomicUsize,
    /// How many sources wait for SIGUSR1. While there is one, that signal doesn't reopen the log.
    pub(crate) usr1_claims: AtomicUsize,
    /// The queues of each service that has forwarded a request.
    forwarding: Mutex<BTreeMap<ServiceId, Arc<dyn Any + Send + Sync>>>,
    commander: Commander,
}

impl ServerShared {
    pub(crate) fn new(status: Arc<ServerStatus>, env: Environment, commander: Commander) -> Self {
        let (config, workers) = (status.config(), status.metrics().workers().len());
        let (dispatcher, acceptors) = (status.clone(), commander.clone());
        let dispatch = config.dispatch;
        let resume_accepting = move || match dispatch {
            Dispatch::Reuseport => {
                (0..workers).for_each(|worker| acceptors(worker, Command::ResumeAccepting));
            }
            _ => dispatcher.report(Report::ResumeAccepting),
        };
        let streams = (config.listen.iter())
            .filter(|listen| !matches!(listen.address.parse(), Ok(Target::Udp(_))));
        let listeners = (config.listen.len(), streams.count());
        Self {
            limiter: Arc::new(ConnLimiter::new(workers, listeners, resume_accepting)),
            per_ip: PerIpLimiter::default(),
            budget: MemoryBudget::new(
                status
                    .metrics()
                    .workers()
                    .iter()
                    .map(|stats| Account::new(stats.charged.clone())),
            ),
            blocking: BlockingPool::new("blocking", config.limits.blocking_threads, env.is_real()),
            resolvers: BlockingPool::new("resolver", RESOLVERS, env.is_real()),
            serving_workers: workers.into(),
            busy_workers: workers.into(),
            usr1_claims: 0.into(),
            forwarding: Mutex::default(),
            config,
            env,
            status,
            commander,
        }
    }

    pub(crate) fn workers(&self) -> usize {
        self.status.metrics().workers().len()
    }

    pub(crate) fn command(&self, worker: usize, command: Command) {
        (self.commander)(worker, command);
    }

    /// The queues for a service's forwarded requests. The first call makes them.
    pub(crate) fn forwarding_queues<T: Send + 'static>(
        &self,
        service: ServiceId,
    ) -> Arc<OrderedQueues<T>> {
        let mut all = self.forwarding.lock();
        let new = || Arc::new(OrderedQueues::<T>::new(self.workers())) as _;
        let queues = all.entry(service).or_insert_with(new).clone();
        queues.downcast().expect("a service keeps its type")
    }

    /// What a worker's connections share for their flow control.
    pub(crate) fn origin_group(&self, worker: usize) -> OriginGroup {
        let commander = self.commander.clone();
        let resume = move |conn: ConnId| commander(conn.worker(), Command::ResumeReading(conn));
        OriginGroup::new(self.budget.account(worker).clone(), resume)
    }

    /// Sets the limits that all workers share. There are none at first.
    pub(crate) fn set_limits(&self, config: &Config, resources: Resources) {
        let own = config.listen.iter().map(|listen| {
            let own = listen.limits.max_connections?;
            Some(own.unwrap_or(resources.connections))
        });
        let max = resources.max_connections(&config.limits);
        self.limiter.set_limits(max, resources.connections, own);
        self.budget.set_max(resources.max_buffered(&config.limits));
        (self.blocking).set_max_threads(config.limits.blocking_threads);
    }
}
