//! TLS on a listener.

use crate::harness::*;
use rustls::version::{TLS12, TLS13};
use rustls::{AlertDescription, HandshakeKind};
use std::io::{Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Instant;
use std::{fs, thread};

fn start(more: &str) -> (Authority, Embedded) {
    let authority = Authority::new();
    let server = Embedded::start(&authority.listener(more));
    (authority, server)
}

#[track_caller]
fn alert(mut client: TlsClient) -> AlertDescription {
    let error = client.read(&mut [0]).unwrap_err();
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::AlertReceived(alert)) => *alert,
        _ => panic!("no alert, but {error:?}"),
    }
}

#[test]
fn both_versions_are_spoken_and_end_with_close_notify() {
    let (authority, server) = start("");
    for version in [&TLS12, &TLS13] {
        let config = authority.client_with(&[version], None);
        let mut client = secure(Client::connect(server.address()), config, "localhost");
        assert_eq!(client.ask("echo bye;close"), "bye");
        assert_eq!(client.conn.protocol_version(), Some(version.version));
        client.expect_end();
    }
}

#[test]
fn the_name_that_is_asked_for_chooses_the_certificate() {
    let authority = Authority::new();
    let _ = ["a.test", "b.test"].map(|name| authority.issue(name));
    let server = Embedded::start(&authority.listener(
        "sni = [{ cert = '$/a.test.pem', key = '$/a.test.key' }, { cert = '$/b.test.pem', key = '$/b.test.key' }]",
    ));
    for (n, name) in ["b.test", "localhost", "a.test"].into_iter().enumerate() {
        let mut client = secure(Client::connect(server.address()), authority.client(), name);
        client.ping();
        let seen = server.on_conn(server.opened(n), |conn| {
            conn.tls()?.server_name().map(String::from)
        });
        assert_eq!(seen.as_deref(), Some(name));
    }
}

#[test]
fn the_server_picks_its_preferred_protocol_and_refuses_strangers() {
    let (authority, server) = start("alpn = ['h2', 'http/1.1']");
    let offering = |protocols: &[&str]| {
        let mut config = authority.client();
        config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
        secure(Client::connect(server.address()), config, "localhost")
    };
    let mut client = offering(&["http/1.1", "h2"]);
    client.ping();
    assert!(
        server.on_conn(server.opened(0), |conn| conn.tls().unwrap().alpn()
            == Some(b"h2"))
    );
    offering(&[]).ping();
    assert_eq!(
        alert(offering(&["gopher"])),
        AlertDescription::NoApplicationProtocol
    );
}

#[test]
fn client_certificates_are_verified() {
    for policy in ["required", "optional"] {
        let (authority, server) =
            start(&format!("client_ca = '$/ca.pem'\nclient_cert = '{policy}'"));
        let (certificate, stranger) = (authority.issue("alice"), Authority::new());
        let showing = |identity| {
            let config = authority.client_with(&[&TLS13], identity);
            secure(Client::connect(server.address()), config, "localhost")
        };
        let shown = |n| {
            server.on_conn(server.opened(n), |conn| {
                conn.tls()?.peer_certificate().map(Vec::from)
            })
        };
        assert_eq!(
            alert(showing(Some((&stranger, "localhost")))),
            AlertDescription::UnknownCA
        );
        let mut alice = showing(Some((&authority, "alice")));
        alice.ping();
        assert_eq!(shown(0).as_deref(), Some(&*certificate));
        let mut nobody = showing(None);
        if policy == "required" {
            assert_eq!(alert(nobody), AlertDescription::CertificateRequired);
            assert_eq!(server.journal().opened.len(), 1);
        } else {
            nobody.ping();
            assert_eq!(shown(1), None);
        }
    }
}

