//! Each thing that a test can do to a `TestServer`.

use crate::harness::*;
use coreloop::testing::{Status, TestServer};
use coreloop_tests::{Probe, Session, pattern};
use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

#[test]
fn without_a_seed_a_send_is_dealt_with_before_it_returns() {
    let server = ProbeServer::start(None, "");
    let call_log = server.with(0, |probe, _| probe.call_log.clone());
    let client = server.connect();
    client.send("defer\n");
    assert_eq!(call_log.lock().unwrap().replies.len(), 1);
}

#[test]
fn clients_have_addresses_of_their_own_and_spread_over_two_workers() {
    for server in probes("") {
        let [a, b] = [server.connect(), server.connect()];
        assert_ne!(a.address().ip(), b.address().ip());
        assert_eq!(
            server.call_log().opened[1].1.socket_addr(),
            Some(b.address())
        );
        assert_ne!(ask(&a, "worker"), ask(&b, "worker"));
        assert_eq!(server.with(0, |_, worker| worker.count()), 2);
    }
}

#[test]
fn every_way_to_dispatch_uses_all_workers() {
    for dispatch in ["least-connections", "round-robin", "ip-hash", "reuseport"] {
        let server = ProbeServer::start(None, &format!("dispatch = '{dispatch}'"));
        let clients = [(); 32].map(|()| server.connect());
        let workers = clients.each_ref().map(|client| ask(client, "worker"));
        assert!(
            workers.iter().any(|worker| *worker != workers[0]),
            "{dispatch}"
        );
    }
}

#[test]
fn a_client_chooses_its_listener_and_address() {
    let toml = "[[listen]]\nname = 'a'\naddress = '127.0.0.1:1'\n\
                [[listen]]\nname = 'b'\naddress = '127.0.0.1:2'";
    let (server, from) = (
        ProbeServer::start(None, toml),
        "192.0.2.1:9".parse().unwrap(),
    );
    let _client = server.connect_to("b", Some(from));
    server.on_conn(0, |conn| {
        assert_eq!(conn.listener(), conn.worker().listener("b").ok());
        assert_eq!(conn.peer().socket_addr(), Some(from));
    });
}

#[test]
fn a_reset_and_a_drop_reach_the_service() {
    for server in probes("") {
        let client = server.connect();
        client.reset();
        assert_eq!(client.status(), Status::Reset);
        assert!(server.closes()[0].contains("ConnectionReset"));
        drop(server.connect());
        assert_eq!(server.closes()[1], "PeerClosed");
        assert_eq!(metric(&server, "connections", &[]), 0);
    }
}

#[test]
fn output_for_a_dropped_client_resets_its_connection() {
    for server in probes("") {
        server.connect().send("blocks 1000000\n");
        assert!(server.closes()[0].starts_with("Io"));
    }
}

#[test]
fn a_client_that_stops_reading_gets_nothing_until_it_resumes() {
    for server in probes("") {
        let client = server.connect();
        client.stop_reading();
        assert_eq!(ask(&client, "echo late;close"), "");
        assert_eq!(client.status(), Status::Open);
        client.resume_reading();
        assert_eq!(client.read_text(), "late\n");
        assert_eq!(client.status(), Status::Closed);
    }
}

#[test]
fn an_endless_reply_comes_to_rest_between_reads() {
    let server = ProbeServer::start(None, "");
    let client = server.connect();
    client.send("blocks 1000000\n");
    assert!([client.read_bytes(), client.read_bytes()].concat() == pattern(32 << 20));
}

#[test]
fn a_peer_reads_and_writes_as_a_socket_that_does_not_block() {
    for server in probes("") {
        let (mut client, mut aborted) = (server.connect(), server.connect());
        assert_eq!(
            client.read(&mut [0]).unwrap_err().kind(),
            ErrorKind::WouldBlock
        );
        writeln!(client, "echo all;close").unwrap();
        assert_eq!(std::io::read_to_string(&mut client).unwrap(), "all\n");
        writeln!(aborted, "abort").unwrap();
        assert_eq!(
            aborted.read(&mut [0]).unwrap_err().kind(),
            ErrorKind::ConnectionReset
        );
    }
}

#[test]
fn no_event_is_lost_however_many_are_sent_at_once() {
    let server = ProbeServer::start(Some(0), "");
    (0..100_000).for_each(|n| server.send(1, n));
    assert!(server.events(1).into_iter().eq(0..100_000));
    assert_eq!(server.events(0), []);
}

#[test]
fn time_passes_only_when_told_to() {
    for server in probes("") {
        let start = server.with(1, |_, worker| worker.now());
        ping(&server.connect());
        assert_eq!(server.elapsed(), Duration::ZERO);
        server.advance(HOUR);
        assert_eq!(server.elapsed(), HOUR);
        assert_eq!(server.with(1, |_, worker| worker.now()) - start, HOUR);
    }
}

#[test]
fn all_the_time_there_is_can_pass() {
    let server = ProbeServer::start(None, "");
    let client = server.connect();
    client.send("later 1000 echo late\n");
    server.advance(Duration::MAX);
    assert_eq!(client.read_text(), "late\n");
    ping(&client);
}

#[test]
fn a_backend_takes_what_the_factory_connects_to_until_it_is_dropped() {
    for seed in seeds() {
        let server = start(seed, "listen = []", |worker| {
            worker
                .connect(&"db:1".parse()?, Session::default())
                .write("hello");
            Ok(Probe::default())
        });
        let backend = server.listen("db:1");
        let accepted = backend.accept().unwrap();
        assert_eq!(accepted.read_text(), "hello");
        assert_eq!(metric(&server, "connections", &[("direction", "out")]), 2);
        drop(backend);
        assert_eq!(metric(&server, "connections", &[("direction", "out")]), 1);
        ping(&accepted);
    }
}

#[test]
fn a_factory_that_fails_is_reported() {
    let failed = TestServer::<Probe>::new("".parse().unwrap(), |_| Err("no database".into()));
    assert!(failed.unwrap_err().to_string().contains("no database"));
}

#[test]
#[should_panic(expected = "will never happen")]
fn a_stop_that_nothing_can_finish_panics() {
    let server = ProbeServer::start(None, "timeouts.drain = 'off'");
    let client = server.connect();
    client.send("pause\n");
    let _ = server.stop();
}

#[test]
#[should_panic(expected = "will never happen")]
fn a_stop_that_nothing_can_finish_panics_though_a_timer_repeats() {
    let server = ProbeServer::start(None, "timeouts.drain = 'off'");
    let client = server.connect();
    client.send("tick 1000;pause\n");
    let _ = server.stop();
}

#[test]
#[should_panic(expected = "a callback has panicked")]
fn a_panic_in_a_callback_fails_the_test() {
    let server = ProbeServer::start(None, "");
    server.with(0, |_, worker| {
        worker.after(Duration::from_secs(1), |_, _| panic!("a failed assertion"))
    });
    server.advance(Duration::from_secs(1));
}
