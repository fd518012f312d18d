//! Thousands of moves during checked traffic in both directions.

use crate::harness::*;
use coreloop::testing::{Peer, Status};
use coreloop_tests::moving_echo::{MovingEcho, frame, replies};
use fastrand::Rng;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use std::fs;
use std::io::{Read, Write};
use std::sync::Arc;

const FRAMES: usize = 300;

struct Client {
    peer: Peer,
    tls: Option<ClientConnection>,
    received: Vec<u8>,
}

impl Client {
    fn send(&mut self, bytes: &[u8]) {
        let Some(tls) = &mut self.tls else {
            return self.peer.send(bytes);
        };
        tls.writer().write_all(bytes).unwrap();
        while tls.wants_write() {
            tls.write_tls(&mut self.peer).unwrap();
        }
    }

    fn receive(&mut self) {
        let Some(tls) = &mut self.tls else {
            return self.received.extend(self.peer.read_bytes());
        };
        while let Ok(1..) = tls.read_tls(&mut self.peer) {
            tls.process_new_packets().unwrap();
            let _ = tls.reader().read_to_end(&mut self.received);
        }
    }

    fn finish(&mut self) {
        self.peer.resume_reading();
        self.tls.iter_mut().for_each(|tls| tls.send_close_notify());
        self.send(&[]);
        self.peer.shutdown_write();
        self.receive();
    }
}

fn check_moves(toml: &str, tls: Option<Arc<ClientConfig>>) {
    for seed in 0..8 {
        let toml = format!("threads = 3\nlimits.write_high_water = '32KiB'\n{toml}");
        let server = start(Some(seed), &toml, |_| Ok(MovingEcho));
        let mut chance = Rng::with_seed(seed);
        let mut clients = [(); 3].map(|()| Client {
            peer: server.connect(),
            tls: tls
                .clone()
                .map(|tls| ClientConnection::new(tls, "localhost".try_into().unwrap()).unwrap()),
            received: Vec::new(),
        });
        for client in &mut clients {
            client.send(&[]);
            client.receive(); // The handshake.
        }
        for n in 0..FRAMES {
            for client in &mut clients {
                client.send(&frame(n));
                match chance.u8(..30) {
                    0 => client.peer.stop_reading(),
                    1 => client.peer.resume_reading(),
                    2 => client.receive(),
                    _ => {}
                }
            }
        }
        for client in &mut clients {
            client.finish();
            assert!(client.received == replies(0..FRAMES), "the bytes differ");
            assert_eq!(client.peer.status(), Status::Closed);
        }
        assert_eq!(
            metric(&server, "moves_total", &[("by", "service")]),
            3 * FRAMES
        );
        assert_eq!(
            metric(&server, "closes_total", &[("reason", "peer_closed")]),
            3
        );
        assert_eq!(metric(&server, "connections", &[]), 0);
        assert_eq!(metric(&server, "buffered_bytes", &[]), 0);
        server.stop().unwrap();
    }
}

#[test]
fn thousands_of_moves_lose_no_byte() {
    check_moves("", None);
}

#[test]
fn thousands_of_moves_lose_no_byte_under_tls() {
    let folder = tempfile::tempdir().unwrap();
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| folder.path().join(name));
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    fs::write(&cert, made.cert.pem()).unwrap();
    fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let client =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
    let toml =
        format!("[[listen]]\naddress = '127.0.0.1:1'\ntls = {{ cert = {cert:?}, key = {key:?} }}");
    check_moves(&toml, Some(client.into()));
}
