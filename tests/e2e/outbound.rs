//! Connections that the server opens. The probe executes their peers' commands as it does those of clients.

use crate::harness::*;
use coreloop::{Address, Endpoint};
use std::io;
use std::net::SocketAddr;
use std::sync::{Mutex, mpsc};
use std::time::Instant;

fn named(
    resolve: impl Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static,
) -> Endpoint {
    "backend.test:1"
        .parse::<Endpoint>()
        .unwrap()
        .resolver(resolve)
}

#[test]
fn what_is_written_before_the_connection_is_made_arrives() {
    let (server, upstream) = (Embedded::start("listen = []"), Upstream::new());
    let id = server.dial(&upstream.endpoint(), "hello\n");
    let mut peer = upstream.accept();
    assert_eq!(peer.line(), "hello");
    peer.ping();
    assert_eq!(server.call_log().ready, [id]);
    assert!(server.call_log().opened.is_empty());
    let ends = server.on_conn(id, |conn| (conn.peer(), conn.listener()));
    assert_eq!(ends, (Address::Tcp(upstream.address()), None));
    drop(peer);
    assert_eq!(server.close_reason(id), "PeerClosed");
}

#[test]
fn closing_before_the_connection_is_made_still_sends_the_output() {
    let (server, upstream) = (Embedded::start(""), Upstream::new());
    let endpoint = upstream.endpoint();
    server.on_worker(0, move |_, worker| {
        let mut stream = worker.connect(&endpoint, Default::default());
        stream.write("bye\n");
        stream.close();
    });
    let mut peer = upstream.accept();
    assert_eq!(peer.line(), "bye");
    peer.expect_end();
}

#[test]
fn the_system_resolves_a_name() {
    let (server, upstream) = (Embedded::start(""), Upstream::new());
    let name = format!("localhost:{}", upstream.address().port());
    server.dial(&name.parse().unwrap(), "");
    upstream.accept().ping();
}

#[test]
fn a_failure_names_the_endpoint_and_the_cause() {
    let (server, refusing) = (Embedded::start(""), Upstream::refusing());
    let folder = tempfile::tempdir().unwrap();
    let absent = format!("unix:{}/absent", folder.path().display());
    for (endpoint, cause) in [
        (refusing.endpoint(), "refused"),
        (absent.parse().unwrap(), "No such file"),
        (
            named(|_| Err(io::Error::other("no such name"))),
            "no such name",
        ),
        (named(|_| Ok(Vec::new())), "no address"),
        (named(|_| panic!("the resolver panics")), "panicked"),
    ] {
        let why = server.close_reason(server.dial(&endpoint, "lost\n"));
        for part in ["ConnectFailed", &endpoint.to_string(), cause] {
            assert_contains(&why, part);
        }
    }
    assert!(server.call_log().ready.is_empty());
}

#[test]
fn a_bad_endpoint_is_refused_by_name() {
    for address in ["no-port", "udp:127.0.0.1:53", "host:99999"] {
        assert_contains(
            &address.parse::<Endpoint>().unwrap_err().to_string(),
            address,
        );
    }
}

#[test]
fn connecting_and_resolving_time_out() {
    let server = Embedded::start("timeouts.connect = '50ms'");
    let (silent, _filler) = Upstream::silent();
    let (_release, held) = mpsc::channel::<()>();
    let held = Mutex::new(held);
    let stuck = named(move |_| Err(io::Error::other(held.lock().unwrap().recv().unwrap_err())));
    for (endpoint, step) in [
        (silent.endpoint(), "connecting"),
        (stuck, "resolving its name"),
    ] {
        let start = Instant::now();
        let why = server.close_reason(server.dial(&endpoint, ""));
        assert_contains(&why, &format!("{step} took longer than timeouts.connect"));
        assert!(start.elapsed() >= millis(40));
    }
}

#[test]
fn a_slow_resolver_holds_nobody_up_and_the_next_address_is_tried() {
    let (server, refusing, upstream) = (Embedded::start(""), Upstream::refusing(), Upstream::new());
    let (answer, answers) = mpsc::channel();
    let answers = Mutex::new(answers);
    server.dial(
        &named(move |_| Ok(answers.lock().unwrap().recv().unwrap())),
        "hello\n",
    );
    server.connect().0.ping();
    answer
        .send(vec![refusing.address(), upstream.address()])
        .unwrap();
    assert_eq!(upstream.accept().line(), "hello");
}

#[test]
fn the_address_after_a_silent_one_is_tried() {
    let server = Embedded::start("timeouts.connect = '1s'");
    let ((silent, _filler), upstream) = (Upstream::silent(), Upstream::new());
    let addresses = vec![silent.address(), upstream.address()];
    server.dial(&named(move |_| Ok(addresses.clone())), "hello\n");
    assert_eq!(upstream.accept().line(), "hello");
}

#[test]
fn reconnect_backs_off_until_the_peer_is_there() {
    let (server, upstream) = (Embedded::start(""), Upstream::refusing());
    let endpoint = upstream.endpoint().backoff(millis(20), millis(80));
    let again = endpoint.clone();
    server.on_worker(0, |probe, _| probe.reconnect_to = Some(again));
    let start = Instant::now();
    server.dial(&endpoint, "");
    wait_until("four failures", || server.call_log().closed.len() >= 4);
    assert!(start.elapsed() >= millis(10 + 20 + 40));
    upstream.listen();
    upstream.accept().ping();
    upstream.accept().ping();
}

#[test]
fn a_shutdown_does_not_wait_for_a_reconnect() {
    let (server, upstream) = (
        Embedded::start("timeouts.drain = '60s'"),
        Upstream::refusing(),
    );
    let endpoint = upstream.endpoint().backoff(4 * TIMEOUT, 4 * TIMEOUT);
    let again = endpoint.clone();
    server.on_worker(0, |probe, _| probe.reconnect_to = Some(again));
    server.close_reason(server.dial(&endpoint, ""));
    let start = Instant::now();
    server.stop().unwrap();
    assert!(start.elapsed() < TIMEOUT);
}

#[test]
fn outbound_connections_are_drained_after_the_clients_of_all_workers() {
    let server = Embedded::start("threads = 2\ndispatch = 'round-robin'\ntimeouts.drain = '60s'");
    let upstream = Upstream::new();
    let id = server.dial(&upstream.endpoint(), "");
    let mut peer = upstream.accept();
    let mut clients = [server.connect(), server.connect()];
    clients.sort_by_key(|(_, id)| id.worker());
    let [(mut quiet, _), (mut busy, _)] = clients;
    quiet.ping();
    peer.ping();
    busy.say("defer");
    let [reply] = server.replies();
    server.running.shutdown();
    quiet.expect_end();
    drop(quiet);
    peer.expect_silence();
    peer.ping();
    reply.send("answer\n");
    assert_eq!(busy.line(), "answer");
    drop(busy);
    peer.expect_end();
    assert_eq!(server.close_reason(id), "Shutdown");
    drop(peer);
    server.stop().unwrap();
}

#[test]
fn an_outbound_connection_reads_while_it_is_congested() {
    let (server, upstream) = (Embedded::start(""), Upstream::new());
    server.dial(&upstream.endpoint(), "");
    let peer = upstream.accept();
    peer.say(&format!("fill {}\ndefer", 32 * MIB));
    let _delivered = server.replies::<1>();
}
