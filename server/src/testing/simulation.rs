//! The scheduler that stands in for threads and the kernel.

use super::backlog::Backlog;
use super::memory_socket::{MemoryConnection, Transfer};
use super::network::{Network, lock};
use crate::conn::{ListenerIndex, ServiceId};
use crate::error::Error;
use crate::listen::Accepted;
use crate::net::address::PackedAddress;
use crate::net::endpoint::Endpoint;
use crate::net::listener_id::ListenerId;
use crate::net::udp::UdpPeer;
use crate::observe::log;
use crate::server::dispatcher::Dispatcher;
use crate::server::launch::Launch;
use crate::server::reload::Reloader;
use crate::service::ServiceRegistry;
use crate::shared::environment::Environment;
use crate::shared::messages::Report;
use crate::shared::state::ServerShared;
#[cfg(feature = "upgrade")]
use crate::shared::topics::{Forwarded, Forwarder};
use crate::sys::Mutex;
use crate::worker::state::{WorkerContext, WorkerDriver, WorkerHandle, WorkerLoop};
use crate::worker::thread::{self, MakeService, Routing, WorkerBuilder};
use crate::worker::{tasks, udp, wall_clock};
use coreloop_config::{Config, Pin, Threads};
use coreloop_loop::{Clock, Handler, Loop, Time};
use fastrand::Rng;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, SystemTime};

/// More turns than this without a byte moving or time passing are taken for an endless loop.
const MAX_TURNS: usize = 1_000_000;
/// From the Unix epoch to 2030-01-01 00:00 UTC.
const START_DATE: Duration = Duration::from_secs(1_893_456_000);

/// Something that a thread of the server can do next.
#[derive(Clone, Copy)]
enum Step {
    /// Accepts the first client in this listener's backlog.
    Accept(ListenerIndex),
    Dispatcher,
    Worker(usize),
    Job,
    /// The next step of a server that has been replaced.
    Predecessor(usize),
}

/// What happens next.
enum Choice {
    Transfer(Transfer),
    Step(Step),
}

pub(super) struct Simulation {
    shared: Arc<ServerShared>,
    /// These handles ignore the mailboxes' limit, since no worker runs while the test sends.
    mailboxes: Arc<[WorkerHandle]>,
    routing: Routing,
    reloader: Arc<Reloader>,
    backlog: Backlog,
    dispatcher: (Loop<Dispatcher>, Dispatcher),
    /// A worker that has ended is absent.
    workers: Vec<Option<(WorkerLoop, WorkerDriver)>>,
    job: Option<Box<dyn FnOnce()>>,
    network: Arc<Mutex<Network>>,
    /// Present with a seed.
    rng: Option<Rng>,
    /// The servers that this one has replaced in upgrades, while they drain.
    predecessors: Vec<Self>,
    /// The panics in those that have stopped.
    earlier_panics: u64,
    /// What the servers that have been replaced still publish.
    #[cfg(feature = "upgrade")]
    forwarded: (Forwarder, std::sync::mpsc::Receiver<Option<Forwarded>>),
}

impl Simulation {
    pub(super) fn start<M: MakeService + ?Sized>(
        config: Config,
        seed: Option<u64>,
        services: &ServiceRegistry<M>,
    ) -> Result<Self, Error> {
        log::end_early_log();
        let mut rng = seed.map(Rng::with_seed);
        let network = Arc::new(Mutex::new(Network::new(rng.as_mut().map(Rng::fork))));
        let (outbound, date) = (network.clone(), SystemTime::UNIX_EPOCH + START_DATE);
        let env = Environment {
            clock: Clock::manual(),
            seed: seed.unwrap_or(0),
            owns_signals: true,
            network: Some(Arc::new(move |to: &Endpoint| lock(&outbound).connect(to))),
            virtual_udp: Some(network.clone()),
            virtual_date: Some(Arc::new(Mutex::new((date, Time::default())))),
        };
        let build = |builder: WorkerBuilder| {
            builder.build(&|w: &mut WorkerContext, id| services.make(w, id))
        };
        let this = Self::launch(config, env, network, services, build)?;
        Ok(Self { rng, ..this })
    }

