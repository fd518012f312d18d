//! Several services in one real server, and the example that shows them.

use crate::harness::resp::store;
use crate::harness::*;
use coreloop::{Conn, Input, Result, Server, Service};
use coreloop_tests::{Probe, Session};
use std::fs;
use std::net::SocketAddr;

/// The example on free ports, with its text and its binary address.
fn example(redis: SocketAddr, report: &str) -> (Process, [SocketAddr; 2]) {
    let toml = include_str!("../../examples/examples/services/server.toml")
        .replace("127.0.0.1:7000", &redis.to_string())
        .replace(":7001", ":0")
        .replace(":7002", ":0")
        .replace("0 3 * * *", report);
    let server = Program::new(env!("CARGO_BIN_EXE_tested-services"))
        .config(&toml)
        .started();
    let addresses = server.announced("listen");
    let addresses = addresses.split_once(',').unwrap();
    (
        server,
        [addresses.0, addresses.1].map(|address| address.parse().unwrap()),
    )
}

#[test]
fn the_example_counts_in_two_protocols_and_follows_its_blocklist() {
    let redis = store(1);
    let (server, addresses) = example(redis.address(), "0 3 1 1 *");
    let [mut text, mut binary] = addresses.map(Client::connect);
    assert_eq!(text.ask("ann"), "1");
    binary.send(b"\0\x03ann");
    assert_eq!(binary.take(8), 2i64.to_be_bytes());

    server.write("new.txt", "bob\r\n");
    fs::rename(server.path("new.txt"), server.path("blocked.txt")).unwrap();
    wait_until("the blocklist", || {
        text.ask("bob") == "error: that name is blocked"
    });
    wait_until("the blocklist", || {
        binary.send(b"\0\x03bob");
        binary.take(8) == [0xff; 8]
    });
    drop(redis);
    assert_contains(&text.ask("ann"), "error: Redis is unavailable");
    let threads = server.threads("status", "Name").into_iter();
    assert_eq!(
        threads
            .filter(|(name, _)| !name.starts_with("worker-"))
            .count(),
        2
    );
}

#[test]
fn the_example_reports_on_its_schedule() {
    let redis = store(1);
    assert_eq!(redis.connect().call("SET visits-today 41"), "+OK");
    let (server, _) = example(redis.address(), "* * * * * *");
    server.await_log("daily report visits=41");
}

/// Hands a client to the probe if its first byte is a letter, without taking that byte.
struct Sniffer;

impl Service for Sniffer {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), _: &mut Input) -> Result {
        conn.write("sniffed\n");
        conn.hand_to::<Probe>(Session::default())
    }
}

#[test]
fn a_connection_keeps_its_tls_when_it_is_handed_over() {
    let authority = Authority::new();
    let server = Server::new(settings(&authority.listener("")))
        .on("main", |_| Ok(Sniffer))
        .service(|_| Ok(Probe::default()));
    let running = server.start_services().unwrap();
    let mut client = authority.connect(running.address().socket_addr().unwrap());
    assert_eq!([client.ask("echo hi"), client.line()], ["sniffed", "hi"]);
    assert_eq!(running.handles::<Probe>().unwrap()[0].connection_count(), 1);
}

#[test]
fn clients_that_use_up_the_descriptors_of_one_listener_leave_some_for_another() {
    for dispatch in ["least-connections", "reuseport"] {
        let toml = format!(
            "threads = 2\ndispatch = '{dispatch}'\nlisten = ['127.0.0.1:0', '127.0.0.1:0']"
        );
        let server = Program::after_script("ulimit -n 100", PROBE)
            .config(&toml)
            .started();
        let flood = [(); 120].map(|()| server.connect());
        server.await_log("at limits.max_connections");
        let internal = server
            .announced("listen")
            .split_once(',')
            .unwrap()
            .1
            .parse()
            .unwrap();
        [(); 3]
            .map(|()| Client::connect(internal))
            .iter_mut()
            .for_each(Client::ping);
        drop(flood);
    }
}

#[test]
fn the_drain_hook_and_the_metrics_tell_an_upgrade_from_a_stop() {
    let mut server = Program::linked(PROBE).serve(&format!("threads = 1\n{ADMIN}"));
    let count = |server: &Process, name| metric(server.admin(), &format!("coreloop_{name}"));
    server.deploy("/bin/false");
    server.fail_to_upgrade();
    assert_eq!(count(&server, r#"upgrades_total{outcome="failed""#), 1.0);
    server.deploy(PROBE);
    server.upgrade();
    assert_eq!(count(&server, r#"upgrades_total{outcome="ok""#), 1.0);
    server.terminate();
    let reasons = server.lines("on_drain_start");
    assert!(
        reasons[0].ends_with("why=Upgrade") && reasons[1].ends_with("why=Stop"),
        "{reasons:?}"
    );
}
