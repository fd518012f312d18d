//! Limits on bytes per second, and on connections per address.

use crate::harness::*;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

#[test]
fn rates_apply_under_tls() {
    let (authority, text) = (Authority::new(), "x".repeat(40_000));
    let server =
        Embedded::start(&authority.listener("[limits]\nread_rate = '100KB'\nwrite_rate = '100KB'"));
    let (mut client, start) = (authority.connect(server.address()), Instant::now());
    client.ping();
    assert_eq!(client.ask(&format!("echo {text};close")), text);
    client.expect_end();
    assert!(start.elapsed() >= millis(580));
}

#[test]
fn what_comes_with_the_end_of_a_handshake_counts_toward_the_read_rate() {
    let (authority, text) = (Authority::new(), "x".repeat(40_000));
    let server = Embedded::start(&authority.listener("[limits]\nread_rate = '100KB'"));
    let (mut client, start) = (authority.connect(server.address()), Instant::now());
    writeln!(client.conn.writer(), "echo {text}").unwrap();
    assert_eq!(client.line(), text);
    client.ping();
    assert!(start.elapsed() >= millis(290));
}

#[test]
fn a_service_can_lift_the_rates_of_one_connection() {
    let server = Embedded::start("[limits]\nread_rate = 1\nwrite_rate = 1");
    let (mut client, id) = server.connect();
    client.say(&format!("echo {};fill 100000", "x".repeat(1000)));
    client.expect_silence();
    server.on_conn(id, |conn| conn.set_read_rate(None));
    assert_eq!(client.take(1), b"x");
    server.on_conn(id, |conn| conn.set_write_rate(None));
    assert_eq!(client.line().len(), 999);
    client.expect_pattern(100_000);
}

#[test]
fn a_connection_that_is_held_back_lets_the_server_sleep() {
    let server = Process::probe("threads = 1\nlimits.write_rate = 1");
    let mut client = server.connect();
    client.say("fill 1000");
    client.take(1);
    server.await_sleep(100);
}

#[test]
fn an_address_gets_only_its_share_of_connections_across_workers() {
    let server = Embedded::start("threads = 2\nlimits.max_connections_per_ip = 2");
    let ((first, id), (mut second, _)) = (server.connect(), server.connect());
    for _ in 0..5 {
        // The reset may come before `connect` returns.
        if let Ok(mut refused) = TcpStream::connect(server.address()) {
            refused.set_read_timeout(Some(TIMEOUT)).unwrap();
            let error = refused.read(&mut [0]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
    }
    assert_eq!(server.call_log().opened.len(), 2);
    let elsewhere = SocketAddr::from(([127, 0, 0, 2], 0)).into();
    Client::prepared(server.address(), |socket| socket.bind(&elsewhere).unwrap()).ping();
    second.ping();
    first.reset();
    server.close_reason(id);
    server.on_worker(id.worker(), |_, _| ()); // Its turn has ended.
    server.connect().0.ping();
}
