//! A seeded mix of clients against a small `max_buffered`. This test has a program of its own,
//! since it counts all allocations.

use cap::Cap;
use coreloop::testing::{Peer, Status, TestServer};
use coreloop_tests::Hub;
use fastrand::Rng;
use std::alloc::System;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, usize::MAX);

const MAX_BUFFERED: usize = 2 << 20;
const SETTINGS: &str = "threads = 3\nlimits = { max_buffered = '2MiB', max_frame = '128KiB' }";

/// A client that reads all that it is sent.
struct Healthy {
    peer: Peer,
    expected: String,
    received: String,
}

struct Run {
    server: TestServer<Hub>,
    hub: Hub,
    rng: Rng,
    /// By topic: one publisher, the command with which it publishes, and the subscribers that read.
    topics: Vec<(Peer, &'static str, Vec<Healthy>)>,
    askers: Vec<Healthy>,
    stallers: Vec<Peer>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let hub = Hub::default();
        let server =
            TestServer::with_seed(seed, SETTINGS.parse().unwrap(), |_| Ok(hub.clone())).unwrap();
        let healthy = |first: &str| {
            let peer = server.connect();
            peer.send(format!("{first}echo ready\n"));
            assert_eq!(peer.read_text(), "ready\n");
            Healthy {
                peer,
                expected: String::new(),
                received: String::new(),
            }
        };
        let topics =
            [("sub news\n", "pub news"), ("sub hops\n", "hops 5")].map(|(subscribe, publish)| {
                (
                    server.connect(),
                    publish,
                    [subscribe; 3].map(healthy).into(),
                )
            });
        Self {
            topics: topics.into(),
            askers: ["", "", ""].map(healthy).into(),
            stallers: Vec::new(),
            rng: Rng::with_seed(seed),
            server,
            hub,
        }
    }

    fn step(&mut self, number: usize) {
        let size = self.rng.choice([10, 300, 3000, 100_000]).unwrap();
        let (size, count) = (
            self.rng.usize(1..=size),
            self.rng.usize(1..=(60_000 / size).clamp(1, 40)),
        );
        match self.rng.u8(..4) {
            0 => {
                let (publisher, command, subscribers) = self.rng.choice(&mut self.topics).unwrap();
                let message = format!("{number}{}\n", "m".repeat(size));
                publisher.send(format!("{command} {message}").repeat(count));
                subscribers
                    .iter_mut()
                    .for_each(|one| one.expected += &message.repeat(count));
            }
            1 => {
                let asker = self.rng.choice(&mut self.askers).unwrap();
                let padding = "p".repeat(size);
                asker
                    .peer
                    .send(format!("later {size} {padding}\necho {number}\n").repeat(count));
                asker.expected += &format!("{}{number}\n", ".".repeat(size)).repeat(count);
            }
            _ => self.add_staller(),
        }
        self.server
            .advance(Duration::from_millis(self.rng.u64(..60)));
        self.check();
    }

    fn add_staller(&mut self) {
        let staller = self.server.connect();
        staller.stop_reading();
        staller.send(match self.rng.u8(..4) {
            0 => "sub news\nlossy hops\nfill 70000\n".into(),
            1 => "x".repeat(self.rng.usize(..120_000)),
            2 => "later 20000\n".repeat(50),
            _ => "fill 50000\n".repeat(50),
        });
        self.stallers.push(staller);
    }

    /// Returns whether the healthy clients have all that they expect.
    fn check(&mut self) -> bool {
        let buffered = self.buffered();
        assert!(
            buffered <= MAX_BUFFERED / 4 * 5,
            "{buffered} bytes are buffered"
        );
        let subscribers = self.topics.iter_mut().flat_map(|topic| &mut topic.2);
        subscribers
            .chain(&mut self.askers)
            .fold(true, |is_done, client| {
                client.received += &client.peer.read_text();
                assert_eq!(
                    client.peer.status(),
                    Status::Open,
                    "a healthy client was cut off"
                );
                assert!(client.expected.starts_with(&client.received));
                is_done && client.received.len() == client.expected.len()
            })
    }

    fn buffered(&self) -> usize {
        self.server.metrics().sum("coreloop_buffered_bytes", &[]) as usize
    }

    /// Resets all connections from the server's side, which leaves the peers' memory as it is.
    /// Returns how much that frees, by the allocator's count and by the server's.
    fn free_all(&self) -> (usize, usize) {
        let before = (ALLOCATOR.allocated(), self.buffered());
        let opened = self.hub.record.lock().unwrap().opened.clone();
        for id in opened {
            self.server.with(id.worker(), |_, worker| {
                _ = worker.stream(id).map(|mut one| one.abort())
            });
        }
        self.server.advance(Duration::ZERO);
        assert_eq!(self.buffered(), 0);
        (before.0 - ALLOCATOR.allocated(), before.1)
    }
}

#[test]
fn memory_stays_bounded_and_is_counted_as_it_is_and_no_healthy_client_loses_a_byte() {
    let mut cut_off = 0.0;
    for seed in 0..12 {
        let mut run = Run::new(seed);
        (0..80).for_each(|number| run.step(number));
        while !run.check() {
            assert!(
                run.server.elapsed().as_secs() < 50,
                "the healthy clients make no progress"
            );
            run.server.advance(Duration::from_millis(100));
        }
        (0..8).for_each(|_| run.add_staller());
        run.check();
        cut_off +=
            (run.server.metrics()).sum("coreloop_closes_total", &[("reason", "memory_limit")]);
        let (allocated, counted) = run.free_all();
        assert!(
            counted > MAX_BUFFERED / 8 && allocated.abs_diff(counted) <= counted / 10,
            "the allocator has freed {allocated} bytes, and the server had counted {counted}"
        );
    }
    assert!(cut_off > 0.0, "the limit was never reached");
}
