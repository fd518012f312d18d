//! Upgrades that keep connections and state.

use crate::harness::*;
use coreloop::testing::{Status, TestServer};
use coreloop::web::websocket::{Handler, Message, Rejection, Request, Socket, WebSocket};
use coreloop::{
    CloseReason, Conn, ConnId, Dropped, Endpoint, Input, Missing, Persist, Refusal, Result, Saver,
    Server, Service, Stream, Upgrade, Worker, task,
};
use coreloop_tests::ledger::Ledger;
use coreloop_tests::{Probe, pattern};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

fn ledgers(toml: &str) -> impl Iterator<Item = TestServer<Ledger>> {
    seeds().map(move |seed| start(seed, toml, Ledger::new))
}

fn upgrade(server: &TestServer<Ledger>, toml: &str) {
    server.upgrade(toml.parse().unwrap(), Ledger::new).unwrap();
}

#[test]
fn requests_and_output_under_way_come_through_once_whether_an_upgrade_fails_or_not() {
    for server in ledgers("threads = 2") {
        let clients = [(); 3].map(|()| server.connect());
        for (threads, count) in [3, 1, 2].into_iter().zip(1..) {
            clients
                .iter()
                .for_each(|client| client.send("fill 300000\ncou"));
            let failed =
                server.upgrade::<Ledger>(Default::default(), |_| Err("no database".into()));
            assert_eq!(
                failed.unwrap_err().to_string(),
                "cannot upgrade: no database"
            );
            upgrade(&server, &format!("threads = {threads}"));
            for client in &clients {
                client.send("nt\n");
                assert!(
                    client.read_bytes() == [pattern(300_000), format!("{count}\n").into()].concat()
                );
            }
        }
    }
}

#[test]
fn a_saved_id_names_its_own_connection_or_none_and_no_id_is_used_twice() {
    for server in ledgers("threads = 2") {
        let mut ids = BTreeSet::new();
        let mut connect = || {
            let client = server.connect();
            client.send("remember\nid\n");
            assert!(ids.insert(client.read_text()));
            client
        };
        let mut kept = Vec::new();
        for threads in [1, 2, 1] {
            let [a, b, gone, also_gone] = [(); 4].map(|()| connect());
            [gone, also_gone].iter().for_each(|client| client.reset());
            kept.extend([a, b]);
            upgrade(&server, &format!("threads = {threads}"));
        }
        let strangers = [(); 8].map(|()| server.connect());
        let found = server.with(0, |ledger, worker| {
            assert_eq!(BTreeSet::from_iter(&ledger.remembered).len(), 12);
            let greet = |id: &&_| {
                worker
                    .stream(**id)
                    .map(|mut stream| stream.write("hi"))
                    .is_ok()
            };
            ledger.remembered.iter().filter(greet).count()
        });
        assert_eq!(found, 6);
        assert!(kept.iter().all(|client| client.read_text() == "hi"));
        assert!(strangers.iter().all(|client| client.read_text().is_empty()));
    }
}

#[test]
fn a_timeout_goes_on_counting_and_a_pause_for_a_timer_ends() {
    for server in ledgers("threads = 1") {
        let [idle, paused] = [(); 2].map(|()| server.connect());
        idle.send("idle 60\n");
        paused.send("sleep 3600\necho awake\n");
        server.advance(50 * SECOND);
        upgrade(&server, "threads = 1");
        assert_eq!(
            (paused.read_text(), idle.status()),
            ("awake\n".into(), Status::Open)
        );
        server.advance(10 * SECOND);
        assert_eq!(idle.status(), Status::Closed);
    }
}

#[test]
fn a_closing_connection_gets_all_its_output() {
    for server in ledgers("limits.write_high_water = '1MiB'") {
        let client = server.connect();
        client.stop_reading();
        client.send("fill 600000\nclose\n");
        server.advance(SECOND);
        upgrade(&server, "");
        server.advance(40 * SECOND);
        client.resume_reading();
        assert!(client.read_bytes() == pattern(600_000));
        assert_eq!(client.status(), Status::Closed);
    }
}

