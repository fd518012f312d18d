use super::peer::{Peer, Stepper};
use super::simulation::Simulation;
use crate::error::{Error, Result};
use crate::listen::Accepted;
use crate::net::address::PackedAddress;
use crate::observe::metrics::Snapshot;
use crate::worker::{Host, Report, Service, Worker};
use coreloop_config::Config;
use coreloop_loop::Time;
use std::cell::{Cell, RefCell, RefMut};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;
use std::{fmt, thread};

/// A drain without a time limit is taken to be endless once it has outlasted this many timers.
const MOST_DEADLINES: u64 = 100_000;

/// A server that runs only inside the test's calls, on a clock that moves only when told to.
///
/// It binds nothing and connects to nothing real. `threads = "auto"` gives two workers, and
/// blocking jobs run on the test's thread. It has no UDP, keepalive, admin endpoint or reload, and as
/// its callbacks take no time, it never rebalances by itself.
///
/// A panic in a callback is contained as in a real server. It fails the test when the server is
/// dropped, unless [`take_panics`](Self::take_panics) has accounted for it.
pub struct TestServer<S: Service> {
    simulation: Rc<RefCell<Simulation<S>>>,
    seed: Option<u64>,
    panics_taken: Cell<u64>,
}

impl<S: Service> TestServer<S> {
    /// A server in which all happens in order: what a peer sends arrives whole, and is dealt with
    /// before the call returns. `make` is the function that [`Server::run`](crate::Server::run) takes.
    pub fn new(config: Config, make: impl Fn(&mut Worker<S>) -> Result<S>) -> Result<Self, Error> {
        Self::start(None, config, make)
    }

    /// A server in which `seed` decides what is left to chance: how bytes are split, how much a
    /// socket holds, and in which order bytes arrive and workers run. What the test does between two
    /// looks or two connects mingles, but no time passes. The same seed gives the same run, if the
    /// service is deterministic itself, and a failed test's output ends with its seed.
    pub fn with_seed(
        seed: u64,
        config: Config,
        make: impl Fn(&mut Worker<S>) -> Result<S>,
    ) -> Result<Self, Error> {
        Self::start(Some(seed), config, make)
    }

    fn start(
        seed: Option<u64>,
        config: Config,
        make: impl Fn(&mut Worker<S>) -> Result<S>,
    ) -> Result<Self, Error> {
        Ok(Self {
            simulation: Rc::new(Simulation::start(config, seed, make)?.into()),
            seed,
            panics_taken: Cell::new(0),
        })
    }

    /// A client of the first listener, which the server has taken in unless it is full. Each has an
    /// IP address of its own.
    #[track_caller]
    pub fn connect(&self) -> Peer {
        let first = self
            .simulation
            .borrow()
            .crew
            .config
            .listen
            .first()
            .map(|first| first.name.clone());
        self.connect_to(&first.unwrap_or_default(), None)
    }

    /// A client of the first listener with this name, from this address if you give one. Panics if
    /// there is no such listener.
    #[track_caller]
    pub fn connect_to(&self, listener: &str, from: Option<SocketAddr>) -> Peer {
        let mut simulation = self.settled();
        let entrance = simulation
            .crew
            .config
            .listen
            .iter()
            .position(|entry| entry.name == listener);
        let entrance = entrance.expect("the settings have a listener of this name") as u8;
        let (cable, channel, unique) = simulation.network().lay_cable();
        let address = from.unwrap_or(unique);
        simulation.backlog.push_back(Accepted {
            channel,
            peer: PackedAddress::new(&address.into()),
            entrance,
        });
        simulation.settle();
        Peer {
            cable,
            address,
            stepper: self.simulation.clone(),
        }
    }

    /// Stands for the server at an [`Endpoint`](crate::Endpoint)'s address, until it is dropped.
    /// All other addresses refuse. Nothing has run before the first call that looks, so this is in
    /// time for what `make` connects to.
    pub fn listen(&self, address: &str) -> Backend<S> {
        self.simulation
            .borrow()
            .network()
            .backends
            .entry(address.into())
            .or_default();
        Backend {
            simulation: self.simulation.clone(),
            address: address.into(),
        }
    }

    /// Sends an event to a worker, as a [`Handle`](crate::Handle) does.
    pub fn send(&self, worker: usize, event: S::Event) {
        let _ = self.simulation.borrow().crew.workers[worker].post_with(event, Host::deliver_event);
        self.simulation.nudge();
    }

