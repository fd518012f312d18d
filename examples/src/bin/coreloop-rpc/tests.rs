use crate::server::Rpc;
use coreloop::Config;
use coreloop::testing::{Status, TestServer};
use std::time::Duration;

fn servers() -> impl Iterator<Item = TestServer<Rpc>> {
    (0..50).map(|seed| TestServer::with_seed(seed, Config::default(), |_| Ok(Rpc)).unwrap())
}

fn frames(texts: &[&str]) -> Vec<u8> {
    let frame = |text: &&str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    texts.iter().flat_map(frame).collect()
}

#[test]
fn replies_wait_behind_a_sleep() {
    for server in servers() {
        let client = server.connect();
        client.send(frames(&["primes 100", "sleep 60000", "echo last"]));
        server.advance(Duration::from_millis(59_999));
        assert_eq!(client.read_bytes(), frames(&["25"]));
        server.advance(Duration::from_millis(1));
        assert_eq!(client.read_bytes(), frames(&["slept", "last"]));
    }
}

#[test]
fn a_shutdown_waits_for_a_reply() {
    for server in servers() {
        let client = server.connect();
        client.send(frames(&["sleep 10000"]));
        server.stop().unwrap();
        assert_eq!(client.read_bytes(), frames(&["slept"]));
        assert_eq!(client.status(), Status::Closed);
    }
}
