//! Timeouts and rates hit those they are meant for, at their moment, and no healthy client.

use crate::harness::*;
use coreloop::testing::Status;
use coreloop_tests::pattern;
use std::time::Duration;

#[test]
fn a_silent_client_is_closed_after_the_idle_timeout() {
    for server in probes("timeouts.idle = '1h'") {
        let client = server.connect();
        server.advance(HOUR - MOMENT);
        ping(&client);
        assert_eq!(end_after(&server, &client, HOUR), Status::Closed);
        assert_eq!(server.closes(), ["IdleTimeout"]);
    }
}

#[test]
fn the_read_timeout_does_not_wait_for_a_peer_that_takes_no_output() {
    for server in probes("timeouts.read = '3s'") {
        let client = server.connect();
        ping(&client);
        client.stop_reading();
        server.on_conn(0, |conn| conn.write(pattern(900_000)));
        server.advance(3 * SECOND);
        assert_eq!(server.closes(), ["ReadTimeout"]);
    }
}

#[test]
fn each_of_many_clients_times_out_at_its_own_moment() {
    let server = ProbeServer::start(Some(0), "timeouts.idle = '1h'");
    let clients = [(); 200].map(|()| {
        server.advance(10 * SECOND);
        server.connect()
    });
    server.advance(HOUR - 2000 * SECOND);
    for client in &clients {
        assert_eq!(end_after(&server, client, 10 * SECOND), Status::Closed);
    }
    assert_eq!(
        metric(&server, "closes_total", &[("reason", "idle_timeout")]),
        200
    );
}

#[test]
fn traffic_a_pause_or_an_own_timeout_keeps_a_connection() {
    for server in probes("timeouts.idle = '10m'") {
        let [talking, paused, exempt] = [(); 3].map(|()| server.connect());
        paused.send("pause\n");
        server.on_conn(2, |conn| conn.set_idle_timeout(None));
        for _ in 0..10 {
            server.advance(9 * MINUTE);
            ping(&talking);
        }
        server.on_conn(1, |conn| conn.resume());
        server.on_conn(2, |conn| conn.set_idle_timeout(Some(MINUTE)));
        assert_eq!(end_after(&server, &exempt, MINUTE), Status::Closed);
        assert_eq!(end_after(&server, &paused, 9 * MINUTE), Status::Closed);
        assert_eq!(server.closes(), ["IdleTimeout"; 3]);
    }
}

#[test]
fn a_frame_that_stops_runs_out_of_time() {
    for server in probes("timeouts.frame = '1h'") {
        let client = server.connect();
        client.send("half a li");
        assert_eq!(end_after(&server, &client, HOUR), Status::Closed);
        assert_eq!(server.closes(), ["FrameTimeout"]);
    }
}

#[test]
fn a_frame_that_only_trickles_runs_out_of_time() {
    for server in probes("timeouts.frame = '1m'") {
        let [between_frames, client] = [server.connect(), server.connect()];
        ping(&between_frames);
        for _ in 0..60 {
            client.send("x");
            server.advance(SECOND);
        }
        // Each byte but the first has earned a millisecond.
        assert_eq!(
            end_after(&server, &client, Duration::from_millis(59)),
            Status::Closed
        );
        assert_eq!(server.closes(), ["FrameTimeout"]);
        ping(&between_frames);
    }
}

#[test]
fn a_large_frame_at_a_fair_rate_may_outlast_the_frame_timeout() {
    for server in probes("timeouts.frame = '2s'") {
        let client = server.connect();
        client.send("echo ");
        for _ in 0..30 {
            server.advance(SECOND);
            client.send([b'x'; 1000]);
        }
        assert_eq!(ask(&client, "").len(), 30_001);
    }
}

#[test]
fn a_client_that_takes_no_output_is_reset_within_a_second_of_the_write_timeout() {
    for server in probes("timeouts.write = '1m'") {
        let client = server.connect();
        client.stop_reading();
        client.send("fill 300000\n");
        server.advance(MINUTE - MOMENT);
        assert_eq!(client.status(), Status::Open);
        server.advance(SECOND + MOMENT);
        assert_eq!(client.status(), Status::Reset);
        assert_eq!(server.closes(), ["WriteTimeout"]);
    }
}

#[test]
fn a_peer_that_does_not_answer_a_close_is_given_two_seconds() {
    for server in probes("") {
        let client = server.connect();
        client.send("close\n");
        server.advance(2 * SECOND - MOMENT);
        assert_eq!(metric(&server, "connections", &[]), 1);
        server.advance(MOMENT);
        assert_eq!(metric(&server, "connections", &[]), 0);
        assert_eq!(client.status(), Status::Closed);
    }
}

#[test]
fn the_write_rate_holds_a_reply_back() {
    for server in probes("limits.write_rate = '10KB'") {
        let (client, mut received) = (server.connect(), Vec::new());
        client.send("fill 40000;close\n");
        for second in 1..=3 {
            server.advance(SECOND);
            received.extend(client.read_bytes());
            assert!(received.len().abs_diff(second * 10_000) <= 1000);
        }
        server.advance(2 * SECOND);
        received.extend(client.read_bytes());
        assert!(received == pattern(40_000));
        assert_eq!(client.status(), Status::Closed);
    }
}

#[test]
fn the_read_rate_holds_a_request_back() {
    for server in probes("limits.read_rate = '10KB'") {
        let (client, text) = (server.connect(), "x".repeat(40_000));
        client.send(format!("echo {text}\n"));
        client.shutdown_write();
        server.advance(Duration::from_millis(3900));
        assert_eq!(client.read_text(), "");
        server.advance(Duration::from_millis(200));
        assert_eq!(client.read_text(), text + "\n");
        assert_eq!(client.status(), Status::Closed);
    }
}