#[test]
fn a_connection_that_does_not_settle_stays_behind_and_its_session_is_closed_in_the_new_server() {
    for server in ledgers("threads = 1") {
        let client = server.connect();
        client.send("name ann\nremember\ndefer\n");
        client.read_text();
        let reply = server.with(0, |ledger, _| ledger.replies.pop().unwrap());
        upgrade(&server, "threads = 1");
        assert_eq!(server.elapsed(), SECOND / 10);
        server.with(0, |ledger, worker| {
            assert_eq!(ledger.left_behind, [(ledger.remembered[0], "ann".into())]);
            assert_eq!(
                worker.stream(ledger.remembered[0]).err(),
                Some(Missing::Gone)
            );
        });
        client.send("count\n");
        reply.send("late\n");
        assert_eq!(
            (client.read_text(), client.status()),
            ("late\n".into(), Status::Closed)
        );
        assert_eq!(
            server
                .metrics()
                .sum("coreloop_upgrade_connections", &[("outcome", "drained")]),
            1.0
        );
    }
}

/// Keeps a sum that posts add to.
struct Clock {
    sum: u64,
}

impl Service for Clock {
    type Session = ();
    type Event = u64;
    const UPGRADE: Upgrade<Self> = Upgrade::STATE;

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> Result {
        Ok(())
    }

    /// The event goes round the workers, and adds one on each.
    fn on_event(&mut self, worker: &mut Worker<Self>, hops: u64) {
        self.sum += 1;
        if hops > 1 {
            worker
                .send((worker.index() + 1) % worker.count(), hops - 1)
                .unwrap();
        }
    }
}

impl Persist for Clock {
    type Item<'a> = u64;

    fn save(&mut self, _: &mut Worker<Self>, saver: &mut Saver<Self>) -> Result {
        saver.save(&self.sum)
    }

    fn restore(&mut self, _: &mut Worker<Self>, sum: u64) -> Result {
        self.sum += sum;
        Ok(())
    }
}

/// A [`Clock`] that ticks on worker 0, and a probe that drains.
fn clock_and_probe(threads: usize, ticks: &Arc<AtomicUsize>) -> Server {
    let toml =
        format!("threads = {threads}\nlisten = [{{ name = 'probe', address = '127.0.0.1:0' }}]");
    let ticks = ticks.clone();
    let clock = move |worker: &mut Worker<Clock>| {
        let ticks = ticks.clone();
        if worker.index() == 0 {
            worker.every(SECOND, move |_, _| _ = ticks.fetch_add(1, Relaxed));
        }
        Ok(Clock { sum: 0 })
    };
    Server::new(toml.parse().unwrap())
        .service(clock)
        .on("probe", |_| Ok(Probe::default()))
}

#[test]
fn a_service_that_has_handed_over_does_nothing_more_and_loses_no_post() {
    for seed in seeds() {
        let ticks = Arc::default();
        let server = TestServer::from_server(clock_and_probe(2, &ticks), seed).unwrap();
        let draining = server.connect();
        draining.send("echo unfinished");
        let old = server.with_service::<Clock, _>(0, |_, worker| worker.handle());
        old.send(100).unwrap();
        server.upgrade_to(clock_and_probe(1, &ticks)).unwrap();
        assert_eq!(
            server.with_service::<Clock, _>(0, |clock, _| clock.sum),
            100
        );
        assert_eq!(old.send(1).unwrap_err().why, Refusal::Stopped);
        assert_eq!(
            old.after(SECOND, |_, _| ()).unwrap_err().why,
            Refusal::Stopped
        );
        server.advance(10 * SECOND);
        assert_eq!(ticks.load(Relaxed), 10);
        draining.send("\n");
        assert_eq!(
            (draining.read_text(), draining.status()),
            ("unfinished\n".into(), Status::Closed)
        );
    }
}

#[test]
fn what_the_old_server_still_publishes_reaches_the_subscribers_in_the_new_one() {
    for server in ledgers("threads = 2") {
        let client = server.connect();
        client.send("subscribe news\n");
        assert_eq!(client.read_text(), "subscribed\n");
        let old = server.with(0, |_, worker| worker.handle());
        old.publish("news", "before ").unwrap();
        upgrade(&server, "threads = 1");
        old.publish("news", "after").unwrap();
        assert_eq!(client.read_text(), "before after");
    }
}

/// Sends each message back.
struct Echo;

