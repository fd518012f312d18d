//! The test server with more connections than a process has descriptors.

use crate::harness::*;
use coreloop::testing::Status;

#[test]
fn the_open_file_limit_does_not_cap_connections_in_memory() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let count = limit.unwrap_or(u64::MAX).min(30_000) as usize + 1;
    let server = ProbeServer::start(None, "timeouts.idle = '1m'");
    let clients = Vec::from_iter((0..count).map(|_| server.connect()));
    ping(&clients[count - 1]);
    assert_eq!(metric(&server, "connections", &[]), count);
    server.advance(MINUTE);
    assert!(clients.iter().all(|client| client.status() != Status::Open));
}

#[test]
fn without_a_seed_bytes_arrive_on_the_oldest_connection_first() {
    let server = ProbeServer::start(None, "threads = 1");
    let [first, second, third] = [(); 3].map(|()| server.connect());
    drop((third, first, second));
    let log = server.call_log();
    assert_eq!(log.ended, Vec::from_iter(log.opened.iter().map(|it| it.0)));
}
