//! The test's view of the server.

use super::backend::Backend;
use super::peer::Peer;
use super::simulation::Simulation;
use super::udp_peer::DatagramPeer;
use crate::conn::{ListenerIndex, ServiceId};
use crate::error::{Error, Result};
use crate::net::listener_id::ListenerId;
use crate::observe::metrics::Snapshot;
use crate::observe::panics;
use crate::server::builder::Server;
use crate::service::{
    Handle, Listeners, Service, ServiceRegistry, Worker, borrow_service, find_service,
};
use crate::shared::messages::Report;
use crate::task::AsyncService;
use crate::worker::thread::MakeService;
use crate::worker::{callback, moving, sources};
use coreloop_config::{Config, Target};
use coreloop_loop::Time;
use std::cell::{Cell, RefCell, RefMut};
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, SystemTime};
use std::{fmt, thread};

/// A drain without a time limit is taken to be endless once it has outlasted this many timers.
const MAX_DEADLINES: u64 = 100_000;

/// A server that runs only inside the test's calls, on a clock that moves only when told to.
///
/// A test server binds nothing and connects to nothing real. `threads = "auto"` gives two workers,
/// blocking jobs run on the test's thread, and the wall clock starts at 2030-01-01 00:00 UTC. There
/// is no TCP keepalive and no admin endpoint. `S` is the service that was passed to
/// [`new`](Self::new).
///
/// A panic in a callback is contained as in a real server. The panic fails the test when the server
/// is dropped, unless [`take_panics`](Self::take_panics) has accounted for it.
///
/// This needs the cargo feature `testing`.
///
/// ```
/// # use doctest::*;
/// let server = TestServer::new("timeouts.idle = '1h'".parse()?, |_| Ok(App::default()))?;
/// let client = server.connect();
/// server.advance(Duration::from_secs(3600));
/// assert_eq!(client.status(), Status::Closed);
/// # Result::<()>::Ok(())
/// ```
pub struct TestServer<S = ()> {
    simulation: Rc<RefCell<Simulation>>,
    seed: Option<u64>,
    panics_taken: Cell<u64>,
    of: PhantomData<fn(&mut S)>,
}

impl TestServer {
    /// A test server with the settings and services of `server`. A `seed` acts as in
    /// [`with_seed`](Self::with_seed). This fails for a server that hosts tokio, whose sockets and clock are real.
    ///
    /// ```
    /// # use doctest::*;
    /// let server = Server::new(Config::default())
    ///     .on("main", |_| Ok(App::default()))
    ///     .service(|_| Ok(Lobby::default()));
    /// let server = TestServer::from_server(server, None)?;
    /// assert!(server.with_service(0, |lobby: &mut Lobby, _| lobby.news.is_empty()));
    /// # Result::<()>::Ok(())
    /// ```
    pub fn from_server(server: Server, seed: Option<u64>) -> Result<Self, Error> {
        let (config, services) = server.into_parts();
        if services.hosts_tokio {
            let why = "tokio's sockets and timers are real; test this server through Server::start";
            return Err(Error::cannot("host tokio in a test server")(
                std::io::Error::other(why),
            ));
        }
        Ok(Self::wrap(
            Simulation::start(config, seed, &services)?,
            seed,
        ))
    }
}

impl<S: Service> TestServer<S> {
    /// A server in which everything happens in order: what a peer sends arrives whole, and is dealt
    /// with before the call returns. `make` is the function that
    /// [`Server::run`](crate::Server::run) takes.
    pub fn new(config: Config, make: impl Fn(&mut Worker<S>) -> Result<S>) -> Result<Self, Error> {
        Self::start(None, config, make)
    }

