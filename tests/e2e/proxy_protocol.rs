//! PROXY headers.

use crate::harness::*;
use std::io::Read;

const LISTEN: &str = "[[listen]]\naddress = '127.0.0.1:0'\nproxy_protocol = true\n";
const V1: &[u8] = b"PROXY TCP4 192.0.2.1 192.0.2.2 1000 443\r\n";

fn v2(command: u8, family: u8, body: &[u8]) -> Vec<u8> {
    let len = (body.len() as u16).to_be_bytes();
    [b"\r\n\r\n\0\r\nQUIT\n", &[command, family][..], &len, body].concat()
}

/// Says what [`V1`] does, with an extension of this size.
fn v2_with(extension: u16) -> Vec<u8> {
    let addresses = [192, 0, 2, 1, 192, 0, 2, 2, 3, 232, 1, 187, 4];
    v2(
        0x21,
        0x11,
        &[
            &addresses[..],
            &extension.to_be_bytes(),
            &vec![0; extension.into()],
        ]
        .concat(),
    )
}

#[track_caller]
fn expect_closed(mut client: Client) {
    let mut answer = Vec::new();
    if let Err(error) = client.reader().read_to_end(&mut answer) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    assert_eq!(answer, b"");
}

#[test]
fn the_service_sees_the_address_in_the_header_and_all_bytes_after_it() {
    let server = Embedded::start(LISTEN);
    let six = [
        &[0x20, 1, 0xd, 0xb8][..],
        &[0; 11],
        &[1],
        &[0; 15],
        &[1, 0, 9, 0, 80],
    ]
    .concat();
    for (header, peer) in [
        (V1.into(), Some("192.0.2.1:1000")),
        (
            b"PROXY TCP6 2001:db8::1 ::1 9 80\r\n".into(),
            Some("[2001:db8::1]:9"),
        ),
        (b"PROXY UNKNOWN\r\n".into(), None),
        (v2_with(0), Some("192.0.2.1:1000")),
        (v2_with(4096 - 31), Some("192.0.2.1:1000")),
        (v2(0x21, 0x21, &six), Some("[2001:db8::1]:9")),
        (v2(0x20, 0, &[]), None),
    ] {
        let mut client = Client::connect(server.address());
        client.send([&header[..], b"peer\n"].concat());
        assert_eq!(
            client.line(),
            peer.map_or(client.address().to_string(), Into::into)
        );
        client.ping();
    }
    let metrics = || server.running.metrics();
    wait_until("the count", || {
        metrics().sum("coreloop_received_bytes_total", &[]) == 7.0 * 15.0
    });
}

#[test]
fn a_header_that_names_no_client_leaves_the_real_address() {
    let server = Embedded::start(LISTEN);
    for header in [
        format!("PROXY UNKNOWN {}\r\n", "x".repeat(91)).into(),
        b"PROXY UNKNOWN \xff\r \n\r\n".into(),
        v2(0x20, 0x11, &[]),
        v2(0x20, 0x31, &[]),
        v2(0x20, 0xff, &[1; 5]),
        v2(0x20, 0x11, &[1; 12]),
        v2(0x21, 0x00, &[1; 3]),
        v2(0x21, 0x01, &[]),
        v2(0x21, 0x10, &[1; 12]),
        v2(0x21, 0x31, &[1; 216]),
    ] {
        let mut client = Client::connect(server.address());
        client.send([&header[..], b"peer\n"].concat());
        assert_eq!(client.line(), client.address().to_string());
    }
}

#[test]
fn a_header_may_be_split_anywhere() {
    let server = Embedded::start(LISTEN);
    for header in [V1.into(), v2_with(2)] {
        let mut client = Client::connect(server.address());
        for byte in header {
            client.send([byte]);
            (0..2).for_each(|_| server.on_worker(0, |_, _| ()));
        }
        assert_eq!(client.ask("peer"), "192.0.2.1:1000");
        assert_eq!(client.ask("local"), "192.0.2.2:443");
    }
}

#[test]
fn a_request_and_the_end_of_input_may_come_with_the_header() {
    let server = Process::probe(&format!("threads = 1\n{LISTEN}"));
    server.freeze();
    let mut client = server.connect();
    client.send([V1, b"echo last\n"].concat());
    client.end_output();
    server.signal(Signal::CONT);
    assert_eq!(client.line(), "last");
    client.expect_end();
}

