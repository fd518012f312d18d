//! TLS connections through upgrades, whose sessions stay in the process that made the handshake.

use crate::harness::*;
use coreloop_tests::pattern;
use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;

fn secured(more: &str, tls: &str) -> (Process, Authority) {
    let authority = Authority::new();
    let toml = format!("threads = 2\n{more}\n{}", authority.listener(tls));
    (Program::new(LEDGER).config(&toml).started(), authority)
}

#[test]
fn a_client_keeps_its_address_certificate_and_output_and_its_process_ends_with_it() {
    let (mut server, authority) = secured("", "client_ca = '$/ca.pem'");
    authority.issue("ann");
    let config = authority.client_with(rustls::ALL_VERSIONS, Some((&authority, "ann")));
    let mut client = secure(
        Client::with_small_buffers(server.address()),
        config,
        "localhost",
    );
    let about = client.ask("about");
    assert_contains(&about, r#"Some((Some("localhost"), None, Some([48, "#);
    client.say("fill 3000000");
    client.sock.peek(&mut [0]).unwrap();
    client.write_all(b"cou").unwrap();
    let first = server.hand_over();
    for part in pattern(3_000_000).chunks(1_000_000) {
        let mut bytes = vec![0; part.len()];
        client.read_exact(&mut bytes).unwrap();
        assert!(bytes == part, "the bytes differ");
        server.hand_over();
    }
    // The processes in between have ended, so the relay is no chain.
    server.await_process_tree(2);
    assert_eq!([client.ask("nt"), client.ask("about")], ["1".into(), about]);
    let long = "x".repeat(500_000);
    assert!(client.ask(&format!("echo {long}")) == long);
    client.say("close");
    client.expect_end();
    drop(client);
    assert_eq!(server.exit_code_of(first), Some(0));
}

#[test]
fn a_handshake_that_is_under_way_finishes_after_two_upgrades() {
    let (mut server, authority) = secured("", "");
    let mut client = authority.connect(server.address());
    client.conn.write_tls(&mut client.sock).unwrap();
    client.sock.peek(&mut [0]).unwrap();
    server.hand_over();
    server.hand_over();
    assert_contains(&client.ask("about"), r#"Some((Some("localhost")"#);
}

#[test]
fn the_service_hears_how_each_connection_has_ended() {
    let (mut server, authority) = secured("", "");
    let [mut clean, mut cut, mut garbled, reset, mut aborted] =
        ["clean", "cut", "garbled", "reset", "aborted"].map(|name| {
            let mut client = authority.connect(server.address());
            client.ask(&format!("name {name}"));
            client
        });
    let first = server.hand_over();
    clean.conn.send_close_notify();
    clean.flush().unwrap();
    clean.expect_end();
    cut.say("echo last");
    cut.sock.shutdown(Shutdown::Write).unwrap();
    assert_eq!(cut.line(), "last");
    garbled
        .sock
        .write_all(&[b"\x17\x03\x03\0\x20", &[0; 32][..]].concat())
        .unwrap();
    socket2::SockRef::from(&reset.sock)
        .set_linger(Some(millis(0)))
        .unwrap();
    drop(reset);
    aborted.say("abort");
    assert_eq!(
        aborted.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
    for (name, why) in [
        ("clean", "PeerClosed"),
        ("cut", "Truncated"),
        ("garbled", "Tls"),
        ("reset", "Io"),
    ] {
        wait_until(name, || {
            server
                .lines(&format!("name={name:?}"))
                .iter()
                .any(|line| line.contains(why))
        });
    }
    drop((clean, cut, garbled));
    assert_eq!(server.exit_code_of(first), Some(0));
}

#[test]
fn a_failed_upgrade_leaves_direct_and_relayed_connections_as_they_were() {
    let (mut server, authority) = secured("", "");
    let mut relayed = authority.connect(server.address());
    relayed.ping();
    server.hand_over();
    let mut direct = authority.connect(server.address());
    direct.ping();
    let load = Load::default()
        .with(move || relayed.ping())
        .with(move || direct.ping());
    server.write("fail-in-session", "");
    server.fail_to_upgrade();
    server.remove("fail-in-session");
    load.progress();
    server.hand_over();
    load.finish();
    server.await_process_tree(1);
}

#[test]
fn a_relay_ends_at_its_time_limit_and_with_the_process_that_serves() {
    for (limit, signal) in [
        ("'50ms'", None),
        ("'off'", Some(Signal::KILL)),
        ("'off'", Some(Signal::TERM)),
    ] {
        let (mut server, authority) = secured(&format!("timeouts.tls_relay = {limit}"), "");
        let mut client = authority.connect(server.address());
        client.ping();
        let first = server.hand_over();
        signal.inspect(|&signal| server.signal(signal));
        assert_eq!(client.read(&mut [0]).is_ok(), signal == Some(Signal::TERM));
        drop(client);
        assert_eq!(server.exit_code_of(first), Some(0));
    }
}

#[test]
fn a_session_is_resumed_after_an_upgrade_unless_the_authorities_have_changed() {
    let (mut server, authority) = secured("", "client_ca = '$/ca.pem'\nclient_cert = 'optional'");
    let config = std::sync::Arc::new(authority.client());
    let is_resumed = |server: &Process| {
        let mut client = secure(server.connect(), config.clone(), "localhost");
        client.ping();
        client.conn.handshake_kind() == Some(rustls::HandshakeKind::Resumed)
    };
    assert!(!is_resumed(&server));
    server.hand_over();
    assert!(is_resumed(&server));
    std::fs::copy(Authority::new().path("ca.pem"), authority.path("ca.pem")).unwrap();
    server.hand_over();
    assert!(!is_resumed(&server));
}

#[test]
fn a_listeners_own_write_timeout_holds_in_the_relay() {
    let (mut server, authority) = secured("", "[listen.timeouts]\nwrite = '1s'");
    let config = authority.client();
    let mut client = secure(
        Client::with_small_buffers(server.address()),
        config,
        "localhost",
    );
    client.ask("name stalled");
    server.hand_over();
    client.say("fill 20000000");
    server.await_log("WriteTimeout");
}

#[test]
fn a_slow_client_gets_all_its_output_after_the_service_has_closed_and_stopped() {
    for len in [100_000, 3_000_000] {
        let (mut server, authority) = secured("limits.write_high_water = '8MiB'", "");
        let config = authority.client();
        let mut client = secure(
            Client::with_small_buffers(server.address()),
            config,
            "localhost",
        );
        client.ping();
        server.hand_over();
        client.say(&format!("fill {len}\nclose"));
        client.sock.peek(&mut [0]).unwrap();
        server.hand_over();
        server.signal(Signal::TERM);
        std::thread::sleep(millis(2500));
        let mut bytes = Vec::new();
        client.read_to_end(&mut bytes).unwrap();
        assert!(bytes == pattern(len), "the bytes differ");
    }
}

#[test]
fn an_upload_that_was_cut_off_still_reaches_a_slow_upstream() {
    for is_reset in [false, true] {
        let upstream = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        socket2::SockRef::from(&upstream)
            .set_recv_buffer_size(4096)
            .unwrap();
        let (authority, address) = (Authority::new(), upstream.local_addr().unwrap());
        let app = format!("[app]\nupstream = ['{address}']\ncheck_interval = '1h'");
        let mut server = Program::new(env!("CARGO_BIN_EXE_tested-proxy"))
            .config(&format!("threads = 1\n{}{app}", authority.listener("")))
            .started();
        let mut client = authority.connect(server.address());
        client.write_all(&pattern(20_000)).unwrap();
        client.flush().unwrap();
        let is_no_check = |socket: &std::net::TcpStream| socket.peek(&mut [0]).unwrap() > 0;
        let mut slow = upstream.incoming().flatten().find(is_no_check).unwrap();
        std::thread::sleep(millis(200));
        match is_reset {
            true => socket2::SockRef::from(&client.sock).set_linger(Some(millis(0))),
            false => client.sock.shutdown(Shutdown::Write),
        }
        .unwrap();
        let _half_closed = (!is_reset).then_some(client);
        std::thread::sleep(millis(200));
        let first = server.hand_over();
        server.hand_over();
        let mut bytes = Vec::new();
        let end = slow.read_to_end(&mut bytes);
        assert!(bytes == pattern(20_000), "{} bytes have come", bytes.len());
        assert_eq!(end.unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(server.exit_code_of(first), Some(0));
    }
}
