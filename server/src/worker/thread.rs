//! The life of a worker: building its services, running its loop, and ending.

use super::services::Services;
use super::state::{Driver, WorkerContext, WorkerDriver, WorkerHandle, WorkerLoop, WorkerState};
#[cfg(feature = "upgrade")]
use super::upgrade::parking::{self, Order};
use super::{callback, fan_out, moving, review, tasks};
use crate::conn::{CloseReason, ConnContext, ListenerConfig, MemoryUse, ServiceId, Table};
use crate::error::{Error, Result};
use crate::net::udp::UdpSocket;
use crate::observe::metrics::{Registry, WorkerStats};
use crate::observe::{log, panics};
#[cfg(feature = "upgrade")]
use crate::saved::records;
use crate::shared::cores;
use crate::shared::environment::Environment;
use crate::shared::messages::Report;
use crate::shared::state::ServerShared;
use crate::shared::status::ServerStatus;
use crate::sys::AnyBox;
use coreloop_config::Config;
use coreloop_loop::{Loop, Mailbox};
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::{io, mem};
use tracing::warn;

/// The most posts from other threads that wait for one worker.
pub(crate) const MAILBOX: usize = 65_536;
/// As much as a main thread gets. Only what is used takes memory.
pub(crate) const STACK: usize = 8 << 20;

/// Builds the service with an id, on the worker's own thread.
pub(crate) trait MakeService: Fn(&mut WorkerContext, ServiceId) -> Result<AnyBox> {}

impl<F: Fn(&mut WorkerContext, ServiceId) -> Result<AnyBox>> MakeService for F {}

/// A server's services, and the one for each listener.
#[derive(Clone)]
pub(crate) struct Routing {
    pub(crate) drivers: Arc<[&'static dyn Driver]>,
    pub(crate) by_listener: Arc<[ServiceId]>,
    /// Each worker runs inside a runtime of tokio.
    pub(crate) hosts_tokio: bool,
    /// By service, the name under which the next process of an upgrade knows it.
    #[cfg(feature = "upgrade")]
    pub(crate) names: Arc<[String]>,
}

#[cfg(feature = "upgrade")]
impl Routing {
    /// The services that have opted in to upgrades.
    pub(crate) fn upgradable(&self) -> impl Iterator<Item = (ServiceId, records::Service)> {
        let all = self
            .drivers
            .iter()
            .zip(self.names.iter())
            .zip(0..=ServiceId::MAX);
        all.filter(|((driver, _), _)| driver.upgrade().are_any())
            .map(|((driver, name), id)| {
                let service = records::Service {
                    name: name.clone(),
                    connections: driver.upgrade().sessions.is_some(),
                    state: driver.upgrade().state.is_some(),
                };
                (id, service)
            })
    }
}

/// The services that take over from those of the old process.
#[cfg(feature = "upgrade")]
#[derive(Clone, Default)]
pub(crate) struct Takeover {
    pub(crate) services: Vec<ServiceId>,
    /// The services from this one on are built only when the old process has let go of its files.
    pub(crate) first_late: Option<ServiceId>,
}

#[cfg(feature = "upgrade")]
impl Takeover {
    pub(crate) fn is_late(&self, service: ServiceId) -> bool {
        self.first_late.is_some_and(|first| service >= first)
    }
}

/// A worker that has a mailbox, and no thread yet.
pub(crate) struct WorkerBuilder {
    index: usize,
    shared: Arc<ServerShared>,
    mailbox: Mailbox<WorkerDriver>,
    workers: Arc<[WorkerHandle]>,
    listeners: Arc<[ListenerConfig]>,
    routing: Routing,
    udp: Vec<UdpSocket>,
    core: Option<usize>,
    #[cfg(feature = "upgrade")]
    takeover: Option<(Takeover, std::sync::mpsc::Receiver<Order>)>,
}

/// A server's workers before they start.
pub(crate) struct PreparedWorkers {
    pub(crate) shared: Arc<ServerShared>,
    pub(crate) handles: Arc<[WorkerHandle]>,
    pub(crate) builders: Vec<WorkerBuilder>,
}

/// Prepares one worker for each of `cores`, and what they share.
pub(crate) fn prepare(
    config: Config,
    env: Environment,
    routing: &Routing,
    cores: &[Option<usize>],
    to_dispatcher: impl Fn(Report) + Send + Sync + 'static,
) -> Result<PreparedWorkers, Error> {
    let listeners = ListenerConfig::all(&config)?;
    let mailboxes = (cores
        .iter()
        .map(|_| Mailbox::new(MAILBOX, env.clock.clone())))
    .collect::<io::Result<Vec<_>>>()
    .map_err(Error::cannot("create the workers' mailboxes"))?;
    let handles: Arc<[WorkerHandle]> = mailboxes.iter().map(Mailbox::handle).collect();
    let stats = (handles.iter().cloned())
        .map(|handle| WorkerStats::new(&CloseReason::LABELS, move || handle.queued()).into());
    let status = ServerStatus::new(config.into(), Registry::new(stats.collect()), to_dispatcher);
    // The number of commands is bounded otherwise, so they ignore the mailboxes' limit.
    let unlimited: Vec<_> = handles.iter().map(WorkerHandle::unlimited).collect();
    let commander = Arc::new(move |worker: usize, command| _ = unlimited[worker].send(command));
    let shared = Arc::new(ServerShared::new(status.into(), env, commander));
    #[cfg(feature = "upgrade")]
    if routing.upgradable().next().is_some() {
        shared.status.upgrade().set_in_use();
    }
    let builder = |(index, mailbox)| WorkerBuilder {
        index,
        shared: shared.clone(),
        mailbox,
        workers: handles.clone(),
        listeners: listeners.clone(),
        routing: routing.clone(),
        udp: Vec::new(),
        core: cores[index],
        #[cfg(feature = "upgrade")]
        takeover: None,
    };
    Ok(PreparedWorkers {
        builders: mailboxes.into_iter().enumerate().map(builder).collect(),
        shared,
        handles,
    })
}

impl WorkerBuilder {
    /// Gives the worker sockets to send through, until it is told to serve with its own.
    pub(crate) fn set_udp(&mut self, udp: Vec<UdpSocket>) {
        self.udp = udp;
    }

