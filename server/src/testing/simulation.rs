//! The scheduler that stands in for threads, the kernel and the network.

use super::memory_socket::{Direction, Shared};
use crate::error::{Error, Result};
use crate::listen::{Accepted, Accepts};
use crate::net::address::PackedAddress;
use crate::net::endpoint::Endpoint;
use crate::net::socket::Channel;
use crate::server::dispatcher::{Dispatcher, Launch};
use crate::shared::environment::Environment;
use crate::worker::{Host, Report, ServerShared, Service, Worker};
use coreloop_config::{Config, Pin, Threads};
use coreloop_loop::{Clock, Handler, Loop, Time};
use fastrand::Rng;
use std::collections::{HashMap, VecDeque};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// What a socket's buffer holds: without a seed, and with one.
const WINDOW: usize = 256 << 10;
const WINDOWS: [usize; 4] = [1 << 10, 8 << 10, 64 << 10, WINDOW];
/// More turns than this without a byte moving or time passing are taken for an endless loop.
const MOST_TURNS: usize = 1_000_000;

/// Connections, and what the test listens on.
#[derive(Default)]
pub(super) struct Network {
    cables: Vec<Shared>,
    pub(super) backends: HashMap<String, VecDeque<(Shared, SocketAddr)>>,
    made: u32,
    /// Present with a seed.
    chance: Option<Rng>,
}

impl Network {
    /// Returns both ends, and an address for the test's that no other has.
    pub(super) fn lay_cable(&mut self) -> (Shared, Channel, SocketAddr) {
        self.made += 1;
        let window = self
            .chance
            .as_mut()
            .and_then(|chance| chance.choice(WINDOWS))
            .unwrap_or(WINDOW);
        let (shared, channel) = Shared::new(window, (Ipv4Addr::LOCALHOST, 7000).into());
        self.cables.push(shared.clone());
        (
            shared,
            channel,
            (Ipv4Addr::from_bits(0x0a00_0000 + self.made), 50_000).into(),
        )
    }

    fn connect(&mut self, to: &Endpoint) -> std::io::Result<(Channel, PackedAddress)> {
        self.backends
            .get(&to.to_string())
            .ok_or(ErrorKind::ConnectionRefused)?;
        let (shared, channel, address) = self.lay_cable();
        self.backends
            .entry(to.to_string())
            .or_default()
            .push_back((shared, address));
        Ok((channel, PackedAddress::new(&address.into())))
    }
}

#[derive(Clone, Copy)]
enum Step {
    Accept,
    Dispatcher,
    Worker(usize),
    Job,
    Carry(usize, Direction),
}

pub(super) struct Simulation<S: Service> {
    pub(super) crew: Arc<ServerShared<S>>,
    pub(super) backlog: VecDeque<Accepted>,
    dispatcher: (Loop<Dispatcher<S>>, Dispatcher<S>),
    /// Those that have not ended.
    workers: Vec<Option<Staff<S>>>,
    job: Option<Box<dyn FnOnce()>>,
    network: Arc<Mutex<Network>>,
    chance: Option<Rng>,
}

type Staff<S> = (Loop<Host<S>>, Host<S>);

impl<S: Service> Simulation<S> {
    pub(super) fn start(
        mut config: Config,
        seed: Option<u64>,
        make: impl Fn(&mut Worker<S>) -> Result<S>,
    ) -> Result<Self, Error> {
        config.validate()?;
        config.pin = Pin::Off;
        if config.threads == Threads::Auto {
            config.threads = Threads::Count(2);
        }
        let mut chance = seed.map(Rng::with_seed);
        let network = Arc::new(Mutex::new(Network {
            chance: chance.as_mut().map(Rng::fork),
            ..Network::default()
        }));
        let reached = network.clone();
        let connect = Arc::new(move |to: &Endpoint| lock(&reached).connect(to));
        let world = Environment {
            clock: Clock::manual(),
            seed: seed.unwrap_or(0),
            network: Some(connect),
        };
        crate::observe::log::end_early_log();
        let (lp, dispatcher, recruits) = Launch::prepare(config, world, None)?.assemble(|| ())?;
        let crew = recruits[0].crew.clone();
        let started = recruits.into_iter().enumerate().map(|(worker, recruit)| {
            recruit
                .start(&make)
                .map(Some)
                .map_err(|cause| Error::Worker { worker, cause })
        });
        Ok(Self {
            crew,
            backlog: VecDeque::new(),
            dispatcher: (lp, dispatcher),
            workers: started.collect::<Result<_, _>>()?,
            job: None,
            network,
            chance,
        })
    }