    fn launch<M: MakeService + ?Sized>(
        mut config: Config,
        env: Environment,
        network: Arc<Mutex<Network>>,
        services: &ServiceRegistry<M>,
        build: impl Fn(WorkerBuilder) -> crate::error::Result<(WorkerLoop, WorkerDriver)>,
    ) -> Result<Self, Error> {
        config.validate()?;
        make_portable(&mut config);
        let routing = services.route(&config.listen)?;
        let launch = Launch::prepare(config, env, &routing, None)?;
        let (shared, mailboxes) = (
            launch.workers().shared.clone(),
            launch
                .workers()
                .handles
                .iter()
                .map(WorkerHandle::unlimited)
                .collect(),
        );
        let reloader = launch.reloader();
        let (lp, dispatcher, builders) = launch.assemble(None, || ())?;
        let workers = builders.into_iter().enumerate().map(|(worker, builder)| {
            build(builder)
                .map(Some)
                .map_err(|cause| Error::Worker { worker, cause })
        });
        Ok(Self {
            workers: workers.collect::<Result<_, _>>()?,
            backlog: Backlog::default(),
            dispatcher: (lp, dispatcher),
            job: None,
            shared,
            mailboxes,
            routing,
            reloader,
            network,
            rng: None,
            predecessors: Vec::new(),
            earlier_panics: 0,
            #[cfg(feature = "upgrade")]
            forwarded: std::sync::mpsc::channel(),
        })
    }

    pub(super) fn shared(&self) -> &ServerShared {
        &self.shared
    }

    pub(super) fn mailboxes(&self) -> &Arc<[WorkerHandle]> {
        &self.mailboxes
    }

    pub(super) fn routing(&self) -> &Routing {
        &self.routing
    }

