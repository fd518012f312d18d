//! Connections that change workers, over real sockets.

use crate::harness::*;
use coreloop::{Config, Conn, ConnId, Input, Result, Server, Service, Worker};
use coreloop_tests::moving_echo::{MovingEcho, frame, replies};
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::{Arc, Barrier};
use std::thread;

const CLIENTS: usize = 3;
const BATCHES: usize = 20;
const BATCH: usize = 50;

/// Stays a batch ahead, so that each move finds bytes under way in both directions.
fn converse(mut stream: impl Read + Write) {
    let batch = |n: usize| n * BATCH..(n + 1) * BATCH;
    for n in 0..=BATCHES {
        if n < BATCHES {
            let frames = Vec::from_iter(batch(n).map(frame));
            stream.write_all(&frames.concat()).unwrap();
            stream.flush().unwrap();
        }
        if n > 0 {
            let expected = replies(batch(n - 1));
            let mut received = vec![0; expected.len()];
            stream.read_exact(&mut received).unwrap();
            assert!(received == expected, "batch {} differs", n - 1);
        }
    }
}

fn check_moves<T: Read + Write + Send>(toml: &str, connect: impl Fn(SocketAddr) -> T) {
    let server = Server::new(settings(&format!("threads = 3\n{toml}")));
    let server = server.start(|_| Ok(MovingEcho)).unwrap();
    thread::scope(|scope| {
        for _ in 0..CLIENTS {
            let stream = connect(server.address().socket_addr().unwrap());
            scope.spawn(|| converse(stream));
        }
    });
    let sum = |name| server.workers()[0].metrics().sum(name, &[]);
    assert_eq!(
        sum("coreloop_moves_total"),
        (CLIENTS * BATCHES * BATCH) as f64
    );
    wait_until("all to be given back", || {
        sum("coreloop_connections") + sum("coreloop_buffered_bytes") == 0.0
    });
    server.shutdown();
    server.join().unwrap();
}

#[test]
fn thousands_of_moves_lose_no_byte() {
    check_moves("", |address| {
        Client::with_small_buffers(address)
            .socket()
            .try_clone()
            .unwrap()
    });
}

#[test]
fn thousands_of_moves_lose_no_byte_under_tls() {
    let authority = Authority::new();
    check_moves(&authority.listener(""), |address| {
        secure(
            Client::with_small_buffers(address),
            authority.client(),
            "localhost",
        )
    });
}

/// Holds a connection between workers 1 and 2 until the second has reloaded.
struct Dawdler(Arc<Barrier>);

impl Service for Dawdler {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result {
        Ok(conn.move_to(1)?)
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        input.take_all();
        Ok(conn.move_to(2)?)
    }

    fn on_leave(&mut self, worker: &mut Worker<Self>, _: ConnId, _: &mut ()) {
        if worker.index() == 1 {
            self.0.wait(); // For the test.
            self.0.wait(); // For worker 2.
        }
    }

    fn on_reload(&mut self, worker: &mut Worker<Self>, _: &Config) -> Result {
        if worker.index() == 2 {
            self.0.wait();
        }
        Ok(())
    }
}

#[test]
fn a_connection_between_two_workers_follows_a_reload() {
    let barrier = Arc::new(Barrier::new(2));
    let theirs = barrier.clone();
    let server = Server::new(settings("threads = 3"));
    let server = server.start(move |_| Ok(Dawdler(theirs.clone()))).unwrap();
    let mut client = Client::connect(server.address().socket_addr().unwrap());
    client.send("x");
    barrier.wait();
    server
        .reload_with(settings("threads = 3\ntimeouts.idle = '1ms'"))
        .unwrap();
    client.expect_end();
}
