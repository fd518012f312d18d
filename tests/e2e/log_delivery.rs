//! When lines reach the log, and that none is lost.

use crate::harness::*;
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::time::Instant;
use std::{fs, thread};

const FILE: &str = "threads = 1\nlog.file = 'server.log'\n";
/// Longer than a test waits, so the writer never comes to fetch a line.
const UNHURRIED: &str = "threads = 1\nlog.file = 'server.log'\nlog.max_delay = '60s'\n";

/// The numbers of the lines that the command `log` made. A torn one fails the test.
fn numbers(log: &str) -> Vec<usize> {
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
    client.order("tick 50");
    for n in 0..3 {
        client.order("log 1");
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
    let server = Process::probe(FILE);
    let mut client = server.connect();
    client.order("tick 50");
    (0..2000).for_each(|_| client.order("log 1"));
    server.await_log(" n=1999\n");
    assert_complete(&server.log(), 2000);
    match server
        .threads("io", "syscw")
        .iter()
        .find(|(name, _)| name == "log-writer")
    {
        Some((_, writes)) => assert!(writes.parse::<usize>().unwrap() < 1500, "{writes} writes"),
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
        server.connect().order("saturate;log 2000");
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

/// A server that logs to a pipe, and that pipe after the start-up line.
fn piped(toml: &str) -> (Process, impl Read + Send + use<>) {
    let mut program = Program::new(PROBE).listening(toml);
    program.command.stderr(Stdio::piped());
    let mut server = program.spawn();
    let (mut pipe, mut line) = (
        BufReader::new(server.child.stderr.take().unwrap()),
        String::new(),
    );
    pipe.read_line(&mut line).unwrap();
    assert!(server.learn_address(&line), "{line}");
    (server, pipe)
}

#[test]
fn a_pipe_that_nobody_reads_stops_no_client_and_drops_are_counted() {
    let (mut server, pipe) = piped("threads = 1");
    let mut client = server.connect();
    (0..24).for_each(|_| client.order("log 100 30000"));
    server.connect().ping();
    drop(client);
    let reader = thread::spawn(|| std::io::read_to_string(pipe).unwrap());
    server.terminate();
    let log = reader.join().unwrap();
    let counts = log
        .lines()
        .filter_map(|line| line.rsplit_once(" dropped=")?.1.parse::<usize>().ok());
    let (written, dropped) = (numbers(&log), counts.sum::<usize>());
    assert!(dropped > 0 && written.is_sorted());
    // Beside the numbered lines, there are "shutting down" and "stopped".
    let others = ["shutting down", ": stopped"]
        .iter()
        .filter(|line| log.contains(**line))
        .count();
    assert_eq!(written.len() + others + dropped, 2402);
}

#[test]
fn a_stuck_or_broken_pipe_does_not_prevent_the_exit() {
    for broken in [false, true] {
        let (mut server, pipe) = piped("threads = 1");
        let _unread = (!broken).then_some(pipe);
        server.connect().order("log 100 3000");
        server.terminate();
    }
}

#[test]
fn rotation_loses_and_tears_no_line() {
    let mut server = Process::probe(FILE);
    let mut client = server.connect();
    for old in ["1.log", "2.log"] {
        client.order("log 500");
        fs::rename(server.path("server.log"), server.path(old)).unwrap();
        client.say("log 500");
        server.signal(Signal::HUP);
        wait_until("the new file", || server.path("server.log").exists());
    }
    client.order("log 500");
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
    server.connect().order("log 1000");
    wait_until("the file to fill", || {
        server.read("server.log").len() == 10_001
    });
    server.connect().order("log 1000");
    prlimit(Some(server.pid()), Resource::Fsize, roomy).unwrap();
    server.await_log(" n=1999\n");
    assert_complete(&server.terminate(), 2000);
}

#[test]
fn a_closed_pipe_does_not_delay_the_exit() {
    // A flush would wait two seconds for it every time. A busy machine is not that slow so often.
    let is_prompt = |_| {
        let (mut server, pipe) = piped("threads = 1");
        drop(pipe);
        server.connect().order("log 10");
        let start = Instant::now();
        server.terminate();
        start.elapsed() < millis(1900)
    };
    assert!((0..5).any(is_prompt));
}