#[test]
fn a_session_is_resumed_on_another_worker() {
    for version in [&TLS12, &TLS13] {
        let authority = Authority::new();
        let toml = format!(
            "threads = 2\ndispatch = 'round-robin'\n{}",
            authority.listener("")
        );
        let server = Embedded::start(&toml);
        let config = Arc::new(authority.client_with(&[version], None));
        let connect = || {
            secure(
                Client::connect(server.address()),
                config.clone(),
                "localhost",
            )
        };
        let worker = connect().ask("worker");
        let mut second = connect();
        assert_ne!(second.ask("worker"), worker);
        assert_eq!(second.conn.handshake_kind(), Some(HandshakeKind::Resumed));
        assert!(server.on_conn(server.opened(1), |conn| conn.tls().unwrap().is_resumed()));
    }
}

#[test]
fn plaintext_that_waits_during_a_pause_is_delivered_on_resume() {
    let (authority, server) = start("");
    let mut client = authority.connect(server.address());
    // Several records, and more than one read takes.
    let lines = format!("echo {}\n", "x".repeat(1000)).repeat(50);
    assert_eq!(
        client.ask(&format!("pause;echo paused\n{lines}echo last")),
        "paused"
    );
    server.on_conn(server.opened(0), |conn| conn.resume());
    (0..50).for_each(|_| assert_eq!(client.line().len(), 1000));
    assert_eq!(client.line(), "last");
}

#[test]
fn a_request_and_close_notify_right_behind_the_handshake_are_served() {
    let (authority, server) = start("");
    let mut client = authority.connect(server.address());
    writeln!(client.conn.writer(), "defer").unwrap();
    while client.conn.is_handshaking() {
        client.conn.write_tls(&mut client.sock).unwrap();
        client.conn.read_tls(&mut client.sock).unwrap();
        client.conn.process_new_packets().unwrap();
    }
    client.conn.send_close_notify();
    client.flush().unwrap();
    let id = server.opened(0);
    wait_until("on_eof", || server.journal().ended == [id]);
    let [reply] = server.replies();
    reply.send("late\n");
    assert_eq!(client.line(), "late");
    client.expect_end();
    assert_eq!(server.close_reason(id), "PeerClosed");
}

#[test]
fn input_goes_on_after_the_server_has_sent_close_notify() {
    let (authority, server) = start("");
    let mut client = authority.connect(server.address());
    client.say("end-output");
    client.expect_end();
    client.say("defer");
    let _delivered = server.replies::<1>();
}

#[test]
fn an_end_without_close_notify_is_a_truncation() {
    let (authority, server) = start("");
    let mut client = authority.connect(server.address());
    client.say("echo whole");
    client.sock.shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.line(), "whole");
    assert_eq!(server.close_reason(server.opened(0)), "Truncated");
    assert!(server.journal().ended.is_empty());
}

#[test]
fn a_forged_record_closes_the_connection() {
    let (authority, server) = start("");
    let mut client = authority.connect(server.address());
    client.ping();
    client
        .sock
        .write_all(&[&[23, 3, 3, 0, 32][..], &[0; 32]].concat())
        .unwrap();
    assert_eq!(alert(client), AlertDescription::BadRecordMac);
    assert_contains(&server.close_reason(server.opened(0)), "Tls");
}

#[test]
fn a_shutdown_sends_close_notify_and_hurries_handshakes() {
    let authority = Authority::new();
    let server =
        Embedded::start(&authority.listener("[timeouts]\ndrain = '60s'\nhandshake = '60s'"));
    let mut client = authority.connect(server.address());
    client.ping();
    // So that the worker gets this client and the shutdown in one turn.
    server.running.workers()[0]
        .post(|_, _| thread::sleep(millis(200)))
        .ok()
        .unwrap();
    let mut silent = Client::connect(server.address());
    server.running.shutdown();
    client.expect_end();
    silent.expect_reset();
}

