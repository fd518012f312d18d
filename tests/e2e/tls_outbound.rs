//! TLS on the connections that a server opens, to another server.

use crate::harness::*;
use coreloop::{ClientTls, Endpoint};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{HandshakeKind, ServerConfig, ServerConnection, version};
use std::sync::Arc;

fn endpoint(server: &Embedded, tls: &ClientTls) -> Endpoint {
    let plain: Endpoint = server.address().to_string().parse().unwrap();
    plain.tls(tls).unwrap()
}

#[test]
fn the_host_is_verified_and_identity_protocol_and_session_are_offered() {
    let authority = Authority::new();
    authority.issue("alice");
    let peer = Embedded::start(&authority.listener("client_ca = '$/ca.pem'\nalpn = ['h2']"));
    let tls = ClientTls::default()
        .authorities(authority.path("ca.pem"))
        .identity(authority.path("alice.pem"), authority.path("alice.key"))
        .alpn("h2");
    let name = format!("localhost:{}", peer.address().port());
    let endpoint = name.parse::<Endpoint>().unwrap().tls(&tls).unwrap();
    let server = Embedded::start("");
    for is_second in [false, true] {
        let id = server.dial(&endpoint, "echo defer\n");
        let _answered = server.replies::<1>();
        let agreed = server.on_conn(id, |conn| {
            let tls = conn.tls().unwrap();
            (tls.alpn() == Some(b"h2"), tls.is_resumed())
        });
        assert_eq!(agreed, (true, is_second));
    }
    assert_eq!(server.call_log().ready.len(), 2);
}

#[test]
fn a_server_that_cannot_be_verified_gets_nothing() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let (server, peer) = (
        Embedded::start(""),
        Embedded::start(&authority.listener("")),
    );
    for (tls, complaint) in [
        (stranger.outbound(), "UnknownIssuer"),
        (
            authority.outbound().server_name("other.test"),
            "NotValidForName",
        ),
        (
            ClientTls::default().authorities(authority.path("ca.pem")),
            "NotValidForName",
        ),
    ] {
        let why = server.close_reason(server.dial(&endpoint(&peer, &tls), "echo secret\n"));
        assert_contains(&why, "Tls");
        assert_contains(&why, complaint);
    }
    assert!(server.call_log().ready.is_empty() && peer.call_log().opened.is_empty());
}

#[test]
fn a_peer_that_speaks_no_tls_closes_the_connection() {
    let (authority, upstream) = (Authority::new(), Upstream::new());
    let endpoint = upstream.endpoint().tls(&authority.outbound()).unwrap();
    let server = Embedded::start("");
    let (id, talker) = (server.dial(&endpoint, ""), upstream.accept());
    talker.say("220 ready");
    assert_contains(&server.close_reason(id), "Tls");
    let (id, leaver) = (server.dial(&endpoint, ""), upstream.accept());
    leaver.end_output();
    assert_contains(&server.close_reason(id), "closed in the TLS handshake");
    let impatient = Embedded::start("timeouts.handshake = '50ms'");
    assert_eq!(
        impatient.close_reason(impatient.dial(&endpoint, "")),
        "HandshakeTimeout"
    );
}

#[test]
fn output_and_a_close_wait_for_the_handshake() {
    let authority = Authority::new();
    let (server, peer) = (
        Embedded::start(""),
        Embedded::start(&authority.listener("")),
    );
    let endpoint = endpoint(&peer, &authority.outbound());
    server.on_worker(0, move |_, worker| {
        let mut stream = worker.connect(&endpoint, Default::default());
        stream.write("defer\n");
        stream.close();
    });
    let [reply] = peer.replies();
    reply.send("");
    assert_eq!(peer.close_reason(peer.opened(0)), "PeerClosed");
}

#[test]
fn a_missing_authority_file_is_named() {
    let tls = ClientTls::default().authorities("absent.pem");
    let error = Upstream::refusing().endpoint().tls(&tls).unwrap_err();
    assert_contains(&error.to_string(), "absent.pem");
}

#[test]
fn a_session_is_not_resumed_once_a_certificate_of_its_server_has_expired() {
    let (authority, server) = (Authority::new(), Embedded::start(""));
    // Whether a new connection is resumed, or why it has closed.
    let connect = |endpoint: &Endpoint| {
        let id = server.dial(endpoint, "echo defer\n");
        wait_for("an answer or a close", || {
            let answer = server.call_log().replies.pop();
            match answer {
                Some(_) => Some(Ok(
                    server.on_conn(id, |conn| conn.tls().unwrap().is_resumed())
                )),
                None => server.closes(id).pop().map(Err),
            }
        })
    };
    let expired = Expiry::after(|end| {
        [Expiring::Leaf, Expiring::Intermediate].map(|expiring| {
            authority.issue_until("localhost", expiring, end);
            let peer = Embedded::start(&authority.listener(""));
            let endpoint = endpoint(&peer, &authority.outbound());
            ([(); 3].map(|()| connect(&endpoint)), endpoint, peer)
        })
    });
    for (while_valid, endpoint, _peer) in expired {
        assert_eq!(while_valid, [Ok(false), Ok(true), Ok(true)]);
        assert_contains(&connect(&endpoint).unwrap_err(), "Expired");
    }
}

#[test]
fn a_tls_1_2_session_is_forgotten_once_its_resumption_has_failed() {
    let (authority, upstream) = (Authority::new(), Upstream::new());
    let certificate = CertificateDer::from_pem_file(authority.path("localhost.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(authority.path("localhost.key")).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into());
    let config = config.with_protocol_versions(&[&version::TLS12]).unwrap();
    let config = config
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key);
    let (config, server) = (Arc::new(config.unwrap()), Embedded::start(""));
    let endpoint = upstream.endpoint().tls(&authority.outbound()).unwrap();

    // Takes a connection's ClientHello, and returns the records that answer it.
    let begin = || {
        let (id, peer) = (server.dial(&endpoint, ""), upstream.accept());
        let (mut tls, mut answer) = (ServerConnection::new(config.clone()).unwrap(), Vec::new());
        while !tls.wants_write() {
            tls.read_tls(&mut peer.socket()).unwrap();
            tls.process_new_packets().unwrap();
        }
        tls.write_tls(&mut answer).unwrap();
        (id, peer, tls, answer)
    };
    let (_, peer, mut tls, answer) = begin();
    peer.send(answer);
    tls.complete_io(&mut peer.socket()).unwrap();
    wait_until("the handshake", || server.call_log().ready.len() == 1);

    let (id, peer, tls, mut answer) = begin();
    assert_eq!(tls.handshake_kind(), Some(HandshakeKind::Resumed));
    *answer.last_mut().unwrap() ^= 1; // The last record is the encrypted Finished.
    peer.send(answer);
    assert_contains(&server.close_reason(id), "DecryptError");

    let (_, _peer, tls, _) = begin();
    assert_eq!(tls.handshake_kind(), Some(HandshakeKind::Full));
}
