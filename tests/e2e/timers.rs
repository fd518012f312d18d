//! Timers and idle entries, as a service uses them.

use crate::harness::*;
use coreloop::{Idle, Interval};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_connections_timers_end_with_it() {
    let server = Embedded::start("");
    let (mut client, id) = server.connect();
    let token = Arc::new(());
    let (once, repeating) = (token.clone(), token.clone());
    server.on_conn(id, |conn| {
        conn.after(HOUR, move |_, conn, _| {
            writeln!(conn, "{once:?}");
            Ok(())
        });
        conn.every(millis(1), move |_, conn, _| {
            let _held = &repeating;
            conn.write("tick\n");
            Ok(())
        });
    });
    assert_eq!([client.line(), client.line()], ["tick", "tick"]);
    drop(client);
    server.close_reason(id);
    assert_eq!(Arc::strong_count(&token), 1);
    server.connect().0.expect_silence();
}

#[test]
fn an_error_from_a_connections_timer_closes_it() {
    let server = Embedded::start("");
    let (client, id) = server.connect();
    client.say("later 1 fail");
    assert_contains(&server.close_reason(id), "told to fail");
}

#[test]
fn a_workers_timers_fire_repeat_move_and_cancel() {
    let server = Embedded::start("");
    let start = Instant::now();
    server.on_worker(0, |_, worker| {
        let cancelled = worker.after(millis(1), |probe, _| probe.events.push(0));
        assert!(worker.cancel(cancelled) && !worker.cancel(cancelled));
        let moved = worker.after(HOUR, |probe, _| probe.events.push(2));
        worker.every(Interval::new(millis(5)).times(3), move |probe, worker| {
            probe.events.push(1);
            if probe.events.len() == 3 {
                assert!(worker.reset(moved, millis(20)));
            }
        });
    });
    assert_eq!(server.events(0, 4), [1, 1, 1, 2]);
    assert!(start.elapsed() >= millis(35));
}

#[test]
fn another_thread_sets_moves_and_cancels_timers() {
    let server = Embedded::start("");
    let handle = &server.running.workers()[0];
    let cancelled = handle.after(HOUR, |probe, _| probe.events.push(0)).unwrap();
    handle.cancel(cancelled);
    handle.reset(cancelled, Duration::ZERO).unwrap();
    let moved = handle.after(HOUR, |probe, _| probe.events.push(1)).unwrap();
    handle.reset(moved, Duration::ZERO).unwrap();
    handle
        .every(Interval::new(millis(1)).times(2), |probe, _| {
            probe.events.push(2)
        })
        .unwrap();
    assert_eq!(server.events(0, 3), [1, 2, 2]);
}

#[test]
fn idle_entries_count_break_and_cancel() {
    let server = Embedded::start("");
    server.on_worker(0, |_, worker| {
        let entries = [
            (Idle::forever(), ControlFlow::Continue(())),
            (Idle::forever(), ControlFlow::Break(())),
            (Idle::times(3), ControlFlow::Continue(())),
        ];
        let ids: Vec<_> = entries
            .into_iter()
            .zip(0..)
            .map(|((how, flow), n)| {
                worker.idle(how, move |probe, _| {
                    probe.events.push(n);
                    flow
                })
            })
            .collect();
        assert!(worker.cancel_idle(ids[0]));
    });
    assert_eq!(server.events(0, 4), [1, 2, 2, 2]);
}

#[test]
fn on_a_saturated_worker_only_overdue_idle_entries_run() {
    let server = Embedded::start("");
    server.connect().0.order("saturate");
    server.on_worker(0, |_, worker| {
        for (how, n) in [
            (Idle::times(1), 0),
            (Idle::times(1).max_delay(millis(30)), 1),
        ] {
            worker.idle(how, move |probe, _| {
                probe.events.push(n);
                ControlFlow::Continue(())
            });
        }
    });
    assert_eq!(server.events(0, 1), [1]);
}

#[test]
fn a_silent_server_with_open_connections_wakes_no_thread() {
    let server = Process::probe("threads = 2\ntimeouts.idle = '10m'\nlog.level = 'debug'");
    let mut clients: Vec<_> = (0..20).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(Client::ping);
    server.await_sleep(1500);
}
