//! Start-up: from settings to bound sockets, and from there to running threads.

use super::{Dispatcher, Stage};
use crate::accept::{Acceptor, Entrance, Listeners, Placement};
use crate::address::Address;
use crate::cores::{self, Machine};
use crate::error::{Error, Result};
use crate::signals::Signals;
use crate::udp::UdpSocket;
use crate::worker::{Crew, Handle, Host, Report, Service, Worker};
use crate::{log, panics, resources, sys};
use coreloop_config::{Config, Dispatch};
use coreloop_loop::{Clock, Loop, Mailbox};
use std::sync::Arc;
use std::{io, thread};
use tracing::{info, warn};

const MAILBOX: usize = 65_536;
/// As much as a main thread gets. Only what is used takes memory.
const STACK: usize = 8 << 20;

/// A server that has its sockets and mailboxes, and no thread yet.
pub(crate) struct Launch<S: Service> {
    crew: Arc<Crew<S>>,
    cores: Vec<Option<usize>>,
    listeners: Listeners,
    mailboxes: Vec<Mailbox<Host<S>>>,
    reports: Mailbox<Dispatcher<S>>,
}

impl<S: Service> Launch<S> {
    pub(crate) fn prepare(config: Config) -> Result<Self, Error> {
        config
            .warnings()
            .iter()
            .for_each(|warning| warn!("{warning}"));
        let cores = Machine::inspect().plan(config.threads, &config.pin)?;
        let acceptors = if config.dispatch == Dispatch::Reuseport {
            cores.len()
        } else {
            1
        };
        let entrances = Entrance::all(&config.listen)?;
        let listeners = Listeners::bind(&config.listen, acceptors, cores.len())?;

        let mailboxes = cores
            .iter()
            .map(|_| Mailbox::new(MAILBOX, Clock::system()))
            .collect::<io::Result<Vec<_>>>();
        let mailboxes = mailboxes.map_err(Error::cannot("create the workers' mailboxes"))?;
        let reports = Mailbox::new(MAILBOX, Clock::system())
            .map_err(Error::cannot("create the dispatcher's mailbox"))?;
        let dispatcher = reports.handle().unlimited();
        let report = Arc::new(move |report| _ = dispatcher.send(report));

        // Each loop has yet to open its epoll and its timer.
        let limits = resources::resolve(&config.limits, 2 * (cores.len() + 1))
            .map_err(Error::cannot("read the process's limits"))?;
        let workers = mailboxes
            .iter()
            .map(|mailbox| mailbox.handle().unlimited())
            .collect();
        Ok(Self {
            crew: Arc::new(Crew::new(config, entrances, limits, workers, report)),
            cores,
            listeners,
            mailboxes,
            reports,
        })
    }

    pub(crate) fn addresses(&self) -> Vec<Address> {
        self.listeners.addresses.clone()
    }

    pub(crate) fn handles(&self) -> Vec<Handle<S>> {
        self.mailboxes
            .iter()
            .map(|mailbox| Handle::new(mailbox.handle(), self.crew.report.clone()))
            .collect()
    }

    /// Starts the workers and becomes their dispatcher. Calls `serving` once all of them are ready.
    pub(crate) fn run(
        self,
        make: impl Fn(&mut Worker<S>) -> Result<S> + Send + Sync + 'static,
        signals: Option<Signals>,
        serving: impl FnOnce() + Send + 'static,
    ) -> Result<(), Error> {
        let Self {
            crew,
            cores,
            listeners:
                Listeners {
                    addresses,
                    streams: mut listeners,
                    datagrams,
                    files,
                },
            mailboxes,
            reports,
        } = self;
        let lp =
            Loop::with_mailbox(reports).map_err(Error::cannot("create the dispatcher's loop"))?;
        let own = if crew.config.dispatch == Dispatch::Reuseport {
            Vec::new()
        } else {
            listeners.remove(0)
        };
        let plan = cores.clone();
        let announce = Box::new(move || {
            log_start(&plan, &addresses);
            serving();
        });
        let mut dispatcher = Dispatcher {
            stage: Stage::Starting {
                missing: cores.len(),
                listeners,
                announce,
            },
            threads: Vec::new(),
            acceptor: Acceptor::new(own, crew.seats.clone()),
            placement: Placement::new(crew.config.dispatch, cores.len()),
            files,
            signals,
            signalled: false,
            failure: None,
            crew: crew.clone(),
        };

        let make = Arc::new(make);
        for (index, ((mailbox, core), udp)) in
            mailboxes.into_iter().zip(cores).zip(datagrams).enumerate()
        {
            let (crew, make) = (crew.clone(), make.clone());
            let thread = thread::Builder::new()
                .name(format!("worker-{index}"))
                .stack_size(STACK)
                .spawn(move || {
                    panics::mark_worker();
                    log::mark_loop_thread();
                    let result = panics::catch(|| work(index, core, mailbox, udp, &crew, &*make));
                    let result = result.unwrap_or_else(|panic| Err(panic.into_error()));
                    (crew.report)(Report::Exited(
                        index,
                        result.map_err(|cause| Error::Worker {
                            worker: index,
                            cause,
                        }),
                    ));
                });
            dispatcher.threads.push(Some(
                thread.map_err(Error::cannot(format_args!("start worker-{index}")))?,
            ));
        }
        // Where it shares a core with a worker, it would otherwise interrupt that for each client.
        // Only now, as threads inherit it.
        let _courtesy = sys::Courtesy::begin();
        dispatcher.run(lp)
    }
}

/// The life of a worker's thread.
fn work<S: Service>(
    index: usize,
    core: Option<usize>,
    mailbox: Mailbox<Host<S>>,
    udp: Vec<UdpSocket>,
    crew: &Arc<Crew<S>>,
    make: impl FnOnce(&mut Worker<S>) -> Result<S>,
) -> Result {
    let mut lp = Loop::with_mailbox(mailbox).map_err(Error::cannot("create its loop"))?;
    let mut host = Host::new(&mut lp, index, crew.clone(), udp, make)?;
    // Only now, so that threads which the factory started keep the whole mask.
    core.map(cores::pin).transpose()?;
    (crew.report)(Report::Started);
    lp.run(&mut host)
        .map_err(Error::cannot("wait for events"))?;
    host.finish(&mut lp)
}

fn log_start(plan: &[Option<usize>], addresses: &[Address]) {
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
    info!(workers = plan.len(), %cores, %listen, "serving");
}