    pub(super) fn network(&self) -> MutexGuard<'_, Network> {
        lock(&self.network)
    }

    pub(super) fn has_seed(&self) -> bool {
        self.chance.is_some()
    }

    pub(super) fn now(&self) -> Time {
        self.crew.world.clock.now()
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.dispatcher.0.is_stopped()
    }

    pub(super) fn take_failure(&mut self) -> Option<Error> {
        self.dispatcher.1.take_failure()
    }

    /// `None` if that worker has ended.
    pub(super) fn with<R>(
        &mut self,
        worker: usize,
        f: impl FnOnce(&mut S, &mut Worker<S>) -> R,
    ) -> Option<R> {
        let (lp, host) = self.workers[worker].as_mut()?;
        turn(lp, host); // Its own time is that of its last turn.
        lp.stay_awake();
        let (service, mut worker) = host.split(lp);
        Some(f(service, &mut worker))
    }

    /// The next deadline of any loop.
    pub(super) fn next_due(&self) -> Time {
        let workers = self.workers.iter().flatten().map(|(lp, _)| lp.next_due());
        workers.fold(self.dispatcher.0.next_due(), Time::min)
    }

    /// Moves the clock from one deadline to the next.
    pub(super) fn run_until(&mut self, end: Time) {
        self.settle();
        while self.now() < end {
            let (before, clock) = (self.now(), &self.crew.world.clock);
            clock.advance(self.next_due().min(end) - before);
            if self.now() == before {
                break; // The clock is at its very end.
            }
            self.settle();
        }
    }

    pub(super) fn settle(&mut self) {
        let (mut steps, mut turns) = (Vec::new(), 0);
        loop {
            self.list_steps(&mut steps);
            let choice = self
                .chance
                .as_mut()
                .map_or(steps.first(), |chance| chance.choice(&steps));
            let Some(&step) = choice else { return };
            turns = if let Step::Carry(..) = step {
                0
            } else {
                turns + 1
            };
            assert!(
                turns < MOST_TURNS,
                "the server never comes to rest: has a timer or an idle entry no pause?"
            );
            self.take(step);
        }
    }

    fn list_steps(&mut self, steps: &mut Vec<Step>) {
        let (now, is_serving) = (self.now(), self.dispatcher.1.is_serving());
        steps.clear();
        let mut network = lock(&self.network);
        network.cables.retain(|cable| !cable.lock().is_over());
        for (index, cable) in network.cables.iter().enumerate() {
            let ways = [Direction::ToServer, Direction::ToPeer].into_iter();
            steps.extend(
                ways.filter(|&way| cable.lock().can_advance(way))
                    .map(|way| Step::Carry(index, way)),
            );
        }
        self.job = self
            .job
            .take()
            .or_else(|| Some(Box::new(self.crew.blocking.take_job()?)));
        steps.extend(self.job.as_ref().map(|_| Step::Job));
        steps.extend((self.dispatcher.0.next_due() <= now).then_some(Step::Dispatcher));
        steps.extend(
            (!self.backlog.is_empty() && (!is_serving || self.crew.seats.has_room()))
                .then_some(Step::Accept),
        );
        let has_work = |staff: &Option<Staff<S>>| {
            staff
                .as_ref()
                .is_some_and(|(lp, _)| lp.next_due() <= now || lp.is_stopped())
        };
        steps.extend(
            (0..self.workers.len())
                .filter(|&index| has_work(&self.workers[index]))
                .map(Step::Worker),
        );
    }

    fn take(&mut self, step: Step) {
        let (lp, dispatcher) = &mut self.dispatcher;
        match step {
            Step::Dispatcher => turn(lp, dispatcher),
            Step::Worker(index) => self.turn_worker(index),
            Step::Job => self.job.take().into_iter().for_each(|job| job()),
            Step::Accept => match self.backlog.pop_front() {
                Some(client) if dispatcher.is_serving() && self.crew.seats.take() => {
                    dispatcher.on_accept(lp, client)
                }
                refused => refused
                    .iter()
                    .for_each(|client| client.channel.reset_on_close()),
            },
            Step::Carry(index, direction) => {
                let piece = |chance: &mut Rng| {
                    let most = chance.choice([1, 4, 64, 4096, usize::MAX]).unwrap_or(1);
                    chance.usize(1..=most)
                };
                let most = self.chance.as_mut().map_or(usize::MAX, piece);
                lock(&self.network).cables[index]
                    .lock()
                    .advance(direction, most);
            }
        }
    }

    fn turn_worker(&mut self, worker: usize) {
        if let Some((mut lp, host)) = self.workers[worker].take_if(|(lp, _)| lp.is_stopped()) {
            let result = host
                .finish(&mut lp)
                .map_err(|cause| Error::Worker { worker, cause });
            (self.crew.report)(Report::Exited(worker, result));
        } else if let Some((lp, host)) = &mut self.workers[worker] {
            turn(lp, host);
        }
    }
}

fn turn<H: Handler>(lp: &mut Loop<H>, handler: &mut H) {
    lp.turn(handler, Duration::ZERO)
        .expect("a turn that doesn't wait cannot fail");
}

fn lock(network: &Mutex<Network>) -> MutexGuard<'_, Network> {
    network.lock().unwrap_or_else(PoisonError::into_inner)
}
