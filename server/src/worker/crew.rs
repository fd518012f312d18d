//! What all threads of one server share.

use super::shedding::Ledger;
use super::{Host, Mail, Service};
use crate::accept::{Census, Entrance, Seats};
use crate::blocking::Pool;
use crate::error::Error;
use coreloop_config::{Config, Dispatch};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

/// Most names that are resolved at once.
const RESOLVERS: usize = 32;

/// What the dispatcher is told.
pub(crate) enum Report {
    /// A worker has built its service.
    Started,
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

pub(crate) type Reporter = Arc<dyn Fn(Report) + Send + Sync>;

pub(crate) struct Crew<S: Service> {
    pub(crate) config: Config,
    pub(crate) seats: Arc<Seats>,
    pub(crate) report: Reporter,
    /// Without a limit: the seats and the outboxes bound what is sent through these.
    pub(crate) workers: Vec<coreloop_loop::Handle<Host<S>>>,
    pub(super) ledger: Ledger,
    pub(super) entrances: Arc<[Entrance]>,
    pub(super) census: Census,
    pub(super) blocking: Pool,
    /// Apart from `blocking`, so that neither slow jobs nor slow names hold the other up.
    pub(super) resolvers: Pool,
    /// Workers that a shutdown still has to wait for: because of clients, and at all.
    pub(super) busy: [AtomicUsize; 2],
}

impl<S: Service> Crew<S> {
    pub(crate) fn new(
        config: Config,
        entrances: Arc<[Entrance]>,
        (max_connections, max_buffered): (usize, usize),
        workers: Vec<coreloop_loop::Handle<Host<S>>>,
        report: Reporter,
    ) -> Self {
        let (count, dispatch) = (workers.len(), config.dispatch);
        let (acceptors, dispatcher) = (workers.clone(), report.clone());
        let announce = move || match dispatch {
            Dispatch::Reuseport => acceptors
                .iter()
                .for_each(|worker| _ = worker.send(Mail::Room)),
            _ => dispatcher(Report::Room),
        };
        let seats = Arc::new(Seats::new(max_connections, count, announce));
        Self {
            entrances,
            census: Census::default(),
            blocking: Pool::new("blocking", config.limits.blocking_threads),
            resolvers: Pool::new("resolver", RESOLVERS),
            config,
            seats,
            report,
            workers,
            ledger: Ledger::new(max_buffered, count),
            busy: [count.into(), count.into()],
        }
    }

    /// A worker that has stopped drops it, which happens only when the whole server stops.
    pub(crate) fn mail(&self, worker: usize, mail: Mail) {
        let _ = self.workers[worker].send(mail);
    }
}