    /// A server in which `seed` decides what is left to chance: how bytes are split, how much a
    /// socket holds, and in which order bytes arrive and workers run. The test's actions are
    /// interleaved until it next reads a result or connects, and no time passes meanwhile. The same
    /// seed gives the same run, if the service is deterministic itself, and a failed test's output
    /// ends with its seed.
    ///
    /// ```
    /// # use doctest::*;
    /// for seed in 0..20 {
    ///     let server = TestServer::with_seed(seed, Config::default(), |_| Ok(Lobby::default())).unwrap();
    ///     let client = server.connect();
    ///     client.send("a\nb\n");
    ///     assert_eq!(client.read_text(), "guest: a\nguest: b\n");
    /// }
    /// ```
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
        let services = only_service(make);
        Ok(Self::wrap(
            Simulation::start(config, seed, &services)?,
            seed,
        ))
    }

    /// Sends an event to a worker, as a [`Handle`] does.
    pub fn send(&self, worker: usize, event: S::Event) {
        let _ = self.handle::<S>(worker).send(event);
        self.simulation.borrow_mut().settle_unless_seeded();
    }

    /// Runs `f` on a worker, to look at its service or to act for it. Panics if the worker has
    /// ended.
    #[track_caller]
    pub fn with<R>(&self, worker: usize, f: impl FnOnce(&mut S, &mut Worker<S>) -> R) -> R {
        self.with_service(worker, f)
    }
}

impl<S> TestServer<S> {
    fn wrap(simulation: Simulation, seed: Option<u64>) -> Self {
        Self {
            simulation: Rc::new(simulation.into()),
            seed,
            panics_taken: Cell::new(0),
            of: PhantomData,
        }
    }

    /// A client of the first listener, which the server has accepted unless it is at its connection
    /// limit. Each client has an IP address of its own.
    #[track_caller]
    pub fn connect(&self) -> Peer {
        let config = self.simulation.borrow().shared().config.clone();
        self.connect_to(config.listen.first().map_or("", |first| &first.name), None)
    }

    /// A client of the first listener with this name, from this address if you give one. Panics if
    /// there is no such listener.
    #[track_caller]
    pub fn connect_to(&self, listener: &str, from: Option<SocketAddr>) -> Peer {
        let listener = self.listener(listener).first_index() as ListenerIndex;
        let (connection, address) = self.settled().connect(listener, from);
        Peer::new(connection, address, &self.simulation)
    }

    /// Listens at an [`Endpoint`](crate::Endpoint)'s address, until the result is dropped. All
    /// other addresses refuse connections. The server first runs when the test acts on it or reads
    /// a result, so a backend made before that gets the connections that `make` has begun.
    pub fn listen(&self, address: &str) -> Backend<S> {
        Backend::new(&self.simulation, address)
    }

    /// A client of the `udp:` listener with this name. Panics if there is none.
    #[track_caller]
    pub fn udp_client(&self, listener: &str) -> DatagramPeer {
        let config = self.simulation.borrow().shared().config.clone();
        let mut named = config.listen.iter().filter(|one| one.name == listener);
        assert!(
            named.any(|one| matches!(one.address.parse(), Ok(Target::Udp(_)))),
            "the settings have no udp: listener named {listener:?}"
        );
        let address = self.simulation.borrow().network().new_address();
        DatagramPeer::new(&self.simulation, address, Some(self.listener(listener)))
    }

    /// A UDP server at an address that a service [sends to](Worker::connect_udp).
    pub fn udp_backend(&self, address: SocketAddr) -> DatagramPeer {
        DatagramPeer::new(&self.simulation, address, None)
    }

    /// Like [`with`](Self::with), for any service of the server. Panics unless exactly one is a `T`.
    #[track_caller]
    pub fn with_service<T: Service, R>(
        &self,
        worker: usize,
        f: impl FnOnce(&mut T, &mut Worker<T>) -> R,
    ) -> R {
        let service = self.service_id::<T>();
        let mut simulation = self.settled();
        let result = simulation.on_worker(worker, |w| {
            let result = borrow_service(w, service, |service, worker| {
                panics::catch(|| f(service, worker))
            });
            callback::end(w);
            result
        });
        let result = result.and_then(Result::ok).expect("the worker is running");
        let result = result.unwrap_or_else(|panic| panic.resume());
        simulation.settle_unless_seeded();
        result
    }

