//! Start-up that fails, and every way to stop.

use crate::harness::*;
use coreloop::Server;
use coreloop_tests::Probe;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

/// A server that waited for the drain to run out would fail its test.
const PATIENT: &str = "threads = 2\ntimeouts.drain = '1h'\n";

#[test]
fn a_signal_ends_an_empty_server_at_once() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Process::probe(PATIENT);
        server.signal(signal);
        assert_eq!(server.exit_code(), Some(0));
        assert_eq!(server.log().matches("stopped").count(), 2);
    }
}

#[test]
fn silent_clients_do_not_hold_up_the_exit() {
    let mut server = Process::probe(PATIENT);
    let (mut mute, mut spoke) = (server.connect(), server.connect());
    spoke.ping();
    server.terminate();
    mute.expect_end();
    spoke.expect_end();
}

#[test]
fn replies_and_requests_in_flight_complete() {
    for dispatch in ["least-connections", "reuseport"] {
        let mut server = Process::probe(&format!("{PATIENT}dispatch = '{dispatch}'"));
        let (mut download, mut request) = (server.connect(), server.connect());
        download.say("blocks 1000");
        download.expect_pattern(251 * 64);
        request.send("echo first\necho sec");
        assert_eq!(request.line(), "first");
        server.signal(Signal::TERM);
        server.await_log("shutting down");
        download.expect_pattern(999 * 251 * 64);
        download.expect_end();
        assert_eq!(request.ask("ond"), "second");
        request.expect_end();
        drop((download, request));
        assert_eq!(server.exit_code(), Some(0));
    }
}

#[test]
fn clients_in_the_backlog_are_served_and_later_ones_refused() {
    let mut server = Process::probe(PATIENT);
    let mut holder = server.connect();
    holder.execute("pause");
    server.freeze();
    let clients: Vec<_> = (0..100).map(|_| server.connect()).collect();
    clients.iter().for_each(|client| client.say("echo served"));
    server.signal(Signal::TERM);
    server.signal(Signal::CONT);
    for mut client in clients {
        assert_eq!(client.line(), "served");
        client.expect_end();
    }
    assert!(TcpStream::connect(server.address()).is_err());
    holder.reset();
    assert_eq!(server.exit_code(), Some(0));
}

#[test]
fn a_second_signal_skips_the_wait() {
    let mut server = Process::probe(PATIENT);
    let mut client = server.connect();
    client.execute("pause");
    server.signal(Signal::TERM);
    server.await_log("shutting down");
    client.expect_silence();
    assert_contains(
        &server.terminate(),
        "stopped before all connections were done",
    );
}

#[test]
fn the_end_of_the_drain_resets_those_with_output_left() {
    let server = Embedded::start("timeouts.drain = '100ms'");
    let (mut client, id) = server.admit(Client::with_small_buffers);
    client.say("fill 8000000");
    client.take(1);
    server.running.shutdown();
    assert_eq!(server.close_reason(id), "Shutdown");
    server.stop().unwrap();
    client.expect_reset();
}

#[test]
fn a_stuck_worker_is_named_and_left_behind() {
    let mut server = Process::probe("threads = 2\ntimeouts.drain = '50ms'");
    let (_first, second) = (server.connect(), server.connect());
    second.say("log 1;block 600000");
    server.await_log("numbered");
    server.signal(Signal::TERM);
    assert_eq!(server.exit_code(), Some(1));
    assert_contains(&server.log(), "worker-1 is stuck");
    assert_contains(&server.log(), "worker-0 coreloop_tests: stopped");
}

#[test]
fn a_failing_factory_ends_the_program_with_its_error() {
    let mut server = Program::probe("failing-factory").listening(PATIENT).spawn();
    assert_eq!(server.exit_code(), Some(1));
    assert_contains(&server.log(), "failed: no database");
    assert!(!server.log().contains("serving"));
}

#[test]
fn one_failing_or_panicking_factory_fails_the_start() {
    for panics in [false, true] {
        let started = Server::new(settings(PATIENT)).start(move |worker| match worker.index() {
            0 => Ok(Probe::default()),
            _ if panics => panic!("no database"),
            _ => Err("no database".into()),
        });
        let error = started.unwrap_err().to_string();
        assert!(
            error.starts_with("worker-1 failed") && error.contains("no database"),
            "{error}"
        );
    }
}

#[test]
fn a_failing_or_panicking_on_stop_is_the_servers_result() {
    let server = Embedded::start(PATIENT);
    server.on_worker(1, |probe, _| probe.fail_in = Some("on_stop"));
    assert_eq!(
        server.stop().unwrap_err().to_string(),
        "worker-1 failed: on_stop fails"
    );

    let server = Embedded::start(PATIENT);
    server.on_worker(1, |probe, _| probe.panic_in = Some("on_stop"));
    assert_contains(&server.stop().unwrap_err().to_string(), "on_stop panics");
}

#[test]
fn every_accepted_post_between_workers_is_delivered_across_a_shutdown() {
    for drain in ["0s", "100ms"].repeat(10) {
        let server = Embedded::start(&format!("threads = 2\ntimeouts.drain = '{drain}'"));
        let (accepted, delivered) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let first = server.running.workers()[0].waiting();
        let forward = || {
            let (accepted, delivered) = (accepted.clone(), delivered.clone());
            first.post(move |_, worker| {
                let posted = worker.post(1, move |_, _| _ = delivered.fetch_add(1, Relaxed));
                accepted.fetch_add(usize::from(posted.is_ok()), Relaxed);
            })
        };
        thread::scope(|scope| {
            scope.spawn(|| while forward().is_ok() {});
            wait_until("the flow", || delivered.load(Relaxed) > 100);
            server.stop().unwrap();
        });
        assert_eq!(delivered.load(Relaxed), accepted.load(Relaxed));
    }
}
