//! When lines reach the log, and that none is lost.

use crate::harness::*;
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use std::fs;
use std::time::Instant;

const FILE: &str = "threads = 1\nlog.file = 'server.log'\n";
/// Longer than a test waits, so the writer never comes to fetch a line.
const UNHURRIED: &str = "threads = 1\nlog.file = 'server.log'\nlog.max_delay = '60s'\n";

/// The numbers of the lines that the command `log` made. A torn line fails the test.
pub(crate) fn numbers(log: &str) -> Vec<usize> {
    let lines = log.lines().filter(|line| line.contains(" numbered "));
    lines
        .map(|line| {
            assert_eq!(line.matches(" INFO worker-0 ").count(), 1);
            line.rsplit_once(" n=").unwrap().1.parse().unwrap()
        })
        .collect()
}

#[track_caller]
fn assert_complete(log: &str, count: usize) {
    let numbers = numbers(log);
    assert_eq!(numbers.len(), count);
    assert!(numbers.into_iter().eq(0..count));
}

#[test]
fn an_idle_server_writes_a_line_at_once() {
    let server = Process::probe(UNHURRIED);
    let mut client = server.connect();
    client.execute("tick 50");
    for n in 0..3 {
        client.execute("log 1");
        server.await_log(&format!(" n={n}\n"));
    }
}

#[test]
fn a_saturated_or_stuck_worker_has_its_lines_fetched() {
    for commands in ["saturate;log 1", "log 1;block 600000"] {
        let server = Process::probe(FILE);
        let client = server.connect();
        client.say(commands);
        server.await_log(" n=0\n");
    }
}

#[test]
fn a_warning_does_not_wait_for_an_idle_moment() {
    let server = Process::probe(UNHURRIED);
    server.connect().say("saturate;log 1;fail");
    server.await_log("told to fail");
    assert_complete(&server.log(), 1);
}

#[test]
fn steady_traffic_is_logged_in_batches() {
    let start = Instant::now();
    let server = Process::probe(FILE);
    let mut client = server.connect();
    client.execute("tick 50");
    (0..2000).for_each(|_| client.execute("log 1"));
    server.await_log(" n=1999\n");
    assert_complete(&server.log(), 2000);
    match server
        .threads("io", "syscw")
        .iter()
        .find(|(name, _)| name == "log-writer")
    {
        Some((_, writes)) => {
            // The worker hands over at most every 10 ms, and the writer fetches at most every
            // 75 ms. A busy machine only raises the limit.
            let elapsed = start.elapsed().as_millis();
            let limit = elapsed / 10 + elapsed / 75 + 5;
            assert!(
                writes.parse::<u128>().unwrap() <= limit,
                "{writes} writes in {elapsed} ms"
            );
        }
        None => skip("counting writes", "the kernel does not count them"),
    }
}

#[test]
fn every_line_is_written_however_the_program_ends() {
    for (ending, code) in [("return", 0), ("signal", 0), ("panic", 101), ("exit", 3)] {
        let mode = if ending == "panic" {
            "panicking-main"
        } else {
            ""
        };
        let mut server = Program::probe(mode).serve(UNHURRIED);
        server.connect().execute("saturate;log 2000");
        match ending {
            "return" => server.connect().say("shutdown"),
            "signal" => server.signal(Signal::TERM),
            "panic" => drop(server.child.stdin.take()),
            _ => server.connect().say("exit 3"),
        }
        assert_eq!(server.exit_code(), Some(code), "{ending}");
        assert_complete(&server.read("server.log"), 2000);
    }
}

#[test]
fn rotation_loses_and_tears_no_line() {
    let mut server = Process::probe(FILE);
    let mut client = server.connect();
    for (old, signal) in [("1.log", Signal::HUP), ("2.log", Signal::USR1)] {
        client.execute("log 500");
        fs::rename(server.path("server.log"), server.path(old)).unwrap();
        client.say("log 500");
        server.signal(signal);
        wait_until("the new file", || server.path("server.log").exists());
    }
    client.execute("log 500");
    drop(client);
    let newest = server.terminate();
    assert_contains(&newest, " n=2499\n");
    assert_complete(
        &(server.read("1.log") + &server.read("2.log") + &newest),
        2500,
    );
}

#[test]
fn logging_resumes_when_a_full_disk_has_room_again() {
    let mut server = Process::probe(FILE);
    // A limit on the file's size fails writes as a full disk does, also in the middle of a line.
    let full = Rlimit {
        current: Some(10_001),
        ..getrlimit(Resource::Fsize)
    };
    let roomy = prlimit(Some(server.pid()), Resource::Fsize, full).unwrap();
    server.connect().execute("log 1000");
    wait_until("the file to fill", || {
        server.read("server.log").len() == 10_001
    });
    server.connect().execute("log 1000");
    prlimit(Some(server.pid()), Resource::Fsize, roomy).unwrap();
    server.await_log(" n=1999\n");
    assert_complete(&server.terminate(), 2000);
}

#[test]
fn a_file_loses_no_line_of_a_burst_that_exceeds_the_queue() {
    let mut server = Process::probe(FILE);
    server.connect().execute("log 3000 30000");
    assert_complete(&server.terminate(), 3000);
}

#[test]
fn after_run_only_the_signal_to_reopen_is_harmless() {
    for (signal, code) in [
        (Signal::USR1, Some(0)),
        (Signal::USR2, None),
        (Signal::TERM, None),
    ] {
        let mut server = Program::probe("outlives-run").serve(FILE);
        server.signal(Signal::TERM);
        server.await_output("run has returned");
        server.signal(signal);
        server.child.stdin = None;
        assert_eq!(server.exit_code(), code, "{signal:?}");
    }
}

#[test]
fn a_signal_that_was_ignored_before_run_is_ignored_after_it() {
    let program = Program::after_script("trap '' HUP", PROBE).env("PROBE", "outlives-run");
    let mut server = program.serve(FILE);
    server.signal(Signal::TERM);
    server.await_output("run has returned");
    server.signal(Signal::HUP);
    server.child.stdin = None;
    assert_eq!(server.exit_code(), Some(0));
}
