//! Connections that switch to TLS half-way.

use crate::harness::*;
use coreloop::Endpoint;
use std::io::Read;

/// A handshake that is held up fails the test, and doesn't end by a timeout.
const SETTINGS: &str = "starttls = true\n[timeouts]\nhandshake = 'off'";

#[test]
fn a_client_switches_after_the_answer_in_the_clear() {
    let authority = Authority::new();
    let server = Embedded::start(&authority.listener(SETTINGS));
    let (mut client, id) = server.connect();
    assert!(server.on_conn(id, |conn| conn.tls().is_none()));
    client.say(&format!("fill {};starttls;echo secret", 8 * MIB));
    client.expect_pattern(8 * MIB);
    let mut client = secure(client, authority.client(), "localhost");
    assert_eq!(client.line(), "secret");
    client.ping();
    assert_eq!(server.call_log().ready, [id]);
    client.say("starttls");
    client.expect_end();
    assert_contains(&server.close_reason(id), "already has TLS");
}

#[test]
fn plain_text_behind_the_command_is_never_delivered() {
    let authority = Authority::new();
    let server = Embedded::start(&authority.listener(SETTINGS));
    for is_pipelined in [true, false] {
        let (mut client, id) = server.connect();
        if is_pipelined {
            client.say("echo go;starttls\ndefer");
        } else {
            assert_eq!(client.ask("echo go;starttls"), "go");
            client.say("defer");
        }
        let _ = client.socket().read_to_end(&mut Vec::new());
        assert_contains(&server.close_reason(id), "Tls");
    }
    assert!(server.call_log().replies.is_empty());
    assert!(server.call_log().ready.is_empty());
}

#[test]
fn it_is_refused_without_settings_or_behind_a_deferred_reply() {
    let server = Embedded::start("");
    let (_client, id) = server.connect();
    let refusal = || server.on_conn(id, |conn| conn.start_tls().unwrap_err().to_string());
    assert_contains(&refusal(), "no TLS settings");
    let _reply = server.on_conn(id, |conn| conn.defer());
    assert_contains(&refusal(), "waits for a reply");
}

fn pair(authority: &Authority, listener: &str) -> (Embedded, Embedded, Endpoint) {
    let peer = Embedded::start(&authority.listener(listener));
    let plain: Endpoint = peer.address().to_string().parse().unwrap();
    let server = Embedded::start("timeouts.handshake = 'off'");
    (server, peer, plain.starttls(&authority.outbound()).unwrap())
}

#[test]
fn an_outbound_connection_switches_when_its_peer_agrees() {
    let (server, peer, endpoint) = pair(&Authority::new(), SETTINGS);
    let id = server.dial(&endpoint, "echo starttls;starttls;echo defer\n");
    let _sent_inside = server.replies::<1>();
    assert_eq!(server.call_log().ready, [id, id]);
    assert!(peer.on_conn(peer.opened(0), |conn| conn.tls().is_some()));
}

#[test]
fn an_outbound_connection_switches_in_on_ready() {
    let (server, peer, endpoint) = pair(&Authority::new(), "");
    server.on_worker(0, |probe, _| probe.when_ready = Some("starttls;echo defer"));
    let id = server.dial(&endpoint, "");
    let _sent_inside = peer.replies::<1>();
    wait_until("on_ready", || server.call_log().ready == [id, id]);
}

#[test]
fn a_switch_in_on_ready_notices_that_the_peer_has_gone() {
    let (server, upstream) = (
        Embedded::start("timeouts.handshake = 'off'"),
        Upstream::new(),
    );
    let endpoint = upstream
        .endpoint()
        .starttls(&Authority::new().outbound())
        .unwrap();
    server.on_worker(0, |probe, _| probe.when_ready = Some("starttls"));
    let id = server.dial(&endpoint, "");
    let mut peer = upstream.accept();
    peer.take(1);
    peer.end_output();
    assert_contains(&server.close_reason(id), "closed in the TLS handshake");
}