#[test]
fn a_missing_or_malformed_header_closes_only_that_connection() {
    let server = Embedded::start(&format!("{LISTEN}[timeouts]\nhandshake = 'off'"));
    let mut good = Client::connect(server.address());
    good.send(V1);
    let headers = [
        b"echo hi\n".into(),
        b"\x16\x03\x01".into(),
        b"PROXY TCP4 192.0.2.1 192.0.2.2 70000 443\r\n".into(),
        b"PROXY TCP4 ::1 ::1 1 2\r\n".into(),
        b"PROXY TCP4 192.0.2.1\r\n".into(),
        b"PROXY TCP4 192.0.2.1 192.0.2.2 1000 443\n".into(),
        b"PROXY \r\n".into(),
        [b"PROXY TCP4 ", &[b'1'; 200][..]].concat(),
        b"PROXY TCP4 192.0.2.1 192.0.2.2 080 443\r\n".into(),
        b"PROXY TCP4 192.0.2.1 192.0.2.2 80 +443\r\n".into(),
        b"PROXY TCP4 192.0.2.01 192.0.2.2 80 443\r\n".into(),
        b"PROXY TCP4 192.0.2.1  192.0.2.2 80 443\r\n".into(),
        b"PROXY TCP4 192.0.2.1 192.0.2.2 80 443 \r\n".into(),
        b"PROXY TCP4 192.0.2.1 192.0.2.2 80 443\rx".into(),
        b"PROXY TCP6 192.0.2.1 192.0.2.2 80 443\r\n".into(),
        b"PROXY UDP4".into(),
        b"PROXY UNKNOWNS\r\n".into(),
        b"PROXY UNKNOWN\n".into(),
        format!("PROXY UNKNOWN {}\r\n", "x".repeat(92)).into(),
        v2(0x22, 0x11, &[0; 12]),
        v2(0x21, 0x41, &[0; 12]),
        v2(0x21, 0x13, &[0; 12]),
        v2(0x21, 0x21, &[0; 35]),
        v2(0x21, 0x31, &[0; 215]),
        v2(0x31, 0x11, &[0; 12]),
        v2(0x21, 0x11, &[0; 4]),
        v2_with(5000),
    ];
    for header in &headers {
        let client = Client::connect(server.address());
        client.send(header);
        expect_closed(client);
    }
    let halved = Client::connect(server.address());
    halved.send(&V1[..20]);
    halved.end_output();
    expect_closed(halved);
    good.ping();
    assert_eq!(server.call_log().opened.len(), 1);
    let closes = server
        .running
        .metrics()
        .sum("coreloop_closes_total", &[("reason", "proxy_header")]);
    assert_eq!(closes, headers.len() as f64 + 1.0);
}

#[test]
fn a_header_that_never_comes_times_out() {
    let server = Embedded::start(&format!("{LISTEN}[timeouts]\nhandshake = '50ms'"));
    expect_closed(Client::connect(server.address()));
    assert!(server.call_log().opened.is_empty());
}

#[test]
fn the_header_comes_before_tls() {
    let authority = Authority::new();
    let toml = authority
        .listener("")
        .replace("[listen.tls]", "proxy_protocol = true\n[listen.tls]");
    let server = Embedded::start(&toml);
    for header in [V1.into(), v2_with(9)] {
        for is_one_packet in [false, true] {
            let mut client = secure(
                Client::connect(server.address()),
                authority.client(),
                "localhost",
            );
            let mut first = header.clone();
            if is_one_packet {
                client.conn.write_tls(&mut first).unwrap();
            }
            std::io::Write::write_all(&mut client.sock, &first).unwrap();
            assert_eq!(client.ask("peer"), "192.0.2.1:1000");
        }
    }
}

#[test]
fn the_limit_per_address_and_the_log_see_the_real_client() {
    let server = Process::probe(&format!(
        "threads = 2\n{LISTEN}[limits]\nmax_connections_per_ip = 1\n[log]\nlevel = 'debug'"
    ));
    let from = |ip: &str| {
        let client = server.connect();
        client.send(format!("PROXY TCP4 {ip} 192.0.2.2 1000 443\r\n"));
        client
    };
    let mut clients = ["192.0.2.7", "192.0.2.8"].map(from);
    clients.iter_mut().for_each(Client::ping);
    expect_closed(from("192.0.2.7"));
    server.await_log("peer=192.0.2.8:1000");
}
