//! Draining and stopping.

use crate::harness::*;
use coreloop::testing::Status;
use std::time::Duration;

#[test]
fn a_drain_finishes_requests_and_refuses_new_clients() {
    for server in probes("") {
        let [quiet, busy] = [server.connect(), server.connect()];
        ping(&quiet);
        busy.send("echo ha");
        server.shutdown();
        assert_eq!(
            [quiet.status(), busy.status()],
            [Status::Closed, Status::Open]
        );
        assert_eq!(server.connect().status(), Status::Reset);
        assert_eq!(ask(&busy, "lf"), "half\n");
        assert!(!server.is_stopped());
        drop((quiet, busy));
        assert!(server.is_stopped());
        server.stop().unwrap();
        assert_eq!(server.closes(), ["Shutdown"; 2]);
        assert_eq!(server.elapsed(), Duration::ZERO);
    }
}

#[test]
fn a_drain_ends_at_its_timeout() {
    for server in probes("timeouts.drain = '1h'") {
        let client = server.connect();
        client.send("pause\n");
        server.stop().unwrap();
        assert_eq!(server.elapsed(), HOUR);
        assert_eq!(client.status(), Status::Closed);
    }
}

#[test]
fn a_drain_refuses_clients_that_wait_at_max_connections() {
    for server in probes("limits.max_connections = 1") {
        let [_seated, waiting] = [server.connect(), server.connect()];
        server.shutdown();
        assert_eq!(waiting.status(), Status::Reset);
    }
}

#[test]
fn stop_returns_the_error_of_a_worker() {
    for server in probes("") {
        server.with(1, |probe, _| probe.fail_in = Some("on_stop"));
        assert!(
            server
                .stop()
                .unwrap_err()
                .to_string()
                .contains("on_stop fails")
        );
    }
}