    pub(super) fn network(&self) -> MutexGuard<'_, Network> {
        lock(&self.network)
    }

    pub(super) fn now(&self) -> Time {
        self.shared.env.clock.now()
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.dispatcher.0.is_stopped()
    }

    pub(super) fn take_failure(&mut self) -> Option<Error> {
        self.dispatcher.1.take_failure()
    }

    /// Returns a new client's connection and its address.
    pub(super) fn connect(
        &mut self,
        listener: ListenerIndex,
        from: Option<SocketAddr>,
    ) -> (MemoryConnection, SocketAddr) {
        let (connection, socket, unique) = self.network().new_connection();
        let address = from.unwrap_or(unique);
        self.backlog.push(Accepted {
            socket,
            peer: PackedAddress::new(&address.into()),
            listener,
        });
        self.settle();
        (connection, address)
    }

    /// The worker and the service that get a UDP client's datagrams.
    pub(super) fn udp_reader(
        &self,
        client: SocketAddr,
        listener: ListenerId,
    ) -> (usize, ServiceId) {
        let number = match client.ip() {
            IpAddr::V4(ip) => ip.to_bits() as usize,
            IpAddr::V6(ip) => ip.to_bits() as usize,
        };
        let service = self.routing.by_listener[usize::from(listener.first_index())];
        (number % self.workers.len(), service)
    }

    pub(super) fn deliver_datagram(
        &self,
        worker: usize,
        service: ServiceId,
        from: UdpPeer,
        datagram: Vec<u8>,
    ) {
        let _ = self.mailboxes[worker].post(move |driver, lp| {
            let w = &mut driver.context(lp);
            // A drain stops reading the listeners, but not the outbound sockets.
            if from.listener() == ListenerId::NONE || !w.table.cx().is_draining {
                udp::deliver(w, service, from, &datagram);
            }
        });
    }

    pub(super) fn reload(&mut self, mut config: Config) -> Result<(), Error> {
        make_portable(&mut config);
        self.reloader.clone().replace(config, || self.settle())
    }

    pub(super) fn set_wall_clock(&mut self, time: SystemTime) {
        if let Some(date) = &self.shared.env.virtual_date {
            *date.lock() = (time, self.now());
        }
        self.on_each_worker(|w| wall_clock::update(w, true));
    }

    /// Runs `f` on a worker. `None` if that worker has ended.
    pub(super) fn on_worker<R>(
        &mut self,
        worker: usize,
        f: impl FnOnce(&mut WorkerContext) -> R,
    ) -> Option<R> {
        let (lp, driver) = self.workers[worker].as_mut()?;
        turn(lp, driver); // This brings the worker's time up to date.
        lp.stay_awake();
        Some(f(&mut driver.context(lp)))
    }

    pub(super) fn on_each_worker(&mut self, mut f: impl FnMut(&mut WorkerContext)) {
        for worker in 0..self.workers.len() {
            self.on_worker(worker, &mut f);
        }
        self.settle_unless_seeded();
    }

    /// The next deadline of any loop.
    pub(super) fn next_due(&self) -> Time {
        let workers = self.workers.iter().flatten().map(|(lp, _)| lp.next_due());
        let earlier = self.predecessors.iter().map(Self::next_due);
        workers
            .chain(earlier)
            .fold(self.dispatcher.0.next_due(), Time::min)
    }

    /// How many callbacks have panicked, also in the servers that this one has replaced.
    pub(super) fn panics(&self) -> u64 {
        let own = self
            .shared
            .status
            .metrics()
            .snapshot()
            .sum("coreloop_panics_total", &[]);
        own as u64 + self.earlier_panics + self.predecessors.iter().map(Self::panics).sum::<u64>()
    }

    /// Moves the clock from one deadline to the next.
    pub(super) fn run_until(&mut self, end: Time) {
        self.settle();
        while self.now() < end {
            let before = self.now();
            (self.shared.env.clock).advance(self.next_due().min(end) - before);
            if self.now() == before {
                break; // The clock is at its very end.
            }
            self.settle();
        }
    }

    /// Call this after each action of the test. With a seed nothing runs yet, so that the effects
    /// interleave with those of the test's next actions.
    pub(super) fn settle_unless_seeded(&mut self) {
        if self.rng.is_none() {
            self.settle();
        }
    }

    /// Runs until nothing is left to do at the present time.
    pub(super) fn settle(&mut self) {
        let (mut steps, mut turns) = (Vec::new(), 0);
        loop {
            let choice = self.choose(&mut steps);
            turns = match choice {
                Some(Choice::Transfer(_)) => 0,
                _ => turns + 1,
            };
            assert!(
                turns < MAX_TURNS,
                "the server never comes to rest: has a timer or an idle entry no pause?"
            );
            match choice {
                Some(choice) => self.run(choice),
                None if self.poll_descriptors() => {}
                None => return,
            }
        }
    }

    /// Gives a turn to each worker that watches real descriptors. True if one of those was ready.
    fn poll_descriptors(&mut self) -> bool {
        let mut was_ready = false;
        for (lp, driver) in self.workers.iter_mut().flatten() {
            let state = driver.context(lp).state;
            if state.sources.has_fds() {
                let (stats, runs) = (state.stats.clone(), state.stats.source_runs.get());
                turn(lp, driver);
                was_ready |= stats.source_runs.get() > runs;
            }
        }
        was_ready
    }

    /// Without a seed, all bytes arrive before any thread runs. With one, each candidate among the
    /// transfers and each step is equally likely. `steps` is only a buffer.
    fn choose(&mut self, steps: &mut Vec<Step>) -> Option<Choice> {
        self.list_steps(steps);
        let mut network = lock(&self.network);
        let transfers = network.transfers();
        let count = transfers.candidates();
        let Some(rng) = &mut self.rng else {
            let transfer = transfers.take_first().map(Choice::Transfer);
            return transfer.or(steps.first().copied().map(Choice::Step));
        };
        Some(match rng.choice(0..count + steps.len())? {
            index if index < count => Choice::Transfer(transfers.take(index)),
            index => Choice::Step(steps[index - count]),
        })
    }

    fn run(&mut self, choice: Choice) {
        let piece = |rng: &mut Rng| {
            let most = rng.choice([1, 4, 64, 4096, usize::MAX]).unwrap_or(1);
            rng.usize(1..=most)
        };
        match choice {
            Choice::Transfer(transfer) => transfer.run(self.rng.as_mut().map_or(usize::MAX, piece)),
            Choice::Step(step) => self.take(step),
        }
    }

    fn list_steps(&mut self, steps: &mut Vec<Step>) {
        steps.clear();
        #[cfg(feature = "upgrade")]
        self.publish_forwarded();
        for stopped in self.predecessors.extract_if(.., |old| old.is_stopped()) {
            self.earlier_panics += stopped.panics();
        }
        for (index, old) in self.predecessors.iter_mut().enumerate() {
            steps.extend(old.first_own_step().map(|_| Step::Predecessor(index)));
        }
        self.list_own_steps(steps);
    }

    fn first_own_step(&mut self) -> Option<Step> {
        let mut steps = Vec::new();
        self.list_own_steps(&mut steps);
        steps.first().copied()
    }

    /// The steps of this server's threads.
    fn list_own_steps(&mut self, steps: &mut Vec<Step>) {
        let (now, is_serving) = (self.now(), self.dispatcher.1.is_serving());
        if self.job.is_none() {
            self.job = self
                .shared
                .blocking
                .take_job()
                .map(|job| Box::new(job) as _);
        }
        steps.extend(self.job.as_ref().map(|_| Step::Job));
        steps.extend((self.dispatcher.0.next_due() <= now).then_some(Step::Dispatcher));
        let may_accept = |listener| !is_serving || self.shared.limiter.has_room(listener);
        steps.extend(self.backlog.next(may_accept).map(Step::Accept));
        for (index, worker) in self.workers.iter_mut().enumerate() {
            // The test itself may have woken a task, as by sending into a channel.
            let has_work = worker.as_mut().is_some_and(|(lp, driver)| {
                lp.next_due() <= now
                    || lp.is_stopped()
                    || tasks::are_ready(driver.context(lp).state)
            });
            steps.extend(has_work.then_some(Step::Worker(index)));
        }
    }

    fn take(&mut self, step: Step) {
        let (lp, dispatcher) = &mut self.dispatcher;
        match step {
            Step::Dispatcher => turn(lp, dispatcher),
            Step::Worker(index) => self.turn_worker(index),
            Step::Predecessor(index) => {
                let old = &mut self.predecessors[index];
                old.first_own_step()
                    .into_iter()
                    .for_each(|step| old.take(step));
            }
            Step::Job => self.job.take().into_iter().for_each(|job| job()),
            Step::Accept(listener) => match self.backlog.pop(listener) {
                Some(client)
                    if dispatcher.is_serving() && self.shared.limiter.admit(client.listener) =>
                {
                    dispatcher.dispatch(client)
                }
                refused => refused
                    .iter()
                    .for_each(|client| client.socket.reset_on_close()),
            },
        }
    }

    fn turn_worker(&mut self, worker: usize) {
        if let Some((mut lp, mut driver)) = self.workers[worker].take_if(|(lp, _)| lp.is_stopped())
        {
            let result = thread::finish(&mut driver.context(&mut lp));
            let result = result.map_err(|cause| Error::Worker { worker, cause });
            self.shared.status.report(Report::Exited(worker, result));
        } else if let Some((lp, driver)) = &mut self.workers[worker] {
            turn(lp, driver);
        }
    }
}

