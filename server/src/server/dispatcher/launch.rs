//! Start-up: from settings to bound sockets, and from there to running threads.

use super::{Dispatcher, Process, Reloader, Stage};
use crate::error::{Error, Result};
use crate::listen::{Acceptor, ListenerSet, Placement};
use crate::net::address::Address;
use crate::server::admin::{self, Admin};
use crate::shared::cores::Machine;
use crate::shared::environment::Environment;
use crate::shared::resources::Resources;
use crate::sys::SchedBatchGuard;
use crate::worker::{Handle, Mailboxes, ServerShared, Service, Worker, WorkerBuilder};
use coreloop_config::{Config, Dispatch};
use coreloop_loop::{Loop, Mailbox};
use std::sync::Arc;
use tracing::{info, warn};

/// A server that has its sockets and mailboxes, and no thread yet.
pub(crate) struct Launch<S: Service> {
    pub(crate) bound: ListenerSet,
    pub(crate) reloader: Arc<Reloader<S>>,
    crew: Arc<ServerShared<S>>,
    cores: Vec<Option<usize>>,
    mailboxes: Mailboxes<S>,
    reports: Mailbox<Dispatcher<S>>,
    process: Option<Process>,
}

impl<S: Service> Launch<S> {
    pub(crate) fn prepare(
        config: Config,
        world: Environment,
        mut process: Option<Process>,
    ) -> Result<Self, Error> {
        config
            .warnings()
            .iter()
            .for_each(|warning| warn!("{warning}"));
        let cores = Machine::inspect().plan(config.threads, &config.pin)?;
        let reports = Mailbox::new(1, world.clock.clone())
            .map_err(Error::cannot("create the dispatcher's mailbox"))?;
        let (home, dispatcher) = (reports.handle().unlimited(), reports.handle().unlimited());
        let report = Arc::new(move |report| _ = dispatcher.send(report));
        let (crew, mailboxes) = ServerShared::new(config, cores.len(), world, report)?;
        let config = &crew.config;
        let bound = match crew.world.is_real() {
            true => ListenerSet::open(
                config,
                process
                    .as_mut()
                    .map(Process::take_sockets)
                    .unwrap_or_default(),
            )?,
            false => ListenerSet::default(),
        };

        let resources = Resources::inspect(files_to_come(config, cores.len(), &bound.addresses()));
        crew.set_limits(&config.limits, resources);
        let log = process.as_ref().and_then(|process| process.log.clone());
        let reloader = Arc::new(Reloader::new(&crew, home, resources, log));
        Ok(Self {
            bound,
            reloader,
            crew,
            cores,
            mailboxes,
            reports,
            process,
        })
    }

    pub(crate) fn handles(&self) -> Vec<Handle<S>> {
        self.mailboxes
            .iter()
            .map(|mailbox| Handle::new(mailbox.handle(), &self.crew))
            .collect()
    }

    /// Starts the workers and becomes their dispatcher, until the server has stopped. Calls
    /// `serving` once all of them are ready.
    pub(crate) fn run(
        self,
        make: impl Fn(&mut Worker<S>) -> Result<S> + Send + Sync + 'static,
        serving: impl FnOnce() + Send + 'static,
    ) -> Result<(), Error> {
        let (mut lp, mut dispatcher, recruits) = self.assemble(serving)?;
        dispatcher.watch_signals(&mut lp)?;
        if dispatcher.crew.config.admin.address.is_some() {
            dispatcher.admin = Some(Admin::start(dispatcher.crew.metrics.clone())?);
        }
        let make = Arc::new(make);
        for recruit in recruits {
            let (name, make) = (format!("worker-{}", recruit.index), make.clone());
            dispatcher
                .threads
                .push(Some(recruit.spawn(name, move |worker| make(worker))?));
        }
        // Where it shares a core with a worker, it would otherwise interrupt that for each client.
        // Only now, as threads inherit it.
        dispatcher.courtesy = SchedBatchGuard::begin();
        let ran = lp
            .run(&mut dispatcher)
            .map_err(Error::cannot("wait for events"));
        dispatcher.failure.take().map_or(ran, Err)
    }

    pub(crate) fn assemble(
        self,
        serving: impl FnOnce() + Send + 'static,
    ) -> Result<Parts<S>, Error> {
        let Self {
            bound,
            reloader,
            crew,
            cores,
            mailboxes,
            reports,
            process,
        } = self;
        let lp =
            Loop::with_mailbox(reports).map_err(Error::cannot("create the dispatcher's loop"))?;
        let count = cores.len();
        let recruit = |(index, mailbox)| {
            // Each can send through the first socket of each address until it gets its own.
            let udp = bound.datagrams(0, usize::MAX);
            WorkerBuilder {
                index,
                crew: crew.clone(),
                mailbox,
                udp,
                core: cores[index],
            }
        };
        let recruits = mailboxes.into_iter().enumerate().map(recruit).collect();
        let (addresses, admin) = (bound.addresses(), bound.admin_address());
        let announce = Box::new(move || {
            log_start(&cores, &addresses, admin);
            serving();
        });
        let dispatcher = Dispatcher {
            stage: Stage::Starting {
                missing: count,
                announce,
            },
            timeouts: crew.config.timeouts,
            running: (0..count).collect(),
            threads: Vec::new(),
            acceptor: Acceptor::new(Vec::new(), crew.seats.clone()),
            placement: Placement::new(crew.config.dispatch, count),
            admin: None,
            stalls: Default::default(),
            courtesy: None,
            failure: None,
            bound,
            reloader,
            process,
            crew,
        };
        Ok((lp, dispatcher, recruits))
    }
}

type Parts<S> = (Loop<Dispatcher<S>>, Dispatcher<S>, Vec<WorkerBuilder<S>>);

/// Each loop's epoll and timer, the workers' own sockets, and the admin endpoint's clients.
fn files_to_come(config: &Config, workers: usize, addresses: &[Address]) -> usize {
    let is_multiplied = |address: &&Address| {
        matches!(address, Address::Udp(_)) || config.dispatch == Dispatch::Reuseport
    };
    let admin = config
        .admin
        .address
        .as_ref()
        .map_or(0, |_| 3 + admin::MAX_CONNECTIONS);
    2 * (workers + 1) + (workers - 1) * addresses.iter().filter(is_multiplied).count() + admin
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