#[test]
fn a_handshake_that_trickles_is_dropped_at_the_deadline() {
    let authority = Authority::new();
    let server = serve(&authority.listener("[timeouts]\nhandshake = '200ms'"));
    let start = Instant::now();
    let (mut client, mut hello) = (authority.connect(server.address()), Vec::new());
    client.conn.write_tls(&mut hello).unwrap();
    let is_dropped = hello.iter().any(|&byte| {
        thread::sleep(millis(50));
        client.sock.write_all(&[byte]).is_err()
    });
    assert!(is_dropped && start.elapsed() >= millis(200));
    server.await_log("timeouts.handshake");
}

fn serve(toml: &str) -> Process {
    Program::new(PROBE).serve(toml)
}

#[test]
fn plain_text_closes_only_its_connection_and_cannot_flood_the_log() {
    let authority = Authority::new();
    let mut server = serve(&authority.listener(""));
    let mut client = authority.connect(server.address());
    client.ping();
    let start = Instant::now();
    for _ in 0..300 {
        let plain = server.connect();
        plain.send("GET / HTTP/1.1\r\n\r\n");
        let mut answer = Vec::new();
        plain.socket().read_to_end(&mut answer).unwrap();
        assert_eq!(answer[0], 21, "an alert");
    }
    client.ping();
    drop(client);
    let seconds = start.elapsed().as_secs() as usize + 2;
    let log = server.terminate();
    assert!(
        (1..=10 * seconds).contains(&log.matches("TLS failed").count()),
        "{log}"
    );
    assert!(log.lines().count() <= 10 * seconds + 5, "{log}");
}

#[test]
fn a_slow_reader_gets_a_large_reply_and_then_close_notify() {
    let (authority, server) = start("");
    let mut client = secure(
        Client::narrow(server.address()),
        authority.client(),
        "localhost",
    );
    client.say(&format!("fill {}\nblocks 200\nclose", 4 * MIB));
    wait_until("a backlog", || {
        server.on_conn(server.opened(0), |conn| conn.is_congested())
    });
    authority.connect(server.address()).ping();
    client.expect_pattern(4 * MIB);
    client.expect_pattern(200 * 251 * 64);
    client.expect_end();
}

#[test]
fn a_large_request_arrives_whole() {
    let (authority, server) = start("");
    let text = "0123456789a".repeat(300_000);
    let mut client = authority.connect(server.address());
    client.say(&format!("echo {text}"));
    let mut echoed = vec![0; text.len()];
    client.read_exact(&mut echoed).unwrap();
    assert!(echoed == text.as_bytes());
}

#[test]
fn a_client_that_never_reads_times_out() {
    let (authority, server) = start("[timeouts]\nwrite = '100ms'");
    let mut client = secure(
        Client::narrow(server.address()),
        authority.client(),
        "localhost",
    );
    client.say(&format!("fill {}", 8 * MIB));
    assert_eq!(server.close_reason(server.opened(0)), "WriteTimeout");
}

#[test]
fn pem_files_may_have_a_bom_and_crlf() {
    let authority = Authority::new();
    for file in ["localhost.pem", "localhost.key", "ca.pem"].map(|file| authority.path(file)) {
        let text = fs::read_to_string(&file).unwrap().replace('\n', "\r\n");
        fs::write(file, format!("\u{feff}{text}")).unwrap();
    }
    let server =
        Embedded::start(&authority.listener("client_ca = '$/ca.pem'\nclient_cert = 'optional'"));
    authority.connect(server.address()).ping();
}

#[test]
fn a_bad_key_or_certificate_stops_start_up_and_is_named() {
    let authority = Authority::new();
    authority.issue("other");
    let good = authority.listener("client_ca = '$/ca.pem'");
    for (file, instead, complaint) in [
        ("localhost.key", "absent.key", "No such file"),
        ("localhost.pem", "absent.pem", "No such file"),
        ("ca.pem", "absent.pem", "No such file"),
        ("localhost.key", "other.key", "don't belong together"),
        ("localhost.key", "other.pem", "no unencrypted private key"),
        ("localhost.pem", "other.key", "no certificate"),
    ] {
        let error = start_error(&good.replace(file, instead));
        assert_contains(&error, instead);
        assert_contains(&error, complaint);
    }
}