/// # Upgrades
#[cfg(feature = "upgrade")]
impl Simulation {
    /// A server on the same network and clock, whose workers have no services yet.
    pub(super) fn successor<M: MakeService + ?Sized>(
        &self,
        config: Config,
        services: &ServiceRegistry<M>,
    ) -> Result<Self, Error> {
        let (env, network) = (self.shared.env.clone(), self.network.clone());
        Self::launch(
            config,
            env,
            network,
            services,
            WorkerBuilder::build_without_services,
        )
    }

    pub(super) fn share(&self) -> Arc<ServerShared> {
        self.shared.clone()
    }

    pub(super) fn forwarder(&self) -> Forwarder {
        self.forwarded.0.clone()
    }

    /// The workers that have not ended.
    pub(super) fn workers(&mut self) -> impl Iterator<Item = &mut (WorkerLoop, WorkerDriver)> {
        self.workers.iter_mut().flatten()
    }

    /// With a seed, this takes some of the steps that are due, so that an upgrade finds work under
    /// way. False if the server is not serving.
    pub(super) fn run_partly(&mut self) -> bool {
        let (mut steps, most) = (
            Vec::new(),
            self.rng
                .as_mut()
                .and_then(|rng| rng.choice([0, 4, 32, 256])),
        );
        match most.filter(|_| self.dispatcher.1.is_serving()) {
            None => self.settle(),
            Some(most) => (0..most).for_each(|_| {
                if let Some(choice) = self.choose(&mut steps) {
                    self.run(choice);
                }
            }),
        }
        self.dispatcher.1.is_serving()
    }

    /// Becomes the `new` server, whose workers have started, and lets the old one drain.
    pub(super) fn replace_by(&mut self, mut new: Self) {
        turn(&mut new.dispatcher.0, &mut new.dispatcher.1);
        self.network().deal_out_udp_sockets(new.workers.len());
        let (lp, dispatcher) = &mut self.dispatcher;
        dispatcher.drain(lp, crate::shared::messages::DrainReason::Upgrade);
        let listen = &new.shared.config.listen;
        while let Some(mut client) =
            (self.backlog.next(|_| true)).and_then(|next| self.backlog.pop(next))
        {
            let name = &self.shared.config.listen[usize::from(client.listener)].name;
            if let Some(listener) = ListenerId::find(listen, name) {
                client.listener = listener.first_index();
                new.backlog.push(client);
            }
        }
        (new.rng, new.predecessors) = (self.rng.take(), std::mem::take(&mut self.predecessors));
        new.earlier_panics = std::mem::take(&mut self.earlier_panics);
        std::mem::swap(&mut new.forwarded, &mut self.forwarded);
        let old = std::mem::replace(self, new);
        self.predecessors.push(old);
    }

    fn publish_forwarded(&self) {
        for (topic, message) in self.forwarded.1.try_iter().flatten() {
            // A new publisher never has to wait, which would stop the test's only thread.
            let publisher = crate::service::Publisher::new(&self.mailboxes, &self.shared.status);
            publisher.publish(&topic, message.bytes.clone());
        }
    }
}

/// Makes settings independent of the machine.
fn make_portable(config: &mut Config) {
    config.pin = Pin::Off;
    if config.threads == Threads::Auto {
        config.threads = Threads::Count(2);
    }
}

fn turn<H: Handler>(lp: &mut Loop<H>, handler: &mut H) {
    lp.turn(handler, Duration::ZERO)
        .expect("a turn that doesn't wait cannot fail");
}
