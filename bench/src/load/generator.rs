//! The clients of one server, driven as fast as possible or at a fixed rate.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use mio::{Events, Poll, Token};
use socket2::SockAddr;

use super::client::Client;
use super::link::{Link, poll_for};
use super::{KIB, Kind, Plan};

const TIMEOUT: Duration = Duration::from_secs(10);
const READ_SIZE: usize = 256 * KIB;

/// In nanoseconds.
pub type Latencies = Histogram<u64>;

/// The generator polls, unless its plan says to sleep. On loopback the server would pay for waking
/// it, and that cost, the same for every contender, would pull all ratios towards 1.
///
/// No request is under way between calls.
pub struct Generator {
    address: SockAddr,
    plan: Plan,
    clients: Vec<Client>,
    buffer: Vec<u8>,
    poll: Poll,
    events: Events,
    ready: VecDeque<usize>,
    under_way: usize,
    operations: u64,
    last_request: Instant,
}

pub struct Work {
    pub operations: u64,
    elapsed: Duration,
}

impl Generator {
    /// Each client connects and completes one request, one after another, so that the listener's
    /// queue cannot overflow.
    pub fn open(address: SockAddr, plan: Plan) -> Result<Self> {
        let mut generator = Self {
            address,
            plan,
            clients: Vec::new(),
            buffer: vec![0; READ_SIZE],
            poll: Poll::new()?,
            events: Events::with_capacity(1024),
            ready: VecDeque::new(),
            under_way: 0,
            operations: 0,
            last_request: Instant::now(),
        };
        for client in 0..generator.plan.clients {
            generator.clients.push(generator.connect(client)?);
            generator.request(client, Instant::now())?;
            while generator.completed()?.is_none() {}
        }
        Ok(generator)
    }

    /// One request from every client.
    pub fn request_from_each(&mut self) -> Result<()> {
        self.request_from_each_with(|| Ok(()))
    }

    /// One request from every client, each after the reply to the one before.
    pub fn request_from_each_in_turn(&mut self) -> Result<()> {
        for client in self.active() {
            self.begin(client, Instant::now())?;
            while self.completed()?.is_none() {}
        }
        Ok(())
    }

    /// One request from every client, with a call of `once_sent` when all have been sent.
    pub fn request_from_each_with(&mut self, once_sent: impl FnOnce() -> Result<()>) -> Result<()> {
        self.begin_all(Instant::now())?;
        once_sent()?;
        while self.under_way > 0 {
            self.completed()?;
        }
        Ok(())
    }

    /// Closed loop: each client sends its next request as soon as it has a reply.
    pub fn saturate(&mut self, duration: Duration) -> Result<Work> {
        let (start, before) = (Instant::now(), self.operations);
        self.begin_all(start)?;
        while self.under_way > 0 {
            let Some(client) = self.completed()? else {
                continue;
            };
            let now = Instant::now();
            if now - start >= duration {
                continue;
            }
            if !self.plan.lockstep {
                self.begin(client, now)?;
            } else if self.under_way == 0 {
                self.begin_all(now)?;
            }
        }
        Ok(Work {
            operations: self.operations - before,
            elapsed: start.elapsed(),
        })
    }

    /// Open loop: requests fall due at a fixed rate, and their latency counts from then, even if
    /// they have to wait for a free client. So a stall shows in every request that it delays.
    pub fn pace(
        &mut self,
        per_second: u32,
        duration: Duration,
        latencies: &mut Latencies,
    ) -> Result<()> {
        let gap = Duration::from_secs(1) / per_second;
        let mut free: VecDeque<_> = self.active().collect();
        let mut fell_due = vec![Instant::now(); self.clients.len()];
        let mut due = Instant::now();
        let end = due + duration;

        while due < end || self.under_way > 0 {
            if due < end
                && due <= Instant::now()
                && let Some(client) = free.pop_front()
            {
                self.begin(client, Instant::now())?;
                fell_due[client] = due;
                due += gap;
            }
            if let Some(client) = self.completed()? {
                latencies.record(fell_due[client].elapsed().as_nanos().try_into()?)?;
                free.push_back(client);
            }
        }
        Ok(())
    }

