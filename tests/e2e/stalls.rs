//! Callbacks that don't return.

use crate::harness::*;

const REPORT: &str = "a callback has run for longer than timeouts.stall";

fn settings_with(stall: &str) -> String {
    format!(
        "threads = 2\npin = false\ndispatch = 'round-robin'\n{ADMIN}[timeouts]\nstall = '{stall}'"
    )
}

#[track_caller]
fn await_health(server: &Process, status: u16) {
    wait_until("/healthz", || {
        fetch(server.admin(), "/healthz").status == status
    });
}

#[test]
fn a_blocked_callback_is_logged_and_fails_the_health_check_while_it_blocks() {
    let server = Process::probe(&settings_with("40ms"));
    let (mut free, mut blocked) = (server.connect(), server.connect());
    assert_eq!(blocked.ask("worker"), "1");
    for (command, callback) in [("hold hold", "on_data"), ("later 1 hold hold", "timer")] {
        server.write("hold", "");
        blocked.say(command);
        server.await_log(&format!(
            "{REPORT} worker=1 callback=\"{callback}\" conn=1."
        ));
        wait_until("/healthz to name the worker", || {
            let health = fetch(server.admin(), "/healthz");
            health.status == 503 && health.text().contains("worker-1 is stuck")
        });
        wait_until("the gauge", || {
            metric(server.admin(), "coreloop_stuck{worker=\"1\"}") == 1.0
        });
        assert_eq!(fetch(server.admin(), "/readyz").status, 200);
        free.ping();
        server.remove("hold");
        blocked.ping();
        await_health(&server, 200);
    }
    server.await_log("the callback has returned worker=1");
    assert!(metric(server.admin(), "coreloop_stalls_total{worker=\"1\"}") >= 2.0);
}

#[test]
fn a_silent_server_soon_wakes_no_thread_and_still_notices_the_next_stall() {
    let server = Process::probe(&settings_with("100ms"));
    let mut client = server.connect();
    client.ping();
    assert_eq!(fetch(server.admin(), "/metrics").status, 200);
    server.await_sleep(500);
    server.write("hold", "");
    client.say("hold hold");
    await_health(&server, 503);
}

#[test]
fn a_reload_turns_the_watch_on_and_off() {
    let server = Process::probe(&settings_with("off"));
    let mut client = server.connect();
    client.execute("block 100");
    assert_eq!(metric(server.admin(), "coreloop_stalls_total"), 0.0);
    server.reload(&settings_with("20ms"));
    server.write("hold", "");
    client.say("hold hold");
    await_health(&server, 503);
    server.remove("hold");
    server.reload(&settings_with("off"));
    await_health(&server, 200);
}

#[test]
fn a_worker_that_has_ended_is_not_called_stuck() {
    let mut server = Process::probe(&(settings_with("200ms") + "\ndrain = '0s'"));
    let (mut unfinished, mut blocked) = (server.connect(), server.connect());
    unfinished.send("echo one\necho unfinished");
    assert_eq!(unfinished.line(), "one");
    blocked.ping();
    server.write("hold", "");
    blocked.say("hold hold");
    await_health(&server, 503);
    let earlier = server.lines("stall worker=0").len();
    server.signal(Signal::TERM);
    assert_eq!(server.exit_code(), Some(1));
    assert_eq!(server.lines("stall worker=0").len(), earlier);
}