    /// Lets time pass, on the wall clock too. Each timer fires at its own moment.
    pub fn advance(&self, time: Duration) {
        let mut simulation = self.simulation.borrow_mut();
        let end = simulation.now() + time;
        simulation.run_until(end);
    }

    /// How much time has passed.
    pub fn elapsed(&self) -> Duration {
        self.simulation.borrow().now() - Time::default()
    }

    /// Sets the wall clock, forward or back, as an operator or NTP would. No time passes.
    pub fn set_wall_clock(&self, time: SystemTime) {
        self.settled().set_wall_clock(time);
    }

    /// Runs the services' [sources for a signal](Worker::watch_signal). No real signal is raised.
    pub fn signal(&self, signal: i32) {
        self.settled().on_each_worker(|w| sources::raise(w, signal));
    }

    /// Changes to these settings, as far as a reload can. After an error nothing has changed.
    pub fn reload_with(&self, config: Config) -> Result<(), Error> {
        self.settled().reload(config)
    }

    /// [Upgrades](crate::Upgrade) to a server with these settings and this service, which the test's
    /// calls refer to from then on. After an error the old server serves on. This needs the cargo
    /// feature `upgrade`.
    ///
    /// With a seed, the upgrade meets bytes and posts that are still under way. Time passes only while
    /// the server waits for `timeouts.settle`. To test a change between two releases, pass a service
    /// of another type, and look at it through [`with_service`](Self::with_service). Connections with
    /// TLS are not kept here.
    ///
    /// ```
    /// # use doctest::*;
    /// # struct Lines;
    /// # impl Service for Lines {
    /// #     const UPGRADE: Upgrade<Self> = Upgrade::CONNECTIONS;
    /// #     type Session = ();
    /// #     type Event = ();
    /// #     fn on_open(&mut self, _: &mut Conn<Self>) -> Result { Ok(()) }
    /// #     fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
    /// #         Ok(if input.line(80)? == Some(b"PING") { conn.write("PONG\n") })
    /// #     }
    /// # }
    /// let server = TestServer::new("threads = 2".parse()?, |_| Ok(Lines))?;
    /// let client = server.connect();
    /// client.send("PI");
    /// server.upgrade("threads = 3".parse()?, |_| Ok(Lines))?;
    /// client.send("NG\n");
    /// assert_eq!(client.read_text(), "PONG\n");
    /// # Result::<()>::Ok(())
    /// ```
    #[cfg(feature = "upgrade")]
    pub fn upgrade<T: Service>(
        &self,
        config: Config,
        make: impl Fn(&mut Worker<T>) -> Result<T>,
    ) -> Result<(), Error> {
        super::upgrade::upgrade(
            &mut self.simulation.borrow_mut(),
            config,
            &only_service(make),
        )
    }

    /// Like [`upgrade`](Self::upgrade), to the settings and services of `server`. This needs the cargo
    /// feature `upgrade`.
    #[cfg(feature = "upgrade")]
    pub fn upgrade_to(&self, server: Server) -> Result<(), Error> {
        let (config, services) = server.into_parts();
        super::upgrade::upgrade(&mut self.simulation.borrow_mut(), config, &services)
    }

    /// Moves each connection that [rebalancing](crate::Rebalance) could move to the next worker,
    /// and returns how many those are. Callbacks take no time here, so rebalancing never starts by
    /// itself.
    pub fn rebalance(&self) -> usize {
        let mut moves = 0;
        self.settled().on_each_worker(|w| {
            let to = (w.state.index + 1) % w.state.shared.workers();
            let ids = Vec::from_iter(w.table.iter().map(|conn| conn.id()));
            for id in ids.into_iter().filter(|id| id.worker() != to) {
                moves += usize::from(moving::plan_move(w, id, to));
            }
        });
        moves
    }

