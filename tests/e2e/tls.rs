//! TLS on a listener.

use crate::harness::*;
use rustls::client::Tls12Resumption;
use rustls::crypto::CipherSuiteCommon;
use rustls::version::{TLS12, TLS13};
use rustls::{AlertDescription, ClientConfig, HandshakeKind, SupportedCipherSuite};
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::Instant;
use std::{env, fs, thread};

fn start(more: &str) -> (Authority, Embedded) {
    let authority = Authority::new();
    let server = Embedded::start(&authority.listener(more));
    (authority, server)
}

#[track_caller]
fn alert(mut client: TlsClient) -> AlertDescription {
    alert_in(&client.read(&mut [0]).unwrap_err())
}

#[track_caller]
fn alert_in(error: &std::io::Error) -> AlertDescription {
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
            assert_eq!(server.call_log().opened.len(), 1);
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

/// One client for each way to resume: a TLS 1.3 ticket, a TLS 1.2 ticket, and a session id.
fn resuming_clients(authority: &Authority, name: Option<&str>) -> [Arc<ClientConfig>; 3] {
    use Tls12Resumption::{SessionIdOnly, SessionIdOrTickets};
    [
        (&TLS13, SessionIdOrTickets),
        (&TLS12, SessionIdOrTickets),
        (&TLS12, SessionIdOnly),
    ]
    .map(|(version, how)| {
        let mut config = authority.client_with(&[version], name.map(|name| (authority, name)));
        config.resumption = config.resumption.tls12_resumption(how);
        config.into()
    })
}

/// Connects and makes one request. Returns the kind of handshake, or the server's alert.
fn handshake(
    address: SocketAddr,
    config: &Arc<ClientConfig>,
) -> Result<HandshakeKind, AlertDescription> {
    let mut client = secure(Client::connect(address), config.clone(), "localhost");
    client.conn.writer().write_all(b"echo\n").unwrap();
    match client.read_exact(&mut [0]) {
        Ok(()) => Ok(client.conn.handshake_kind().unwrap()),
        Err(error) => Err(alert_in(&error)),
    }
}

#[test]
fn a_session_is_not_resumed_once_a_certificate_of_its_client_has_expired() {
    use HandshakeKind::{Full, Resumed};
    let (authority, server) = start("client_ca = '$/ca.pem'\nclient_cert = 'optional'");
    authority.issue("lasting");
    let lasting = [Some("lasting"), None].map(|name| resuming_clients(&authority, name));
    let connect = |config: &_| handshake(server.address(), config);
    for config in lasting.as_flattened() {
        assert_eq!(connect(config), Ok(Full));
    }
    let expired = Expiry::after(|end| {
        [Expiring::Leaf, Expiring::Intermediate].map(|expiring| {
            authority.issue_until("brief", expiring, end);
            // The third handshake uses a ticket that a resumed session was given.
            resuming_clients(&authority, Some("brief"))
                .map(|config| ([(); 3].map(|()| connect(&config)), config))
        })
    });
    for (while_valid, config) in expired.as_flattened() {
        assert_eq!(*while_valid, [Ok(Full), Ok(Resumed), Ok(Resumed)]);
        assert_eq!(connect(config), Err(AlertDescription::CertificateExpired));
    }
    for config in lasting.as_flattened() {
        assert_eq!(connect(config), Ok(Resumed));
    }
}

#[test]
fn a_session_is_not_resumed_once_a_reload_has_shut_its_client_out() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    authority.issue("alice");
    let optional = authority.listener("client_ca = '$/ca.pem'\nclient_cert = 'optional'");
    let other_ca = format!("client_ca = {:?}", stranger.path("ca.pem"));
    for (before, after, name) in [
        (&authority.listener(""), "client_ca = '$/ca.pem'", None),
        (&optional, "client_ca = '$/ca.pem'", None),
        (&optional, &other_ca, Some("alice")),
    ] {
        let server = Program::new(PROBE).config(before).started();
        let clients = resuming_clients(&authority, name);
        let connect = |config| handshake(server.address(), config);
        for config in &clients {
            assert_eq!(connect(config), Ok(HandshakeKind::Full));
            assert_eq!(connect(config), Ok(HandshakeKind::Resumed));
        }
        server.reload(&authority.listener(after));
        for config in &clients {
            connect(config).unwrap_err();
        }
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
    wait_until("on_eof", || server.call_log().ended == [id]);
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
    assert!(server.call_log().ended.is_empty());
}

/// A record of application data that no key decrypts.
fn bad_record() -> Vec<u8> {
    [&[23, 3, 3, 0, 32][..], &[0; 32]].concat()
}

#[test]
fn a_forged_record_closes_the_connection() {
    let (authority, server) = start("");
    let mut client = authority.connect(server.address());
    client.ping();
    client.sock.write_all(&bad_record()).unwrap();
    assert_eq!(alert(client), AlertDescription::BadRecordMac);
    assert_contains(&server.close_reason(server.opened(0)), "Tls");
}

#[test]
fn a_bad_record_after_close_notify_closes_only_its_connection() {
    let (authority, server) = start("");
    let unknown_type = vec![99, 3, 3, 0, 1, 0];
    let cases =
        [&TLS12, &TLS13].map(|version| [(version, bad_record()), (version, unknown_type.clone())]);
    for (n, (version, record)) in cases.as_flattened().iter().enumerate() {
        let config = authority.client_with(&[version], None);
        let mut client = secure(Client::connect(server.address()), config, "localhost");
        client.say("end-output");
        client.expect_end();
        client.sock.write_all(record).unwrap();
        assert_contains(&server.close_reason(server.opened(n)), "Tls");
    }
    authority.connect(server.address()).ping();
}

#[test]
fn requests_that_arrive_together_with_a_bad_record_or_a_fatal_alert_are_delivered() {
    let (authority, server) = start("");
    let cases = [
        ("defer\n", false, "DecryptError"),
        ("echo unsendable\ndefer\n", false, "DecryptError"),
        ("defer\n", true, "AlertReceived"),
    ];
    for (n, (requests, sends_alert, cause)) in cases.into_iter().enumerate() {
        let mut client = authority.connect(server.address());
        client.ping();
        client.conn.writer().write_all(requests.as_bytes()).unwrap();
        if sends_alert {
            // A bad record makes the client queue a fatal alert behind its requests.
            client.conn.read_tls(&mut &bad_record()[..]).unwrap();
            client.conn.process_new_packets().unwrap_err();
        }
        let mut records = Vec::new();
        while client.conn.wants_write() {
            client.conn.write_tls(&mut records).unwrap();
        }
        if !sends_alert {
            records.extend(bad_record());
        }
        client.sock.write_all(&records).unwrap();
        let reason = server.close_reason(server.opened(n));
        assert_contains(&reason, &format!("Tls({cause}"));
        assert_eq!(server.call_log().replies.len(), n + 1);
    }
}

/// Makes rustls's default provider one whose keys may encrypt only `records` records.
fn install_provider_with_limit(records: u64) {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    for suite in &mut provider.cipher_suites {
        let limited = |usual: &CipherSuiteCommon| CipherSuiteCommon {
            confidentiality_limit: records,
            ..*usual
        };
        match suite {
            SupportedCipherSuite::Tls12(usual) => {
                let common = limited(&usual.common);
                *usual = Box::leak(Box::new(rustls::Tls12CipherSuite { common, ..**usual }));
            }
            SupportedCipherSuite::Tls13(usual) => {
                let common = limited(&usual.common);
                *usual = Box::leak(Box::new(rustls::Tls13CipherSuite { common, ..**usual }));
            }
        }
    }
    provider.install_default().unwrap();
}

#[test]
fn running_out_of_records_fails_under_tls_1_2_and_changes_keys_under_tls_1_3() {
    // The provider belongs to the whole process, so this test runs in a process of its own.
    if env::var_os("TESTS_ALONE").is_none() {
        let report = Program::new(env::current_exe().unwrap().to_str().unwrap())
            .args(&["--nocapture", "running_out_of_records"])
            .env("TESTS_ALONE", "1")
            .output("");
        return assert_contains(&report, "1 passed");
    }
    install_provider_with_limit(20);
    let (authority, server) = start("");
    let config = authority.client_with(&[&TLS12], None);
    let mut client = secure(Client::connect(server.address()), config, "localhost");
    client.say(&format!("fill {MIB};close"));
    client.read_to_end(&mut Vec::new()).unwrap_err();
    let reason = server.close_reason(server.opened(0));
    assert_contains(&reason, "Tls(");
    assert_contains(&reason, "2^24 records");

    let (mut client, mut reply) = (authority.connect(server.address()), Vec::new());
    client.say(&format!("fill {MIB};close"));
    client.read_to_end(&mut reply).unwrap();
    assert_eq!(reply.len(), MIB);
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
    assert!(log.lines().count() <= 10 * seconds + 7, "{log}");
}

#[test]
fn a_slow_reader_gets_a_large_reply_and_then_close_notify() {
    let (authority, server) = start("");
    let mut client = secure(
        Client::with_small_buffers(server.address()),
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
fn a_reader_that_takes_less_than_one_batch_of_records_in_the_write_timeout_is_not_reset() {
    let (authority, server) = start("[timeouts]\nwrite = '2s'");
    let small_window = |socket: &socket2::Socket| socket.set_recv_buffer_size(4096).unwrap();
    let client = Client::prepared(server.address(), small_window);
    let mut client = secure(client, authority.client(), "localhost");
    client.say("fill 8000000");
    for _ in 0..50 {
        client.sock.read_exact(&mut [0; 1600]).unwrap();
        thread::sleep(millis(100));
    }
    assert_eq!(server.closes(server.opened(0)), [""; 0]);
}

#[test]
fn a_client_that_never_reads_times_out() {
    let (authority, server) = start("[timeouts]\nwrite = '100ms'");
    let mut client = secure(
        Client::with_small_buffers(server.address()),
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
        (
            "localhost.key",
            "other.pem",
            "a certificate and no private key",
        ),
        (
            "localhost.pem",
            "other.key",
            "a private key and no certificate",
        ),
    ] {
        let error = start_error(&good.replace(file, instead));
        assert_contains(&error, instead);
        assert_contains(&error, complaint);
    }
}

/// Runs each line as a command of `openssl` in the authority's folder. `None` if it is missing.
fn openssl(authority: &Authority, commands: &str) -> Option<()> {
    for command in commands.lines() {
        let mut program =
            external_program("openssl")?.args(&Vec::from_iter(command.split_whitespace()));
        program.command.current_dir(authority.path(""));
        program.output("");
    }
    Some(())
}

/// Writes `NAME.key`, and `NAME.pem` of version 1, which has its host only as the common name.
fn issue_version_1(authority: &Authority, name: &str, host: &str) -> Option<()> {
    let commands = format!(
        "req -newkey rsa:2048 -nodes -keyout {name}.key -subj /O=test/CN={host} -out {name}.csr
         x509 -req -in {name}.csr -signkey {name}.key -out {name}.pem"
    );
    openssl(authority, &commands)
}

#[test]
fn a_version_1_certificate_is_served_and_chosen_by_its_common_name() {
    let authority = Authority::new();
    let Some(()) = issue_version_1(&authority, "localhost", "localhost") else {
        return;
    };
    issue_version_1(&authority, "other", "*.other.test");
    let toml = authority.listener("sni = [{ cert = '$/other.pem', key = '$/other.key' }]");
    let server = Embedded::start(&toml);
    for (host, file, version) in [
        ("localhost", "localhost.pem", "-tls1_2"),
        ("localhost", "localhost.pem", "-tls1_3"),
        ("WWW.other.test", "other.pem", "-tls1_3"),
        ("a.b.other.test", "localhost.pem", "-tls1_3"),
        ("other.test", "localhost.pem", "-tls1_3"),
    ] {
        let client = external_program("openssl")
            .unwrap()
            .args(&["s_client", "-quiet", "-verify_return_error", version])
            .args(&["-connect", &server.address().to_string()])
            .args(&["-servername", host])
            .args(&["-CAfile", authority.path(file).to_str().unwrap()]);
        assert_eq!(client.output("echo served;close\n"), "served\n");
    }
    let mismatched = toml.replace("localhost.key", "other.key");
    assert_contains(&start_error(&mismatched), "don't belong together");
}

#[test]
fn each_refusal_of_a_certificate_or_key_names_its_cause_and_cure() {
    let authority = Authority::new();
    let commands = "genrsa -out rsa.key 2048
        rsa -in rsa.key -traditional -aes128 -passout pass:secret -out locked1.key
        pkcs8 -topk8 -in rsa.key -passout pass:secret -out locked8.key
        pkey -in localhost.key -outform der -out der.key
        pkey -in localhost.key -pubout -out public.key
        genrsa -out short.key 1024
        genpkey -algorithm ed448 -out ed448.key
        ecparam -name secp256k1 -genkey -out k1.key
        x509 -in localhost.pem -outform der -out der.pem
        x509 -in localhost.pem -trustout -out trusted.pem
        req -new -key localhost.key -subj /CN=localhost -out request.pem
        crl2pkcs7 -nocrl -certfile localhost.pem -out bundle.p7b
        pkcs12 -export -in localhost.pem -inkey localhost.key -passout pass: -out both.p12";
    let Some(()) = openssl(&authority, commands) else {
        return;
    };
    let read = |file| fs::read_to_string(authority.path(file)).unwrap();
    let (cert, key) = (read("localhost.pem"), read("localhost.key"));
    for (file, text) in [
        ("empty", String::new()),
        ("cut.pem", cert[..200].into()),
        ("garbled.pem", cert.replacen("MII", "M!I", 1)),
        ("false.pem", key.replace("PRIVATE KEY", "CERTIFICATE")),
        ("ssh.key", key.replace("PRIVATE", "OPENSSH PRIVATE")),
        ("reversed.pem", read("ca.pem") + &cert),
    ] {
        fs::write(authority.path(file), text).unwrap();
    }
    let good = authority.listener("client_ca = '$/ca.pem'");
    #[rustfmt::skip]
    let cases = [
        ("localhost.key", "locked1.key", "encrypted", "openssl pkey"),
        ("localhost.key", "locked8.key", "encrypted", "openssl pkey"),
        ("localhost.key", "der.key", "DER", "openssl pkey -inform der"),
        ("localhost.key", "both.p12", "PKCS#12", "openssl pkcs12"),
        ("localhost.key", "public.key", "public key", "private key"),
        ("localhost.key", "ssh.key", "OpenSSH", "ssh-keygen"),
        ("localhost.key", "short.key", "not supported", "2048"),
        ("localhost.key", "ed448.key", "not supported", "Ed25519"),
        ("localhost.key", "k1.key", "not supported", "P-256"),
        ("localhost.key", "rsa.key", "don't belong together", "issued for"),
        ("localhost.key", "ca.pem", "no private key", "swapped"),
        ("localhost.key", "empty", "is empty", "BEGIN PRIVATE KEY"),
        ("localhost.pem", "rsa.key", "no certificate", "swapped"),
        ("localhost.pem", "der.pem", "DER", "openssl x509 -inform der"),
        ("localhost.pem", "trusted.pem", "trust settings", "openssl x509"),
        ("localhost.pem", "request.pem", "request", "issued"),
        ("localhost.pem", "bundle.p7b", "PKCS#7", "openssl pkcs7"),
        ("localhost.pem", "cut.pem", "cut short", "copy"),
        ("localhost.pem", "garbled.pem", "damaged", "copy"),
        ("localhost.pem", "false.pem", "damaged", "copy"),
        ("localhost.pem", "reversed.pem", "certificate 2", "first"),
        ("ca.pem", "der.pem", "DER", "openssl x509 -inform der"),
        ("ca.pem", "false.pem", "damaged", "copy"),
    ];
    for (file, instead, cause, cure) in cases {
        let error = start_error(&good.replace(file, instead));
        for part in [instead, cause, cure] {
            assert_contains(&error, part);
        }
    }
}

#[test]
fn a_peer_certificate_that_cannot_be_verified_is_refused_with_its_cause_and_cure() {
    let authority = Authority::new();
    let commands = "req -x509 -newkey rsa:2048 -nodes -keyout localhost.key -subj /CN=localhost \
        -addext basicConstraints=critical,CA:true -out localhost.pem";
    let Some(()) = openssl(&authority, commands) else {
        return;
    };
    let (server, peer) = (
        Embedded::start(""),
        Embedded::start(&authority.listener("")),
    );
    let plain: coreloop::Endpoint = peer.address().to_string().parse().unwrap();
    let endpoint = plain.tls(&authority.outbound()).unwrap();
    assert_contains(&server.close_reason(server.dial(&endpoint, "")), "CA:FALSE");
}

#[test]
fn the_server_name_is_known_in_a_resumed_session_and_absent_if_none_was_sent() {
    let authority = Authority::new();
    let server = Embedded::start(&format!("threads = 1\n{}", authority.listener("")));
    let mut nameless = authority.client();
    nameless.enable_sni = false;
    let configs = resuming_clients(&authority, None).map(|config| [config.clone(), config]);
    let configs = configs.into_iter().flatten().chain([nameless.into()]);
    for (n, config) in configs.enumerate() {
        let name = config.enable_sni.then(|| "localhost".to_owned());
        let mut client = secure(Client::connect(server.address()), config, "localhost");
        client.ping();
        let seen = server.on_conn(server.opened(n), |conn| {
            let tls = conn.tls().unwrap();
            (tls.server_name().map(String::from), tls.is_resumed())
        });
        assert_eq!(seen, (name, n % 2 == 1));
    }
}

#[test]
fn a_client_may_update_its_keys_between_any_two_requests() {
    let (authority, server) = start("");
    let mut client = authority.connect(server.address());
    client.ping();
    for _ in 0..100 {
        client.conn.refresh_traffic_keys().unwrap();
        client.ping();
    }
    client.conn.refresh_traffic_keys().unwrap();
    client.say("close");
    client.expect_end();
}

/// A client whose hello offers this many kilobytes of protocols, in records of 32 bytes.
fn client_with_long_hello(
    authority: &Authority,
    address: SocketAddr,
    kilobytes: usize,
) -> TlsClient {
    let mut config = authority.client();
    config.alpn_protocols = vec![vec![b'x'; 249]; 4 * kilobytes];
    config.max_fragment_size = Some(32);
    secure(Client::connect(address), config, "localhost")
}

#[test]
fn a_hello_that_spans_many_records_and_reads_is_understood() {
    let authority = Authority::new();
    let server = Embedded::start(&authority.listener(""));
    let mut client = client_with_long_hello(&authority, server.address(), 40);
    let mut hello = Vec::new();
    while client.conn.wants_write() {
        client.conn.write_tls(&mut hello).unwrap();
    }
    let mut sent = 0;
    for part in hello[..hello.len() - 1].chunks(15_001) {
        client.sock.write_all(part).unwrap();
        sent += part.len();
        wait_until("the read", || buffered(&server) >= sent);
    }
    client.sock.write_all(&hello[sent..]).unwrap();
    client.ping();
}

#[test]
fn a_handshake_message_cannot_hold_more_than_64_kib() {
    let (authority, server) = start("");
    let mut client = client_with_long_hello(&authority, server.address(), 60);
    let mut hello = Vec::new();
    while client.conn.wants_write() {
        client.conn.write_tls(&mut hello).unwrap();
    }
    client.sock.write_all(&hello[..64 << 10]).unwrap();
    let closed = || {
        server
            .running
            .metrics()
            .sum("coreloop_closes_total", &[("reason", "tls")])
    };
    wait_until("the close", || closed() == 1.0);
}

fn buffered(server: &Embedded) -> usize {
    server.running.metrics().sum("coreloop_buffered_bytes", &[]) as usize
}

/// A request for 16,000 bytes, in one record that has yet to be sent.
fn long_echo(client: &mut TlsClient) -> Vec<u8> {
    let request = format!("echo {}\n", "x".repeat(16_000));
    client.conn.writer().write_all(request.as_bytes()).unwrap();
    let mut record = Vec::new();
    while client.conn.wants_write() {
        client.conn.write_tls(&mut record).unwrap();
    }
    record
}

#[test]
fn part_of_a_record_counts_as_buffered_until_the_rest_has_come() {
    let (authority, server) = start("");
    let mut client = authority.connect(server.address());
    client.ping();
    let records = long_echo(&mut client);
    client.sock.write_all(&records[..15_000]).unwrap();
    wait_until("the count", || buffered(&server) >= 14_000);
    client.sock.write_all(&records[15_000..]).unwrap();
    assert_eq!(client.line().len(), 16_000);
    wait_until("the release", || buffered(&server) < 14_000);
}

#[test]
fn an_unfinished_record_meets_the_frame_timeout() {
    let (authority, server) = start("[timeouts]\nframe = '100ms'");
    let mut client = authority.connect(server.address());
    client.ping();
    let record = long_echo(&mut client);
    client.sock.write_all(&record[..15_000]).unwrap();
    assert_eq!(server.close_reason(server.opened(0)), "FrameTimeout");
}

#[test]
fn unfinished_records_that_together_exceed_max_buffered_take_turns_and_all_arrive() {
    let (authority, server) = start("[limits]\nmax_buffered = '1MiB'\nmax_frame = '32KiB'");
    let mut clients = Vec::from_iter((0..100).map(|_| authority.connect(server.address())));
    clients.iter_mut().for_each(TlsClient::ping);
    let records = Vec::from_iter(clients.iter_mut().map(long_echo));
    for (client, record) in clients.iter_mut().zip(&records) {
        client.sock.write_all(&record[..15_000]).unwrap();
    }
    for (client, record) in clients.iter_mut().zip(&records) {
        client.sock.write_all(&record[15_000..]).unwrap();
    }
    (clients.iter_mut()).for_each(|client| assert_eq!(client.line().len(), 16_000));
}