impl Handler for Echo {
    type Session = ();
    type Event = ();
    const UPGRADE: Upgrade<WebSocket<Self>> = Upgrade::CONNECTIONS;

    fn on_request(&mut self, _: &Stream, _: &Request) -> Result<(), Rejection> {
        Ok(())
    }

    fn on_message(&mut self, socket: &mut Socket<Self>, _: &mut (), message: Message) -> Result {
        socket.send(message);
        Ok(())
    }
}

#[test]
fn a_websocket_goes_on_from_any_byte_of_its_request_and_its_frames() {
    let head = "GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
        Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n";
    // A text in two fragments that split a character, with a ping between them.
    let frames = b"\x01\x82\0\0\0\0a\xc3\x89\x81\0\0\0\0p\x80\x82\0\0\0\0\xa9b";
    let input = [head.as_bytes(), frames].concat();
    for split in head.len() - 5..input.len() {
        let server = start(None, "", |_| Ok(WebSocket::new(Echo)));
        let client = server.connect();
        client.send(&input[..split]);
        server
            .upgrade(Default::default(), |_| Ok(WebSocket::new(Echo)))
            .unwrap();
        client.send(&input[split..]);
        let output = client.read_bytes();
        assert!(
            output.ends_with(b"\r\n\r\n\x8a\x01p\x81\x04a\xc3\xa9b"),
            "{}",
            output.escape_ascii()
        );
    }
}

/// Pairs its clients as they come, and relays between the two. Each worker has one backend.
#[derive(Default)]
struct Pairs {
    waiting: Option<ConnId>,
    backend: Option<ConnId>,
}

#[derive(serde::Serialize, serde::Deserialize)]
enum Party {
    Client { partner: Option<ConnId> },
    Backend(Endpoint),
}

impl Pairs {
    fn new(worker: &mut Worker<Self>) -> Result<Self> {
        let endpoint: Endpoint = "backend:1".parse()?;
        worker.after(Duration::ZERO, move |this, worker| {
            let connect = || {
                worker
                    .connect(&endpoint, Party::Backend(endpoint.clone()))
                    .id()
            };
            this.backend.get_or_insert_with(connect);
        });
        Ok(Self::default())
    }
}

impl Service for Pairs {
    type Session = Party;
    type Event = ();
    const UPGRADE: Upgrade<Self> = Upgrade::ALL;

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result<Party> {
        let (id, partner) = (conn.id(), self.waiting.take());
        match partner {
            Some(partner) => {
                conn.relay_to(partner)?;
                conn.worker().with(partner, |other, party| {
                    *party = Party::Client { partner: Some(id) };
                    other.relay_to(id)
                })??;
            }
            None => self.waiting = Some(id),
        }
        Ok(Party::Client { partner })
    }

    fn on_data(&mut self, _: &mut Conn<Self>, _: &mut Party, _: &mut Input) -> Result {
        Ok(())
    }

    fn on_arrive(&mut self, conn: &mut Conn<Self>, party: &mut Party, _: ConnId) -> Result {
        if matches!(party, Party::Backend(_)) && *self.backend.get_or_insert(conn.id()) != conn.id()
        {
            conn.close();
        }
        Ok(())
    }

    fn on_close(&mut self, worker: &mut Worker<Self>, _: ConnId, party: Party, _: CloseReason) {
        if let Party::Client {
            partner: Some(partner),
        } = party
        {
            let _ = worker.stream(partner).map(|mut partner| partner.abort());
        }
    }
}

impl Persist for Pairs {
    type Item<'a> = ConnId;

    fn save(&mut self, _: &mut Worker<Self>, saver: &mut Saver<Self>) -> Result {
        self.waiting.iter().try_for_each(|id| saver.save(id))
    }

    fn restore(&mut self, _: &mut Worker<Self>, id: ConnId) -> Result {
        self.waiting = Some(id);
        Ok(())
    }
}

#[test]
fn each_worker_has_one_backend_whatever_their_number() {
    for seed in seeds() {
        let server = start(seed, "threads = 2", Pairs::new);
        let (listener, mut backends) = (server.listen("backend:1"), Vec::new());
        for threads in [2, 1, 3] {
            let config = format!("threads = {threads}").parse().unwrap();
            server.upgrade(config, Pairs::new).unwrap();
            server.advance(SECOND);
            backends.extend(std::iter::from_fn(|| listener.accept()));
            backends.retain(|backend| backend.status() == Status::Open);
            assert_eq!(backends.len(), threads);
        }
    }
}