    pub(crate) fn spawn(
        self,
        name: String,
        make: impl MakeService + Send + 'static,
    ) -> Result<JoinHandle<()>, Error> {
        let (worker, status) = (self.index, self.shared.status.clone());
        let run = move || {
            panics::mark_worker();
            log::mark_loop_thread();
            let result = panics::catch(|| self.run(&make));
            let result = result.unwrap_or_else(|panic| Err(panic.into_error()));
            let result = result.map_err(|cause| Error::Worker { worker, cause });
            status.report(Report::Exited(worker, result));
        };
        let thread = Builder::new().name(name.clone()).stack_size(STACK);
        (thread.spawn(run)).map_err(Error::cannot(format_args!("start {name}")))
    }

    fn run(self, make: &dyn MakeService) -> Result {
        #[cfg(feature = "tokio")]
        if self.routing.hosts_tokio {
            use super::tokio_host;
            let max_threads = self.shared.config.limits.blocking_threads;
            return tokio_host::with_runtime(max_threads, || self.run_with(make, tokio_host::run));
        }
        self.run_with(make, Loop::run)
    }

    fn run_with(
        self,
        make: &dyn MakeService,
        run_loop: fn(&mut WorkerLoop, &mut WorkerDriver) -> io::Result<()>,
    ) -> Result {
        let (mut lp, mut driver) = self.build(make)?;
        let ran = run_loop(&mut lp, &mut driver).map_err(Error::cannot("wait for events"));
        let finished = finish(&mut driver.context(&mut lp));
        ran.map_err(Into::into).and(finished)
    }

    /// Builds the worker's loop and its services, on the calling thread.
    pub(crate) fn build(self, make: &dyn MakeService) -> Result<(WorkerLoop, WorkerDriver)> {
        #[cfg(feature = "upgrade")]
        if self.takeover.is_some() {
            return self.build_in_upgrade(make);
        }
        let core = self.core;
        let (mut lp, mut driver) = self.build_without_services()?;
        let w = &mut driver.context(&mut lp);
        build_services(w, make, |_| true)?;
        // Pinning comes last, so that threads which a factory has started keep all cores.
        core.map(cores::pin).transpose()?;
        w.state.shared.status.report(Report::Started);
        Ok((lp, driver))
    }

