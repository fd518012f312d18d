//! A panic costs one connection at most.

use crate::harness::*;
use coreloop::{Conn, Idle, Input, Interval, Result, Server, Service};
use coreloop_tests::pattern;
use std::time::Duration;

#[test]
fn a_panic_in_a_connections_callback_closes_only_that_one() {
    let server = Embedded::start("");
    let (mut bystander, _) = server.connect();
    for (callback, sent) in [
        ("on_data", "panic"),
        ("timer", "later 1 panic;pause"),
        ("on_eof", "echo"),
        ("on_writable", "fill 2000000"),
    ] {
        let (mut client, id) = server.connect();
        server.on_worker(0, move |probe, _| probe.panic_in = Some(callback));
        client.say(sent);
        client.end_output();
        if callback == "on_writable" {
            client.expect_pattern(2_000_000);
        }
        assert_eq!(server.close_reason(id), "Panicked", "{callback}");
        bystander.ping();
    }
    assert_eq!(
        server.call_log().panics,
        [
            "told to panic",
            "told to panic",
            "on_eof panics",
            "on_writable panics"
        ]
    );
}

#[test]
fn a_panic_in_on_open_or_on_close_spares_the_others() {
    let server = Embedded::start("limits.max_connections = 2");
    let (mut bystander, _) = server.connect();
    for callback in ["on_open", "on_close"] {
        server.on_worker(0, move |probe, _| probe.panic_in = Some(callback));
        let mut client = Client::connect(server.address());
        client.end_output();
        client.expect_end();
        wait_until("on_panic", || {
            server
                .call_log()
                .panics
                .contains(&format!("{callback} panics"))
        });
        bystander.ping();
    }
    server.connect().0.ping();
}

#[test]
fn a_panic_in_a_workers_callback_closes_nothing() {
    let server = Embedded::start("");
    let (mut bystander, _) = server.connect();
    let handle = &server.running.workers()[0];
    handle.post(|_, _| panic!("posted")).unwrap();
    handle
        .after(Duration::ZERO, |_, _| panic!("remote timer"))
        .unwrap();
    server.on_worker(0, |probe, worker| {
        probe.panic_in = Some("on_event");
        worker.send(0, 1).unwrap();
        worker.post(0, |_, _| panic!("letter")).unwrap();
        worker.send(0, 2).unwrap();
        worker.after(Duration::ZERO, |_, _| panic!("timer"));
        worker.every(Interval::new(millis(1)).times(2), |_, _| panic!("tick"));
        worker.idle(Idle::forever(), |_, _| panic!("idle"));
    });
    wait_until("all panics", || server.call_log().panics.len() == 8);
    assert_eq!(server.events(0, 1), [2]);
    bystander.ping();
    server.connect().0.ping();
}

#[test]
fn a_panic_in_on_drain_spares_other_replies() {
    let server = Embedded::start("timeouts.drain = '1m'");
    let [(first, id), (mut second, _)] = [(); 2].map(|()| server.connect());
    second.say(&format!("fill {}", 251 * 40_000));
    second.expect_pattern(251);
    server.on_worker(0, |probe, _| probe.panic_in = Some("on_drain"));
    server.running.shutdown();
    assert_eq!(server.close_reason(id), "Panicked");
    second.expect_pattern(251 * 39_999);
    drop((first, second));
    server.stop().unwrap();
}

#[test]
fn a_panic_takes_back_only_the_half_written_reply() {
    let server = Embedded::start("");
    for half in ["echo half", "fill 3000000", "echo half;close"] {
        let (mut client, id) = server.connect();
        client.send(format!(
            "echo whole\nfill 100000\n{half};panic\necho unread\n"
        ));
        assert_eq!(client.line(), "whole");
        client.expect_pattern(100_000);
        client.expect_end();
        assert_eq!(server.close_reason(id), "Panicked", "{half}");
    }
}

/// Echoes frames of 8,000 bytes straight from the input, and panics after one that starts with `!`.
struct Mirror;

impl Service for Mirror {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        if let Some(frame) = input.take(8000) {
            conn.write(frame);
            assert_ne!(frame[0], b'!');
        }
        Ok(())
    }
}

#[test]
fn a_panic_takes_back_a_large_reply_that_points_into_the_input() {
    let server = Server::new(settings("")).start(|_| Ok(Mirror)).unwrap();
    for whole in [0, 8000, 16_000] {
        let mut client = Client::connect(server.address().socket_addr().unwrap());
        client.send([pattern(whole), vec![b'!'; 8000]].concat());
        client.expect_pattern(whole);
        client.expect_end();
    }
}

#[test]
fn an_error_from_on_panic_stops_the_server() {
    let server = Embedded::start("threads = 2");
    let (client, id) = server.connect();
    server.on_worker(id.worker(), |probe, _| probe.fail_in = Some("on_panic"));
    client.say("panic");
    assert_eq!(
        server.running.join().unwrap_err().to_string(),
        "worker-0 failed: on_panic fails"
    );
}

#[test]
fn a_panic_in_on_panic_stops_the_server() {
    let server = Embedded::start("");
    server.on_worker(0, |probe, _| probe.panic_in = Some("on_panic"));
    Client::connect(server.address()).say("panic");
    assert_contains(
        &server.running.join().unwrap_err().to_string(),
        "on_panic panics",
    );
}

#[test]
fn a_panic_in_a_drop_during_a_panic_leaves_the_log_and_both_messages() {
    let mut server = Program::after_script("ulimit -c 0", PROBE).serve("log.max_delay = '1h'");
    server.connect().say("log 3;panic-twice");
    assert_eq!(server.exit_code(), None);
    let log = server.log();
    assert_eq!(log.matches("numbered").count(), 3);
    assert_contains(&log, "told to panic");
    assert_contains(&log, "the drop panics");
}

#[test]
fn panics_that_a_service_catches_itself_are_not_reported() {
    let mut server = Program::probe("catches-panics").serve("threads = 1");
    assert!(!server.terminate().contains("caught by the service"));
}

#[test]
fn sigabrt_still_kills_a_server_that_has_survived_a_panic() {
    let mut server = Program::after_script("ulimit -c 0", PROBE).serve("");
    server.connect().say("panic");
    server.await_log("told to panic");
    server.signal(Signal::ABORT);
    assert_eq!(server.exit_code(), None);
}
