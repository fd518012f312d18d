//! Posts from other threads, and between workers.

use crate::harness::*;
use coreloop::{Conn, Input, Refusal, Result, Server, Service, Worker};
use coreloop_tests::Probe;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

#[test]
fn sends_posts_and_broadcasts_arrive_in_the_order_made() {
    let server = Embedded::start("threads = 3");
    server.on_worker(1, |_, worker| {
        for n in (0..9000).step_by(3) {
            (0..3).for_each(|to| worker.send(to, n).unwrap());
            worker.broadcast(|| n + 1).unwrap();
            (0..3).for_each(|to| {
                worker
                    .post(to, move |probe, _| probe.events.push(n + 2))
                    .unwrap()
            });
        }
    });
    for worker in 0..3 {
        assert!(server.events(worker, 9000).into_iter().eq(0..9000));
    }
}

#[test]
fn a_full_mailbox_hands_the_event_back_and_loses_none() {
    let server = Embedded::start("");
    let handle = &server.running.workers()[0];
    let (release, held) = mpsc::channel::<()>();
    handle.post(move |_, _| _ = held.recv()).unwrap();
    let refused = (0..100_000).find_map(|n| handle.send(n).err()).unwrap();
    assert_eq!(refused.why, Refusal::Full);
    drop(release);
    assert!(
        server
            .events(0, refused.value as usize)
            .into_iter()
            .eq(0..refused.value)
    );
}

#[test]
fn sockets_and_timers_are_served_while_a_thread_posts_without_pause() {
    let server = Embedded::start("");
    let (handle, done) = (
        server.running.workers()[0].waiting(),
        AtomicBool::new(false),
    );
    let delivered = Arc::new(AtomicUsize::new(0));
    thread::scope(|scope| {
        scope.spawn(|| {
            let start = Instant::now();
            for posted in (0..).take_while(|_| !done.load(SeqCst)) {
                assert!(start.elapsed() < TIMEOUT, "the client starves");
                // Those that wait, and the parcel that is being delivered.
                assert!(posted <= delivered.load(SeqCst) + 65_536 + 1024);
                let delivered = delivered.clone();
                handle
                    .post(move |_, _| _ = delivered.fetch_add(1, SeqCst))
                    .unwrap();
            }
        });
        wait_until("the flood", || delivered.load(SeqCst) > 100_000);
        let (mut client, _) = server.connect();
        (0..20).for_each(|_| assert_eq!(client.ask("later 1 echo timer"), "timer"));
        done.store(true, SeqCst);
    });
}

#[test]
fn stopping_at_once_delivers_each_accepted_post_and_refuses_the_rest() {
    for toml in ["threads = 2", "threads = 2\ntimeouts.drain = '1m'"].repeat(15) {
        let server = Embedded::start(toml);
        let handle = server.running.workers()[1].waiting();
        let delivered = Arc::new(AtomicUsize::new(0));
        let counter = delivered.clone();
        let poster = thread::spawn(move || {
            for accepted in 0.. {
                let counter = counter.clone();
                if let Err(refused) = handle.post(move |_, _| _ = counter.fetch_add(1, SeqCst)) {
                    return (accepted, refused.why);
                }
            }
            unreachable!()
        });
        let late = server.running.workers()[0].clone();
        server.stop().unwrap();
        assert_eq!(
            poster.join().unwrap(),
            (delivered.load(SeqCst), Refusal::Stopped)
        );
        assert_eq!(late.send(1).unwrap_err().why, Refusal::Stopped);
        assert_eq!(Arc::strong_count(&delivered), 1);
    }
}

#[test]
fn a_server_that_has_stopped_holds_nothing() {
    let token = Arc::new(());
    let held = token.clone();
    let running = Server::new(settings("threads = 2")).start(move |worker| {
        let held = held.clone();
        worker.after(TIMEOUT, move |_: &mut Probe, _| drop(held));
        Ok(Probe::default())
    });
    drop(running.unwrap());
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn a_chain_of_posts_completes_during_shutdown() {
    fn hop(worker: &mut Worker<Probe>, left: usize, done: mpsc::Sender<()>) {
        match left {
            0 => done.send(()).unwrap(),
            _ => worker
                .post(left % 3, move |_, worker| hop(worker, left - 1, done))
                .unwrap(),
        }
    }
    for _ in 0..10 {
        let server = Embedded::start("threads = 3\ntimeouts.drain = '1m'");
        let (done, finished) = mpsc::channel();
        server.on_worker(0, |_, worker| {
            worker.shutdown();
            hop(worker, 200, done);
        });
        server.running.join().unwrap();
        finished.try_recv().unwrap();
    }
}

/// Posts to the other worker for each `+`, and echoes any other byte.
struct Flood {
    /// Sent and received, by all workers.
    counts: Arc<[AtomicUsize; 2]>,
    sent: usize,
    received: usize,
}

impl Service for Flood {
    type Session = ();
    type Event = usize;

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        let byte = input.take(1).unwrap();
        if byte != b"+" {
            conn.write(byte);
            return Ok(());
        }
        let other = 1 - conn.id().worker();
        conn.worker().send(other, self.sent)?;
        self.sent += 1;
        let sent = self.counts[0].fetch_add(1, SeqCst);
        assert!(sent < self.counts[1].load(SeqCst) + 20_000, "posts pile up");
        Ok(())
    }

    fn on_event(&mut self, _: &mut Worker<Self>, n: usize) {
        assert_eq!(n, self.received);
        self.received += 1;
        self.counts[1].fetch_add(1, SeqCst);
    }

    fn on_panic(&mut self, _: &mut Worker<Self>, message: &str) -> Result {
        Err(message.into())
    }
}

#[test]
fn two_workers_flood_each_other_without_loss_or_deadlock() {
    const POSTS: usize = 200_000;
    let counts = Arc::<[AtomicUsize; 2]>::default();
    let shared = counts.clone();
    let server = Server::new(settings("threads = 2\ndispatch = 'round-robin'"))
        .start(move |_| {
            Ok(Flood {
                counts: shared.clone(),
                sent: 0,
                received: 0,
            })
        })
        .unwrap();
    let [a, b, mut c, mut d] =
        [(); 4].map(|()| Client::connect(server.address().socket_addr().unwrap()));
    // One worker falls far behind at first, which must pause the other's client and no one else.
    let (release, held) = mpsc::channel::<()>();
    server.workers()[1]
        .post(move |_, _| _ = held.recv())
        .unwrap();
    thread::scope(|scope| {
        scope.spawn(|| a.send([b'+'; POSTS]));
        scope.spawn(|| b.send([b'+'; POSTS]));
        wait_until("a full outbox", || counts[0].load(SeqCst) >= 8000);
        (0..100).for_each(|_| assert_eq!(c.ask("served"), "served"));
        drop(release);
        wait_until("all posts", || {
            assert_eq!([c.ask("c"), d.ask("d")], ["c", "d"]);
            counts[1].load(SeqCst) == 2 * POSTS
        });
    });
    server.shutdown();
    server.join().unwrap();
}
