//! Start-up: from settings to bound sockets, and from there to running threads.

use super::admin::{self, Admin};
use super::dispatcher::Dispatcher;
use super::reload::Reloader;
use super::worker_set::WorkerSet;
use crate::error::Error;
use crate::listen::ListenerSet;
use crate::net::address::Address;
use crate::process::control::Process;
use crate::service::ServiceRegistry;
use crate::shared::cores::Machine;
use crate::shared::environment::Environment;
use crate::shared::resources::Resources;
use crate::worker::thread::{self, PreparedWorkers, Routing, WorkerBuilder};
use coreloop_config::{Config, Dispatch};
use coreloop_loop::{Loop, Mailbox};
use std::sync::Arc;
use tracing::{info, warn};

/// The descriptors that one runtime of tokio opens, if all its features are on.
const FILES_OF_TOKIO: usize = 5;

/// A server that has its sockets and mailboxes, and no thread yet.
pub(crate) struct Launch {
    listeners: ListenerSet,
    reloader: Arc<Reloader>,
    workers: PreparedWorkers,
    cores: Vec<Option<usize>>,
    reports: Mailbox<Dispatcher>,
    process: Option<Process>,
    routing: Routing,
}

impl Launch {
    pub(crate) fn prepare(
        config: Config,
        env: Environment,
        routing: &Routing,
        mut process: Option<Process>,
    ) -> Result<Self, Error> {
        for warning in config.warnings() {
            warn!("{warning}");
        }
        let cores = Machine::inspect().plan(config.threads, &config.pin)?;
        let reports = Mailbox::new(1, env.clock.clone())
            .map_err(Error::cannot("create the dispatcher's mailbox"))?;
        let dispatcher = reports.handle().unlimited();
        let report = move |report| _ = dispatcher.send(report);
        let mut workers = thread::prepare(config, env, routing, &cores, report)?;

        let shared = &workers.shared;
        let inherited = process.as_mut().map(Process::take_sockets);
        let listeners = match shared.env.is_real() {
            true => ListenerSet::open(&shared.config, inherited.unwrap_or_default())?,
            false => ListenerSet::default(),
        };
        for builder in &mut workers.builders {
            builder.set_udp(listeners.datagrams(0, usize::MAX)); // The first socket of each address.
        }

        let more_files = files_to_come(&shared.config, cores.len(), &listeners.addresses());
        let more_files =
            more_files + usize::from(routing.hosts_tokio) * FILES_OF_TOKIO * cores.len();
        let mut resources = Resources::inspect(more_files, cores.len(), thread::STACK);
        if !shared.env.is_real() {
            resources = resources.without_file_limit();
        }
        shared.set_limits(&shared.config, resources);
        #[cfg(feature = "upgrade")]
        if let Some(process) = &mut process {
            process.take_over_connections(routing, &mut workers)?;
        }
        let log = process.as_ref().and_then(Process::log);
        Ok(Self {
            reloader: Arc::new(Reloader::new(&workers.shared, resources, log)),
            listeners,
            workers,
            cores,
            reports,
            process,
            routing: routing.clone(),
        })
    }

    pub(super) fn listeners(&self) -> &ListenerSet {
        &self.listeners
    }

    pub(crate) fn reloader(&self) -> Arc<Reloader> {
        self.reloader.clone()
    }

    pub(crate) fn workers(&self) -> &PreparedWorkers {
        &self.workers
    }

    /// Starts the workers and becomes their dispatcher, until the server has stopped. Calls
    /// `serving` once all of them are ready.
    pub(super) fn run(
        self,
        services: ServiceRegistry,
        serving: impl FnOnce() + Send + 'static,
    ) -> Result<(), Error> {
        let shared = &self.workers.shared;
        let has_admin = shared.config.admin.address.is_some();
        let admin = has_admin.then(|| Admin::start(shared.status.clone()));
        let (mut lp, mut dispatcher, builders) = self.assemble(admin.transpose()?, serving)?;
        let services = Arc::new(services);
        let spawn = |(index, builder): (usize, WorkerBuilder)| {
            let services = services.clone();
            builder.spawn(format!("worker-{index}"), move |w, id| services.make(w, id))
        };
        let result = dispatcher.run(&mut lp, builders.into_iter().enumerate().map(spawn));
        #[cfg(feature = "upgrade")]
        for channel in dispatcher.shared().status.upgrade().channels() {
            channel.await_output();
        }
        let process = dispatcher.into_process();
        drop((lp, services));
        process.into_iter().for_each(Process::linger);
        result
    }

    /// Builds the dispatcher. The workers are left to the caller.
    pub(crate) fn assemble(
        self,
        admin: Option<Admin>,
        serving: impl FnOnce() + Send + 'static,
    ) -> Result<(Loop<Dispatcher>, Dispatcher, Vec<WorkerBuilder>), Error> {
        let lp = Loop::with_mailbox(self.reports)
            .map_err(Error::cannot("create the dispatcher's loop"))?;
        let addresses = (self.listeners.addresses(), self.listeners.admin_address());
        let announce = Box::new(move || {
            log_start(&self.cores, &addresses.0, addresses.1);
            serving();
        });
        let workers = WorkerSet::new(self.workers.shared, self.workers.handles, self.routing);
        let dispatcher = Dispatcher::new(
            workers,
            self.listeners,
            self.reloader,
            admin,
            self.process,
            announce,
        );
        Ok((lp, dispatcher, self.workers.builders))
    }
}

/// The descriptors that the server has yet to open: each loop's epoll and timer, the workers' own
/// sockets, and the admin endpoint's.
fn files_to_come(config: &Config, workers: usize, addresses: &[Address]) -> usize {
    let is_multiplied = |address: &&Address| {
        matches!(address, Address::Udp(_)) || config.dispatch == Dispatch::Reuseport
    };
    let admin = config.admin.address.as_ref().map_or(0, |_| admin::MAX_FDS);
    let (loops, relay_pipes) = (2 * (workers + 1), 2 * workers);
    loops + relay_pipes + (workers - 1) * addresses.iter().filter(is_multiplied).count() + admin
}

fn log_start(plan: &[Option<usize>], addresses: &[Address], admin: Option<Address>) {
    let cores: Vec<_> = plan.iter().flatten().map(usize::to_string).collect();
    let cores = if cores.is_empty() {
        "unpinned".into()
    } else {
        cores.join(",")
    };
    let listen = addresses
        .iter()
        .map(Address::to_string)
        .collect::<Vec<_>>()
        .join(",");
    let admin = admin.map(tracing::field::display);
    info!(pid = std::process::id(), workers = plan.len(), %cores, admin, %listen, "serving");
}