    /// Runs `f` on a worker, to look at its service or to act for it. Panics if that has ended.
    #[track_caller]
    pub fn with<R>(&self, worker: usize, f: impl FnOnce(&mut S, &mut Worker<S>) -> R) -> R {
        let result = self
            .settled()
            .with(worker, f)
            .expect("the worker is running");
        self.simulation.nudge();
        result
    }

    /// Lets time pass. Each timer fires at its own moment.
    pub fn advance(&self, time: Duration) {
        let mut simulation = self.simulation.borrow_mut();
        let end = simulation.now() + time;
        simulation.run_until(end);
    }

    /// How much time has passed.
    pub fn elapsed(&self) -> Duration {
        self.simulation.borrow().now() - Time::default()
    }

    /// The server's figures, such as why connections have closed.
    pub fn metrics(&self) -> Snapshot {
        self.settled().crew.metrics.snapshot()
    }

    /// How many callbacks have panicked since the last call. Those no longer fail the test.
    pub fn take_panics(&self) -> u64 {
        self.simulation.settle();
        let panics = self.panics();
        panics - self.panics_taken.replace(panics)
    }

    /// Begins a graceful shutdown, as SIGTERM does.
    pub fn shutdown(&self) {
        (self.settled().crew.report)(Report::Shutdown);
        self.simulation.nudge();
    }

    /// Whether the server has stopped.
    pub fn is_stopped(&self) -> bool {
        self.settled().is_stopped()
    }

    /// Shuts down, lets time pass until the server has stopped, and returns what `run` would.
    /// Panics if it never does.
    #[track_caller]
    pub fn stop(&self) -> Result<(), Error> {
        self.shutdown();
        let mut simulation = self.settled();
        let (has_limit, mut deadlines) = (simulation.crew.config.timeouts.drain.is_some(), 0);
        while !simulation.is_stopped() {
            let next = simulation.next_due();
            deadlines += 1;
            assert!(
                next < Time::NEVER && (has_limit || deadlines < MOST_DEADLINES),
                "the server waits for something that will never happen"
            );
            simulation.run_until(next);
        }
        simulation.take_failure().map_or(Ok(()), Err)
    }

    fn panics(&self) -> u64 {
        let figures = self.simulation.borrow().crew.metrics.snapshot();
        figures.sum("coreloop_panics_total", &[]) as u64
    }

    fn settled(&self) -> RefMut<'_, Simulation<S>> {
        self.simulation.settle();
        self.simulation.borrow_mut()
    }
}

impl<S: Service> Drop for TestServer<S> {
    fn drop(&mut self) {
        // Nothing tells a `Drop` that the test returns `Err`. A test that passes shows no output.
        if let Some(seed) = self.seed {
            eprintln!("the test server had seed {seed}");
        }
        assert!(
            thread::panicking() || self.panics() == self.panics_taken.get(),
            "a callback has panicked; if the test means that, call `take_panics`"
        );
    }
}

impl<S: Service> fmt::Debug for TestServer<S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("TestServer")
            .field("seed", &self.seed)
            .finish_non_exhaustive()
    }
}

impl<S: Service> Stepper for RefCell<Simulation<S>> {
    fn settle(&self) {
        self.borrow_mut().settle();
    }

    fn nudge(&self) {
        if !self.borrow().has_seed() {
            self.settle();
        }
    }
}

/// A server that the service can connect to, from [`TestServer::listen`].
pub struct Backend<S: Service> {
    simulation: Rc<RefCell<Simulation<S>>>,
    address: String,
}

impl<S: Service> Backend<S> {
    /// The next connection that the service has made to it.
    pub fn accept(&self) -> Option<Peer> {
        self.simulation.settle();
        let (cable, address) = self
            .simulation
            .borrow()
            .network()
            .backends
            .get_mut(&self.address)?
            .pop_front()?;
        Some(Peer {
            cable,
            address,
            stepper: self.simulation.clone(),
        })
    }
}

impl<S: Service> Drop for Backend<S> {
    fn drop(&mut self) {
        let waiting = self
            .simulation
            .borrow()
            .network()
            .backends
            .remove(&self.address);
        waiting
            .into_iter()
            .flatten()
            .for_each(|(cable, _)| cable.lock().reset());
    }
}

impl<S: Service> fmt::Debug for Backend<S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Backend").field(&self.address).finish()
    }
}