    /// Has the worker take `orders` once it has built its first services, and again after the others.
    #[cfg(feature = "upgrade")]
    pub(crate) fn park_for(
        &mut self,
        takeover: Takeover,
        orders: std::sync::mpsc::Receiver<Order>,
    ) {
        self.takeover = Some((takeover, orders));
    }

    /// After an error the worker is dropped as it is, so that no connection is ended.
    #[cfg(feature = "upgrade")]
    fn build_in_upgrade(mut self, make: &dyn MakeService) -> Result<(WorkerLoop, WorkerDriver)> {
        let ((takeover, orders), core) = (
            self.takeover.take().expect("the caller has checked"),
            self.core,
        );
        let (mut lp, mut driver) = self.build_without_services()?;
        driver.state.upgrade.taking_over = takeover.services.clone();
        for is_late in [false, true] {
            let w = &mut driver.context(&mut lp);
            let built = panics::catch(|| {
                build_services(w, make, |id| takeover.is_late(id) == is_late)?;
                Ok(core.filter(|_| is_late).map(cores::pin).transpose()?)
            });
            w.state.upgrade.failure = built.unwrap_or_else(|panic| Err(panic.into_error())).err();
            if !parking::park(&mut driver, &mut lp, &orders) {
                return Err("the upgrade was called off, so this new process ends".into());
            }
        }
        Ok((lp, driver))
    }

    pub(crate) fn build_without_services(self) -> Result<(WorkerLoop, WorkerDriver)> {
        let mut lp = Loop::with_mailbox(self.mailbox).map_err(Error::cannot("create its loop"))?;
        lp.set_spin(self.shared.config.spin.unwrap_or_default());
        let drivers = (self.routing.drivers.iter()).map(|&driver| (driver, driver.new_sessions()));
        let services = Services::new(drivers, self.routing.by_listener);
        let state = WorkerState::new(self.index, self.shared, self.workers, services, self.udp);
        let (shared, account) = (&state.shared, state.shared.budget.account(self.index));
        let memory = MemoryUse::new(
            account.clone(),
            shared.limiter.files().clone(),
            shared.status.topics().registry.clone(),
        );
        let cx = ConnContext::new(
            self.listeners,
            (self.routing.drivers.iter().map(|driver| driver.alpn())).collect(),
            shared.env.network.clone(),
            memory,
            state.home.clone(),
        );
        let table = Table::new(self.index, cx);
        Ok((lp, WorkerDriver { state, table }))
    }
}

/// Builds the services that are `due`, in their order.
pub(crate) fn build_services(
    w: &mut WorkerContext,
    make: &dyn MakeService,
    due: impl Fn(ServiceId) -> bool,
) -> Result {
    for id in w.state.services.ids().filter(|&id| due(id)) {
        let service = make(w, id)?;
        w.state.services.put(id, service);
        callback::end(w);
    }
    w.lp.stay_awake(); // A factory may have posted or logged.
    Ok(())
}

/// After the loop has stopped: ends the tasks, promises and connections that are left, and then the services.
pub(crate) fn finish(w: &mut WorkerContext) -> Result {
    w.state.outboxes.close();
    w.state.outboxes.flush(true);
    w.table.cx_mut().is_draining = true;
    moving::take_returned(w);
    tasks::drop_all(w);
    for (_, then) in mem::take(&mut w.state.continuations) {
        then(w, None);
        callback::end(w);
    }
    fan_out::deliver(w);
    abandon_connections(w);
    fan_out::deliver(w); // No subscriber is left, so this only frees the messages.

    let failure = w.state.failure.take();
    let mut result = Ok(());
    // In reverse, since a service may need those that were added before it.
    for id in w.state.services.ids().rev().filter(|_| failure.is_none()) {
        if let Some(service) = w.state.services.remove(id) {
            result = result.and(w.driver(id).on_stop(w, id, service));
        }
    }
    w.state.datagrams.flush(w.lp);
    failure.map_or(result, Err)
}

fn abandon_connections(w: &mut WorkerContext) {
    let mut cut_off = 0;
    // An `on_close` may connect again. Those connections get a second pass, but no endless series.
    for _ in 0..2 {
        for index in 0..w.table.slots() {
            if w.table.get(index).is_some() {
                cut_off += usize::from(review::abandon(w, index));
            }
        }
    }
    if cut_off > 0 {
        warn!(
            connections = cut_off,
            "stopped before all connections were done"
        );
    }
}
