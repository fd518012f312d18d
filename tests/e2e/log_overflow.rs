//! A log whose output is slow, stuck or gone.

use crate::harness::*;
use crate::log_delivery::numbers;
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Instant;

/// A server that stops logs "shutting down", and the service logs "on_drain_start" and "stopped".
const AT_STOP: usize = 3;

/// Checks that some lines were dropped, and that the counts make up for exactly those.
#[track_caller]
fn assert_written_or_counted(log: &str, logged: usize) {
    let count = |line: &str| line.rsplit_once(" dropped=")?.1.parse::<usize>().ok();
    let dropped: usize = log.lines().filter_map(count).sum();
    // On a busy machine, a short drain may end before the last client is seen to close.
    let is_expected = |line: &&str| count(line).is_none() && !line.contains("stopped before all");
    let written = log.lines().filter(is_expected).count();
    assert!(dropped > 0 && numbers(log).is_sorted() && log.ends_with('\n'));
    assert_eq!(written + dropped, logged);
}

/// Reads 80 KB a second, until the returned function is called. That returns the whole log.
fn collect_slowly(mut pipe: impl Read + Send + 'static) -> impl FnOnce() -> String {
    let (hurry, pause) = mpsc::channel::<()>();
    let reader = thread::spawn(move || {
        let mut log = Vec::new();
        while pause.recv_timeout(millis(50)) == Err(RecvTimeoutError::Timeout) {
            (&mut pipe).take(4096).read_to_end(&mut log).unwrap();
        }
        pipe.read_to_end(&mut log).unwrap();
        String::from_utf8(log).unwrap()
    });
    move || {
        drop(hurry);
        reader.join().unwrap()
    }
}

/// A server that logs to a pipe, and that pipe after the start-up line.
fn piped(toml: &str) -> (Process, impl Read + Send + use<>) {
    let (reader, writer) = io::pipe().unwrap();
    logging_to(reader.into(), writer.into(), toml)
}

fn logging_to(reader: OwnedFd, writer: OwnedFd, toml: &str) -> (Process, BufReader<File>) {
    // The tests count lines, so a long burst must not add a report of a stall.
    let mut program = Program::new(PROBE).listening(&format!("{toml}\ntimeouts.stall = '1h'"));
    program.command.stderr(writer);
    let mut server = program.spawn();
    let (mut reader, mut line) = (BufReader::new(File::from(reader)), String::new());
    reader.read_line(&mut line).unwrap();
    assert!(server.learn_address(&line), "{line}");
    (server, reader)
}

#[test]
fn a_collector_that_wakes_up_after_the_exit_learns_how_many_lines_are_lost() {
    let (pipe, socket) = (io::pipe().unwrap(), UnixStream::pair().unwrap());
    for (reader, writer) in [
        (pipe.0.into(), pipe.1.into()),
        (socket.0.into(), socket.1.into()),
    ] {
        let (mut server, reader) =
            logging_to(reader, writer, "threads = 1\ntimeouts.drain = '100ms'");
        server.connect().execute("log 1000 3000");
        server.terminate();
        assert_written_or_counted(&io::read_to_string(reader).unwrap(), 1000 + AT_STOP);
    }
}

#[test]
fn a_pipe_that_nobody_reads_stops_no_client_and_drops_are_counted() {
    let (mut server, pipe) = piped("threads = 1");
    let mut client = server.connect();
    (0..24).for_each(|_| client.execute("log 100 30000"));
    server.connect().ping();
    drop(client);
    let reader = thread::spawn(|| io::read_to_string(pipe).unwrap());
    server.terminate();
    let log = reader.join().unwrap();
    assert_written_or_counted(&log, 2400 + AT_STOP);
}

#[test]
fn a_stuck_or_broken_pipe_does_not_prevent_the_exit() {
    for broken in [false, true] {
        let (mut server, pipe) = piped("threads = 1");
        let _unread = (!broken).then_some(pipe);
        server.connect().execute("log 100 3000");
        server.terminate();
    }
}

#[test]
fn a_closed_pipe_does_not_delay_the_exit() {
    // A flush would wait two seconds for it every time. A busy machine is not that slow so often.
    let is_prompt = |_| {
        let (mut server, pipe) = piped("threads = 1");
        drop(pipe);
        server.connect().execute("log 10");
        let start = Instant::now();
        server.terminate();
        start.elapsed() < millis(1900)
    };
    assert!((0..5).any(is_prompt));
}

#[test]
fn a_slow_collector_costs_lines_but_no_client_and_no_warning() {
    let (mut server, pipe) = piped("threads = 1\ntimeouts.drain = '500ms'");
    let collected = collect_slowly(pipe);
    // The collector would need minutes for what exceeds the queue.
    server.connect().execute("log 3000 30000");
    let mut client = server.connect();
    client.say("log 1 30000;log 1;fail");
    client.expect_end();
    drop(client);
    server.terminate();
    let log = collected();
    assert!(log.contains("told to fail"));
    assert_written_or_counted(&log, 3003 + AT_STOP);
}

#[test]
fn a_slow_collector_delays_no_kind_of_exit_beyond_the_drain() {
    for (ending, code, logged) in [("shutdown", 0, 300 + AT_STOP), ("exit 3", 3, 300)] {
        let (mut server, pipe) = piped("threads = 1\ntimeouts.drain = '100ms'");
        let collected = collect_slowly(pipe);
        server.connect().say(&format!("log 300 30000;{ending}"));
        assert_eq!(server.exit_code(), Some(code));
        assert_written_or_counted(&collected(), logged);
    }
}

#[test]
fn a_second_signal_ends_the_wait_for_the_log() {
    // With "wait" and a full queue, even the dispatcher is blocked in a call to the log.
    for (overflow, lines) in [("count", 300), ("wait", 3000)] {
        let (mut server, pipe) = piped(&format!(
            "threads = 1\ntimeouts.drain = '1h'\nlog.overflow = '{overflow}'"
        ));
        let collected = collect_slowly(pipe);
        let mut client = server.connect();
        client.execute("log 300 30000");
        client.say(&format!("log {} 30000", lines - 300));
        drop(client);
        wait_until("the queue to fill", || {
            overflow == "count" || server.peak_memory() > 64 * MIB
        });
        // Two different signals cannot merge into one.
        server.signal(Signal::TERM);
        server.signal(Signal::INT);
        assert!(server.exit_code().is_some());
        assert!(collected().contains(" dropped="));
    }
}

#[test]
fn the_lines_that_a_full_disk_never_took_are_counted_on_standard_error() {
    let mut server = Process::probe("threads = 1\nlog.file = 'server.log'");
    let full = Rlimit {
        current: Some(10_001),
        ..getrlimit(Resource::Fsize)
    };
    prlimit(Some(server.pid()), Resource::Fsize, full).unwrap();
    server.connect().execute("log 1000");
    server.terminate();
    let lost = 1001 + AT_STOP - server.read("server.log").matches('\n').count();
    assert_contains(&server.read("stderr"), &format!("lacks {lost} lines"));
}