    /// The server's metrics, such as why connections have closed.
    pub fn metrics(&self) -> Snapshot {
        self.settled().shared().status.metrics().snapshot()
    }

    /// How many callbacks have panicked since the last call. These panics no longer fail the test.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = serve(|_, _| panic!("a bug in on_data"));
    /// let client = server.connect();
    /// client.send("hello");
    /// assert_ne!(client.status(), Status::Open);
    /// assert_eq!(server.take_panics(), 1);
    /// ```
    pub fn take_panics(&self) -> u64 {
        self.simulation.borrow_mut().settle();
        let panics = self.panics();
        panics - self.panics_taken.replace(panics)
    }

    /// Begins a graceful shutdown, as SIGTERM does.
    pub fn shutdown(&self) {
        let mut simulation = self.settled();
        simulation.shared().status.report(Report::Shutdown);
        simulation.settle_unless_seeded();
    }

    /// Whether the server has stopped.
    pub fn is_stopped(&self) -> bool {
        self.settled().is_stopped()
    }

    /// Shuts down, lets time pass until the server has stopped, and returns what `run` would.
    /// Panics if the server never stops.
    #[track_caller]
    pub fn stop(&self) -> Result<(), Error> {
        self.shutdown();
        let mut simulation = self.settled();
        let (has_limit, mut deadlines) = (
            simulation.shared().status.config().timeouts.drain.is_some(),
            0,
        );
        while !simulation.is_stopped() {
            let next = simulation.next_due();
            deadlines += 1;
            assert!(
                next < Time::NEVER && (has_limit || deadlines < MAX_DEADLINES),
                "the server waits for something that will never happen"
            );
            simulation.run_until(next);
        }
        simulation.take_failure().map_or(Ok(()), Err)
    }

    #[track_caller]
    fn listener(&self, name: &str) -> ListenerId {
        let found = ListenerId::find(&self.simulation.borrow().shared().config.listen, name);
        found.expect("the settings have a listener of this name")
    }

    #[track_caller]
    fn service_id<T: Service>(&self) -> ServiceId {
        let routing = self.simulation.borrow().routing().clone();
        match find_service::<T>(routing.drivers.iter().copied()) {
            Ok(service) => service,
            Err(error) => panic!("{error}"),
        }
    }

    fn handle<T: Service>(&self, worker: usize) -> Handle<T> {
        let simulation = self.simulation.borrow();
        let (mailboxes, status) = (simulation.mailboxes(), &simulation.shared().status);
        Handle::new(mailboxes, status, worker, self.service_id::<T>())
    }

    fn panics(&self) -> u64 {
        self.simulation.borrow().panics()
    }

    fn settled(&self) -> RefMut<'_, Simulation> {
        let mut simulation = self.simulation.borrow_mut();
        simulation.settle();
        simulation
    }
}

fn only_service<'a, S: Service>(
    make: impl Fn(&mut Worker<S>) -> Result<S> + 'a,
) -> ServiceRegistry<dyn MakeService + 'a> {
    let mut services = ServiceRegistry::new();
    services.add_local(Listeners::Others, make);
    services.add_local(Listeners::None, AsyncService::built_in);
    services
}

impl<S> Drop for TestServer<S> {
    fn drop(&mut self) {
        // A `Drop` cannot tell that the test returns `Err`, so this always prints. The test runner
        // hides the output of a test that passes.
        if let Some(seed) = self.seed {
            eprintln!("the test server had seed {seed}");
        }
        assert!(
            thread::panicking() || self.panics() == self.panics_taken.get(),
            "a callback has panicked; if the test means that, call `take_panics`"
        );
    }
}

impl<S> fmt::Debug for TestServer<S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("TestServer")
            .field("seed", &self.seed)
            .finish_non_exhaustive()
    }
}
