//! Connections that the service makes, and relays.

use crate::harness::*;
use coreloop::testing::{Peer, Status};
use coreloop::{ConnId, Endpoint};
use coreloop_tests::{Session, pattern};

fn dial(server: &ProbeServer, to: &Endpoint) -> ConnId {
    server.with(0, |_, worker| worker.connect(to, Session::default()).id())
}

#[test]
fn reconnects_back_off_until_a_connection_has_lasted() {
    for server in probes("") {
        let to = "db:1"
            .parse::<Endpoint>()
            .unwrap()
            .backoff(MINUTE, 4 * MINUTE);
        server.with(0, |probe, _| probe.reconnect_to = Some(to.clone()));
        dial(&server, &to);
        for most in [1, 2, 4, 4].map(|n| n * 60) {
            let (failures, mut waited) = (server.closes().len(), 0);
            while server.closes().len() == failures {
                server.advance(5 * SECOND);
                waited += 5;
            }
            assert!((most / 2..=most).contains(&waited), "{waited} of {most}");
        }
        assert!(
            server
                .closes()
                .iter()
                .all(|why| why.starts_with("ConnectFailed"))
        );
        let backend = server.listen("db:1");
        server.advance(5 * MINUTE);
        ping(&backend.accept().unwrap());
        server.advance(MINUTE / 2 - MOMENT);
        assert!(backend.accept().is_none());
        server.advance(MINUTE / 2 + MOMENT);
        assert!(backend.accept().is_some());
    }
}

/// A client and an upstream, each relayed to the other.
fn relay(server: &ProbeServer) -> [Peer; 2] {
    let (backend, client) = (server.listen("db:1"), server.connect());
    let upstream = dial(server, &"db:1".parse().unwrap());
    server.on_conn(0, |conn| {
        let id = conn.id();
        conn.relay_to(upstream).unwrap();
        conn.worker()
            .stream(upstream)
            .unwrap()
            .relay_to(id)
            .unwrap();
    });
    [client, backend.accept().unwrap()]
}

#[test]
fn a_relay_carries_bulk_both_ways_at_once() {
    for server in probes("threads = 1") {
        let ends = relay(&server);
        ends.iter().for_each(|end| end.send(pattern(150_000)));
        assert!(ends.iter().all(|end| end.read_bytes() == pattern(150_000)));
    }
}

#[test]
fn a_relay_holds_little_while_one_direction_is_blocked() {
    for server in probes("threads = 1") {
        let [client, upstream] = relay(&server);
        upstream.stop_reading();
        client.send(pattern(600_000));
        upstream.send("the other way");
        assert_eq!(client.read_text(), "the other way");
        assert!(metric(&server, "buffered_bytes", &[]) <= 200_000);
        upstream.resume_reading();
        assert!(upstream.read_bytes() == pattern(600_000));
    }
}

#[test]
fn outbound_connections_are_drained_after_the_clients() {
    for server in probes("") {
        let (backend, client) = (server.listen("db:1"), server.connect());
        dial(&server, &"db:1".parse().unwrap());
        let upstream = backend.accept().unwrap();
        ping(&upstream);
        client.send("pause\n");
        server.shutdown();
        server.advance(10 * SECOND);
        assert_eq!(upstream.status(), Status::Open);
        client.reset();
        assert_eq!(upstream.status(), Status::Closed);
    }
}
