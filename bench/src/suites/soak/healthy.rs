//! Clients that behave, and must be served without fault whatever else goes on.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use fastrand::Rng;

use super::deployment::Endpoint;
use super::example::Example;
use crate::load::{Closed, Generator, Plan};

/// What the healthy clients of one server share with the thread that injects faults.
#[derive(Default)]
pub struct SharedState {
    pub should_stop: AtomicBool,
    /// Counts the starts and the ends of upgrades, so it is odd during one.
    pub epoch: AtomicU64,
    /// The name of the latest fault.
    pub fault: Mutex<String>,
    /// The clients send only [`Example::probe`], since others may delete what they store.
    pub only_probes: AtomicBool,
    request_ids: AtomicU64,
    pub counts: Mutex<Counts>,
}

#[derive(Default)]
pub struct Counts {
    /// The request id of each exchange that was completed.
    pub answered: Vec<u64>,
    /// How long each exchange took. A connection's first includes connecting.
    pub latencies: Vec<Duration>,
    pub connections: u64,
    pub closed_by_upgrades: u64,
    pub failures: Vec<String>,
}

pub struct Healthy {
    example: Example,
    endpoint: Endpoint,
    index: usize,
    is_bulk: bool,
    /// The longest that the client keeps a connection.
    max_stay_ms: u64,
}

impl Healthy {
    /// Each endpoint gets a client that stays long, one that stays briefly, and one with large
    /// replies.
    pub fn all(example: Example, endpoints: &[Endpoint]) -> Vec<Self> {
        let profiles: &[_] = match example {
            // One pair, since everybody hears everybody.
            Example::Chat => &[(false, u32::MAX.into())],
            // The old process of an upgrade stays until its TLS clients have left.
            Example::Echo => &[(false, 3_000), (false, 100), (true, 2_000)],
            _ => &[(false, 120_000), (false, 100), (true, 2_000)],
        };
        (endpoints.iter())
            .flat_map(|endpoint| {
                profiles
                    .iter()
                    .map(move |&profile| (endpoint.clone(), profile))
            })
            .filter(|(endpoint, (is_bulk, _))| endpoint.is_stream() || !is_bulk)
            .enumerate()
            .map(|(index, (endpoint, (is_bulk, max_stay_ms)))| Self {
                example,
                endpoint,
                index,
                is_bulk,
                max_stay_ms,
            })
            .collect()
    }

    /// Connects again and again, until `should_stop` is set.
    pub fn run(&self, state: &SharedState, mut rng: Rng) {
        while !state.should_stop.load(SeqCst) {
            let (epoch, mut is_served) = (state.epoch.load(SeqCst), false);
            if let Err(error) = self.run_connection(state, &mut rng, &mut is_served) {
                let met_upgrade = epoch % 2 == 1 || epoch != state.epoch.load(SeqCst);
                if met_upgrade && self.is_allowed_in_upgrade(&error, is_served) {
                    state.counts.lock().unwrap().closed_by_upgrades += 1;
                } else {
                    state.fail(error.context(format!(
                        "{} client {}",
                        self.endpoint.kind(),
                        self.index
                    )));
                }
            }
            pause(&mut rng);
        }
    }

    fn run_connection(
        &self,
        state: &SharedState,
        rng: &mut Rng,
        is_served: &mut bool,
    ) -> Result<()> {
        let end = Instant::now() + Duration::from_millis(rng.u64(..self.max_stay_ms));
        let request_id = Rc::new(Cell::new(state.request_id()));
        let (mut script, shared) = (
            self.example.script(self.index, self.is_bulk),
            request_id.clone(),
        );
        if state.only_probes.load(SeqCst) {
            let probe = self.example.probe();
            script = Box::new(move |_, _| probe.clone());
        }
        let group_size = if self.example == Example::Chat { 2 } else { 1 };
        let plan = Plan {
            sleeps: true,
            transport: self.endpoint.transport.clone(),
            ..Plan::new(group_size, move |member| script(member, shared.get()))
        };
        let mut start = Instant::now();
        let mut clients = Generator::open(self.endpoint.address.clone(), plan)?;
        *is_served = true;
        state.counts.lock().unwrap().connections += 1;
        loop {
            state.record(request_id.replace(state.request_id()), start);
            pause(rng);
            if Instant::now() >= end || state.should_stop.load(SeqCst) {
                return Ok(());
            }
            start = Instant::now();
            clients.request_from_each()?;
        }
    }

    fn is_allowed_in_upgrade(&self, error: &Error, is_served: bool) -> bool {
        error
            .downcast_ref()
            .is_some_and(|&Closed { in_reply }| match self.example {
                // These keep their connections.
                Example::Echo | Example::Chat | Example::Kv | Example::Proxy => false,
                // Until its WebSocket is open, a client belongs to HTTP, which drains.
                Example::Ws => !is_served && !in_reply,
                // This says that it is stopping, also to a client that has only just connected.
                Example::Smtp => !in_reply,
                _ => is_served && !in_reply,
            })
    }
}

impl SharedState {
    pub fn fail(&self, error: Error) {
        let failure = format!("{error:#}, in {}", self.fault.lock().unwrap());
        self.counts.lock().unwrap().failures.push(failure);
    }

    /// Notes a completed exchange, which began at `start`.
    pub fn record(&self, request_id: u64, start: Instant) {
        let (latency, mut counts) = (start.elapsed(), self.counts.lock().unwrap());
        counts.answered.push(request_id);
        counts.latencies.push(latency);
    }

    pub fn request_id(&self) -> u64 {
        self.request_ids.fetch_add(1, SeqCst)
    }
}

fn pause(rng: &mut Rng) {
    sleep(Duration::from_millis(rng.u64(20..=60)));
}
