//! Timers and idle entries, as a service uses them.

use crate::harness::*;
use coreloop::{Idle, Interval};
use std::ops::ControlFlow;
use std::rc::Rc;

#[test]
fn a_connections_timers_end_with_it() {
    for server in probes("threads = 1") {
        let (client, token) = (server.connect(), Rc::new(()));
        let (once, repeating) = (token.clone(), token.clone());
        server.on_conn(0, |conn| {
            conn.after(HOUR, move |_, conn, _| {
                writeln!(conn, "{once:?}");
                Ok(())
            });
            conn.every(MINUTE, move |_, conn, _| {
                let _held = &repeating;
                conn.write("tick\n");
                Ok(())
            });
        });
        server.advance(3 * MINUTE - MOMENT);
        assert_eq!(client.read_text(), "tick\ntick\n");
        drop(client);
        let successor = server.connect();
        assert_eq!(Rc::strong_count(&token), 1);
        server.advance(HOUR);
        assert_eq!(successor.read_text(), "");
    }
}

#[test]
fn an_error_from_a_connections_timer_closes_it() {
    for server in probes("") {
        let client = server.connect();
        client.send("later 1000 fail\n");
        end_after(&server, &client, SECOND);
        assert!(server.closes()[0].contains("told to fail"));
    }
}

#[test]
fn a_workers_timers_fire_repeat_move_and_cancel() {
    for server in probes("") {
        server.with(0, |_, worker| {
            let cancelled = worker.after(SECOND, |probe, _| probe.events.push(0));
            assert!(worker.cancel(cancelled) && !worker.cancel(cancelled));
            let moved = worker.after(HOUR, |probe, _| probe.events.push(2));
            worker.every(Interval::new(MINUTE).times(3), move |probe, worker| {
                probe.events.push(1);
                assert!(worker.reset(moved, 2 * MINUTE));
            });
        });
        server.advance(5 * MINUTE - MOMENT);
        assert_eq!(server.events(0), [1, 1, 1]);
        server.advance(MOMENT);
        assert_eq!(server.events(0), [2]);
        server.advance(HOUR);
        assert_eq!(server.events(0), []);
    }
}

#[test]
fn idle_entries_count_break_and_cancel() {
    for server in probes("") {
        server.with(0, |_, worker| {
            let entries = [
                (0, Idle::forever(), ControlFlow::Continue(())),
                (1, Idle::forever(), ControlFlow::Break(())),
                (2, Idle::times(3), ControlFlow::Continue(())),
            ];
            let ids = entries.map(|(n, how, flow)| {
                worker.idle(how, move |probe, _| {
                    probe.events.push(n);
                    flow
                })
            });
            assert!(worker.cancel_idle(ids[0]));
        });
        server.advance(HOUR);
        assert_eq!(server.events(0), [1, 2, 2, 2]);
    }
}

#[test]
fn an_instant_lies_as_far_ahead_as_on_the_real_clock() {
    let server = ProbeServer::start(None, "");
    server.advance(1_000_000 * HOUR);
    server.with(0, |_, worker| {
        worker.after(std::time::Instant::now() + 2 * HOUR, |probe, _| {
            probe.events.push(1)
        })
    });
    server.advance(HOUR);
    assert_eq!(server.events(0), []);
    server.advance(HOUR);
    assert_eq!(server.events(0), [1]);
}