    /// The number of operations since the first connection.
    pub fn operations(&self) -> u64 {
        self.operations
    }

    fn active(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.clients.len()).step_by(self.plan.stride)
    }

    fn begin_all(&mut self, now: Instant) -> Result<()> {
        self.active().try_for_each(|client| self.begin(client, now))
    }

    fn begin(&mut self, client: usize, now: Instant) -> Result<()> {
        if self.plan.kind == Kind::Connect {
            self.clients[client] = self.connect(client)?;
        }
        self.request(client, now)
    }

    fn connect(&self, client: usize) -> Result<Client> {
        let link = Link::connect(&self.address, &self.plan.transport)?;
        link.register(self.poll.registry(), Token(client))?;
        Ok(Client::new(link, self.plan.kind))
    }

    fn request(&mut self, client: usize, now: Instant) -> Result<()> {
        self.under_way += 1;
        self.last_request = now;
        let exchange = (self.plan.script)(client);
        self.operations += exchange.operations as u64;
        self.clients[client].request(exchange)
    }

    /// Handles one event, and returns the client whose request that completed, if any.
    fn completed(&mut self) -> Result<Option<usize>> {
        let Some(client) = self.ready.pop_front() else {
            self.collect_events()?;
            return Ok(None);
        };
        let completed = self.clients[client].advance(&mut self.buffer)?;
        self.under_way -= usize::from(completed);
        Ok(completed.then_some(client))
    }

    fn collect_events(&mut self) -> Result<()> {
        if let Some(upstream) = &mut self.plan.upstream {
            upstream.step(&mut self.buffer)?;
        }
        let wait = if self.plan.sleeps {
            TIMEOUT
        } else {
            Duration::ZERO
        };
        poll_for(wait, &mut self.poll, &mut self.events)?;
        for event in &self.events {
            self.ready.push_back(event.token().0);
            if event.is_read_closed() && self.plan.kind == Kind::Echo {
                // A FIN that comes with a reply has no event of its own.
                self.ready.push_back(event.token().0);
            }
        }
        ensure!(
            !self.ready.is_empty() || self.last_request.elapsed() < TIMEOUT,
            "{} requests have had no reply for {TIMEOUT:?}",
            self.under_way
        );
        Ok(())
    }
}

impl Work {
    /// Operations per second.
    pub fn rate(&self) -> f64 {
        self.operations as f64 / self.elapsed.as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;
    use std::thread;

    use super::*;
    use crate::load::{Workload, loopback};

    /// A server for one client, which passes each request through `reply`.
    fn open(mut reply: impl FnMut([u8; 64]) -> [u8; 64] + Send + 'static) -> Generator {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            let mut request = [0; 64];
            while stream.read_exact(&mut request).is_ok() {
                stream.write_all(&reply(request)).unwrap();
            }
        });
        Generator::open(loopback(port), Workload::echo(1, 64).into()).unwrap()
    }

    #[test]
    fn stale_reply_is_caught() {
        let mut first = None;
        let error = open(move |request| *first.get_or_insert(request))
            .request_from_each()
            .unwrap_err();
        assert!(error.to_string().starts_with("the reply is wrong"));
    }

    #[test]
    fn latency_includes_the_wait_behind_a_slow_request() {
        let mut generator = open(|request| {
            thread::sleep(Duration::from_millis(2));
            request
        });
        let mut latencies = Latencies::new(3).unwrap();
        generator
            .pace(1000, Duration::from_millis(10), &mut latencies)
            .unwrap();
        // The last falls due after 9 ms, and cannot be answered before 20 ms.
        assert_eq!(latencies.len(), 10);
        assert!(latencies.max() >= 11_000_000);
    }
}
