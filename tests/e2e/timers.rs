//! Timers and idle entries on real threads. The rest are in `tests/simulated`.

use crate::harness::*;
use coreloop::{Idle, Interval};
use std::ops::ControlFlow;
use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3600);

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
fn on_a_saturated_worker_only_overdue_idle_entries_run() {
    let server = Embedded::start("");
    server.connect().0.execute("saturate");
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