#[test]
fn what_a_relay_has_read_before_a_reset_still_reaches_its_sink() {
    for seed in seeds() {
        let server = start(seed, "threads = 1", Pairs::new);
        let upgrade = || server.upgrade("threads = 1".parse().unwrap(), Pairs::new);
        let slow = server.connect();
        upgrade().unwrap();
        let failing = server.connect();
        slow.stop_reading();
        failing.send("last words");
        server.advance(SECOND);
        failing.reset();
        server.advance(SECOND);
        upgrade().unwrap();
        upgrade().unwrap();
        slow.resume_reading();
        server.advance(SECOND);
        assert_eq!(
            (slow.read_text(), slow.status()),
            ("last words".into(), Status::Reset)
        );
    }
}

#[test]
fn an_endpoint_with_tls_does_not_come_back_without_it() {
    let server = start(None, "threads = 1", Pairs::new);
    let plain: Endpoint = "localhost:1".parse().unwrap();
    let _listener = server.listen("localhost:1");
    let secure = plain.clone().tls(&Default::default()).unwrap();
    server.with(0, |_, worker| {
        _ = worker.connect(&plain, Party::Backend(secure))
    });
    let failed = server.upgrade(Default::default(), Pairs::new);
    assert!(failed.unwrap_err().to_string().contains("has TLS"));
}

/// Pauses a client while a task takes as many milliseconds as its line says.
struct Sleeper;

impl Service for Sleeper {
    type Session = ();
    type Event = ();
    const UPGRADE: Upgrade<Self> = Upgrade::CONNECTIONS;

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        let Some(line) = input.line(80)? else {
            return Ok(());
        };
        let (id, time) = (
            conn.id(),
            Duration::from_millis(str::from_utf8(line)?.parse()?),
        );
        conn.pause();
        let sleep = async move { coreloop::task::sleep(time).await };
        Ok(conn.worker().spawn_then(sleep, move |_, worker, _| {
            let _ = worker.stream(id).map(|mut stream| {
                stream.write("done\n");
                stream.resume();
            });
        })?)
    }
}

#[test]
fn a_connection_that_waits_for_a_task_is_answered_or_closed() {
    for (request, outcome) in [
        ("50\n", ("done\n", Status::Open)),
        ("5000\n", ("", Status::Closed)),
    ] {
        let server = start(None, "", |_| Ok(Sleeper));
        let client = server.connect();
        client.send(request);
        server.advance(MOMENT);
        server.upgrade(Default::default(), |_| Ok(Sleeper)).unwrap();
        server.advance(MINUTE);
        assert_eq!((&*client.read_text(), client.status()), outcome);
    }
}

#[test]
fn the_time_of_an_unfinished_frame_goes_on_counting() {
    let toml = "timeouts.frame = '5s'";
    for server in ledgers(toml) {
        let client = server.connect();
        client.send("cou");
        for _ in 0..2 {
            server.advance(2 * SECOND);
            upgrade(&server, toml);
        }
        assert_eq!(client.status(), Status::Open);
        server.advance(2 * SECOND);
        assert_eq!(client.status(), Status::Closed);
    }
}

#[test]
fn a_task_cannot_start_a_job_for_a_service_that_has_handed_over() {
    let ticks = Arc::default();
    let server = TestServer::from_server(clock_and_probe(1, &ticks), None).unwrap();
    let (outcomes, seen) = std::sync::mpsc::channel();
    server.with_service(0, |_: &mut Clock, worker| {
        let task = worker.spawn(async move {
            for _ in 0..2 {
                outcomes.send(task::spawn_blocking(|| ()).await).unwrap();
                task::sleep(5 * SECOND).await;
            }
        });
        assert!(task.is_ok());
    });
    server.advance(SECOND);
    server.upgrade_to(clock_and_probe(1, &ticks)).unwrap();
    server.advance(10 * SECOND);
    assert_eq!(
        Vec::from_iter(seen.try_iter()),
        [Ok(()), Err(Dropped::Refused)]
    );
}
