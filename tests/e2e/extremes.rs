//! The largest values, in every setting and call.

use crate::harness::*;
use coreloop::config::{Pin, Threads};
use coreloop::{Idle, Input, Interval, Server};
use coreloop_tests::Probe;
use std::ops::ControlFlow;
use std::time::Duration;

const NEVER: Duration = Duration::MAX;

fn largest_settings() -> coreloop::Config {
    let mut config = settings("threads = 2");
    let limits = &mut config.limits;
    (limits.max_connections, limits.max_buffered) = (Some(usize::MAX), Some(usize::MAX));
    [
        limits.max_frame,
        limits.write_high_water,
        limits.max_write_buffer,
    ] = [usize::MAX; 3];
    let timeouts = &mut config.timeouts;
    [
        timeouts.idle,
        timeouts.frame,
        timeouts.write,
        timeouts.drain,
    ] = [Some(NEVER); 4];
    config.log.max_delay = NEVER;
    config
}

#[test]
fn the_largest_settings_cause_no_panic_timeout_or_spin() {
    Embedded::with(largest_settings()).connect().0.ping();

    let mut server = Process::probe(&largest_settings().to_string());
    let (mut partial, mut download) = (server.connect(), server.connect());
    partial.send("log 1\necho part");
    download.say("fill 16000000");
    server.await_log("numbered");
    server.signal(Signal::TERM);
    server.await_log("shutting down");
    server.await_sleep(100);
    assert_eq!(partial.ask("ial"), "partial");
    download.expect_pattern(16_000_000);
    drop((partial, download));
    assert_eq!(server.exit_code(), Some(0));
}

#[test]
fn impossible_workers_and_cores_are_errors() {
    for (threads, pin, key) in [
        (Threads::Count(usize::MAX), Pin::Off, "threads"),
        (Threads::Count(0), Pin::Off, "threads"),
        (Threads::Auto, Pin::Cores(vec![usize::MAX]), "pin"),
        (Threads::Auto, Pin::Cores(Vec::new()), "pin"),
    ] {
        let mut config = settings("");
        (config.threads, config.pin) = (threads, pin);
        let error = Server::new(config)
            .start(|_| Ok(Probe::default()))
            .unwrap_err();
        assert_contains(&error.to_string(), key);
    }
}

#[test]
fn the_largest_arguments_cause_no_panic_and_no_firing() {
    let server = Embedded::start("");
    let (mut client, id) = server.connect();
    let handle = &server.running.workers()[0];
    let timer = handle.after(NEVER, |_, _| panic!("fired")).unwrap();
    handle.reset(timer, NEVER).unwrap();
    handle.every(NEVER, |_, _| panic!("fired")).unwrap();
    server.on_conn(id, |conn| {
        conn.set_idle_timeout(Some(NEVER));
        conn.set_write_high_water(usize::MAX);
        conn.after(NEVER, |_, _, _| panic!("fired"));
        conn.every(NEVER, |_, _, _| panic!("fired"));
        let mut worker = conn.worker();
        let timer = worker.after(worker.now() + NEVER, |_, _| panic!("fired"));
        assert!(worker.reset(timer, NEVER));
        worker.every(Interval::new(NEVER).times(u64::MAX), |_, _| panic!("fired"));
        worker.idle(Idle::forever().starting(NEVER), |_, _| panic!("fired"));
        worker.every(Interval::new(NEVER).starting(Duration::ZERO), |probe, _| {
            probe.events.push(1)
        });
        worker.idle(Idle::forever().pause(NEVER).max_delay(NEVER), |probe, _| {
            probe.events.push(2);
            ControlFlow::Continue(())
        });
    });
    client.expect_silence();
    client.ping();
    assert_eq!(server.events(0, 2), [1, 2]);
    assert_eq!(server.call_log().panics, [""; 0]);
    assert_eq!(Input::new(b"a").take(usize::MAX), None);
}
