//! Datagrams, which the probe echoes.

use crate::harness::*;
use coreloop_tests::pattern;
use std::collections::HashSet;
use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};

const LISTEN: &str = "listen = ['udp:127.0.0.1:0']";

/// A socket that receives only from `server`.
pub(crate) fn client(server: SocketAddr) -> UdpSocket {
    let socket = UdpSocket::bind(if server.is_ipv4() {
        "127.0.0.1:0"
    } else {
        "[::1]:0"
    })
    .unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket.connect(server).unwrap();
    socket
}

#[track_caller]
pub(crate) fn receive(socket: &UdpSocket) -> Vec<u8> {
    let mut bytes = vec![0; 1 << 16];
    let len = socket.recv(&mut bytes).unwrap();
    bytes.truncate(len);
    bytes
}

#[track_caller]
pub(crate) fn expect_echo(socket: &UdpSocket, len: usize) {
    socket.send(&pattern(len)).unwrap();
    assert!(receive(socket) == pattern(len), "{len} bytes differ");
}

#[test]
fn the_smallest_and_the_largest_datagram_arrive_whole() {
    let server = Embedded::start(LISTEN);
    let socket = client(server.address());
    for len in [0, 65_507, 0, 1] {
        expect_echo(&socket, len);
    }
    let (_, peer) = server.call_log().datagrams[0];
    assert_eq!(peer.address(), socket.local_addr().unwrap());
    let too_large = server.on_worker(0, move |_, worker| worker.send_to(&peer, pattern(65_508)));
    assert_eq!(too_large.unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn on_a_wildcard_address_the_reply_comes_from_the_address_that_was_asked() {
    let server = Embedded::start("listen = ['udp:0.0.0.0:0']");
    for last in [1, 2, 77] {
        let socket = client(([127, 0, 0, last], server.address().port()).into());
        expect_echo(&socket, 10);
        let (_, peer) = server.call_log().datagrams.pop().unwrap();
        server
            .on_worker(0, move |_, worker| {
                (0..3).try_for_each(|n| worker.send_to(&peer, [n]))
            })
            .unwrap();
        (0..3).for_each(|n| assert_eq!(receive(&socket), [n]));
    }
}

#[test]
fn ipv6_works() {
    if UdpSocket::bind("[::1]:0").is_err() {
        return skip("UDP over IPv6", "there is no ::1");
    }
    for host in ["[::1]", "[::]"] {
        let server = Embedded::start(&format!("listen = ['udp:{host}:0']"));
        let socket = client(
            format!("[::1]:{}", server.address().port())
                .parse()
                .unwrap(),
        );
        for len in [0, 64, 65_527] {
            expect_echo(&socket, len);
        }
    }
}

#[test]
fn datagrams_of_one_turn_arrive_separately_and_in_order() {
    let server = Embedded::start(LISTEN);
    let socket = client(server.address());
    expect_echo(&socket, 1);
    let (_, peer) = server.call_log().datagrams[0];
    let repeated = [
        [64; 60].as_slice(),
        &[0; 3],
        &[1200; 5],
        &[1201; 2],
        &[1; 2],
    ]
    .concat();
    for lengths in [repeated, Vec::from_iter(0..80)] {
        let datagrams = Vec::from_iter(lengths.into_iter().zip(0..).map(|(len, n)| vec![n; len]));
        let copy = datagrams.clone();
        server
            .on_worker(0, move |_, worker| {
                copy.iter()
                    .try_for_each(|bytes| worker.send_to(&peer, bytes))
            })
            .unwrap();
        datagrams
            .iter()
            .for_each(|bytes| assert_eq!(&receive(&socket), bytes));
    }
}

#[test]
fn a_burst_of_more_than_a_batch_is_answered() {
    let server = Embedded::start(LISTEN);
    let socket = client(server.address());
    let sender = socket.try_clone().unwrap();
    server.on_worker(0, move |_, _| {
        (0..150).for_each(|n| _ = sender.send(&[n; 8]).unwrap())
    });
    (0..150).for_each(|n| assert_eq!(receive(&socket), [n; 8]));
}

#[test]
fn every_worker_serves_and_can_answer_any_peer() {
    let server = Embedded::start(&format!("threads = 3\n{LISTEN}"));
    let sockets = Vec::from_iter((0..80).map(|_| client(server.address())));
    sockets.iter().for_each(|socket| expect_echo(socket, 5));
    let seen = server.call_log().datagrams.clone();
    assert_eq!(
        HashSet::<_>::from_iter(seen.iter().map(|(worker, _)| worker)).len(),
        3
    );
    let (home, peer) = seen[0];
    server
        .on_worker((home + 1) % 3, move |_, worker| {
            worker.send_to(&peer, "later")
        })
        .unwrap();
    assert_eq!(receive(&sockets[0]), b"later");
}

#[test]
fn a_broadcast_is_delivered_once_however_many_workers_there_are() {
    for host in ["0.0.0.0", "127.255.255.255"] {
        let server = Embedded::start(&format!("threads = 3\nlisten = ['udp:{host}:0']"));
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_broadcast(true).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        for n in 0..20 {
            let everybody = ("127.255.255.255", server.address().port());
            socket.send_to(&[n], everybody).unwrap();
            assert_eq!(receive(&socket), [n], "on {host}");
        }
        assert_eq!(server.call_log().datagrams.len(), 20);
    }
}

#[test]
fn the_server_can_speak_first_and_outlives_a_datagram_that_the_kernel_refuses() {
    let server = Embedded::start(LISTEN);
    let socket = client(server.address());
    let address = socket.local_addr().unwrap();
    server.on_worker(0, move |_, worker| {
        let listener = worker.listener("main").unwrap();
        let no_port = SocketAddr::new(address.ip(), 0);
        for to in [no_port, no_port, address] {
            worker
                .send_to(&worker.udp_peer(listener, to).unwrap(), "first")
                .unwrap();
        }
        assert_eq!(worker.udp_peer(listener, "[::1]:1".parse().unwrap()), None);
    });
    assert_eq!(receive(&socket), b"first");
}

#[test]
fn a_panic_costs_one_datagram() {
    let server = Embedded::start(LISTEN);
    server.on_worker(0, |probe, _| probe.panic_in = Some("on_datagram"));
    let socket = client(server.address());
    socket.send(b"lost").unwrap();
    expect_echo(&socket, 5);
}

#[test]
fn a_second_server_on_the_port_is_refused_by_address() {
    let server = Embedded::start(&format!("threads = 2\n{LISTEN}"));
    let address = server.running.address().to_string();
    assert_contains(
        &start_error(&format!("threads = 2\nlisten = ['{address}']")),
        &address,
    );
}
