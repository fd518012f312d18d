//! `write_file`.

use crate::harness::*;
use coreloop_tests::pattern;
use std::fs;
use std::io::Read;
use std::sync::Arc;
use std::time::Instant;
use tempfile::NamedTempFile;

fn file(len: usize) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, pattern(len)).unwrap();
    file
}

fn command(file: &NamedTempFile, len: usize) -> String {
    format!("file {len} {}", file.path().display())
}

#[test]
fn ranges_keep_their_place_among_writes_and_replies() {
    let (server, file) = (Embedded::start(""), file(8 * MIB));
    let (mut client, id) = server.admit(Client::with_small_buffers);
    let file = Arc::new(file.reopen().unwrap());
    let reply = server.on_conn(id, move |conn| {
        conn.write("head\n");
        conn.write_file(file.clone(), 0..8 * MIB as u64);
        let reply = conn.defer();
        conn.write_file(file.clone(), 5..5);
        conn.write_file(file, 260..263);
        conn.write("tail\n");
        conn.close();
        reply
    });
    assert_eq!(client.line(), "head");
    client.expect_pattern(8 * MIB);
    reply.send("reply\n");
    assert_eq!(client.line(), "reply");
    assert_eq!(client.take(8), b"\x09\x0a\x0btail\n");
    client.expect_end();
}

#[test]
fn a_file_is_sent_under_tls() {
    let (authority, file) = (Authority::new(), file(3 * MIB));
    let server = Embedded::start(&authority.listener(""));
    let mut client = secure(
        Client::with_small_buffers(server.address()),
        authority.client(),
        "localhost",
    );
    assert_eq!(
        client.ask(&format!(
            "echo head;{};echo tail;close",
            command(&file, 3 * MIB)
        )),
        "head"
    );
    client.expect_pattern(3 * MIB);
    assert_eq!(client.line(), "tail");
    client.expect_end();
}

#[test]
fn a_file_keeps_to_the_write_rate() {
    let (server, file) = (Embedded::start("limits.write_rate = '1MB'"), file(400_000));
    let (mut client, start) = (server.connect().0, Instant::now());
    client.say(&command(&file, 400_000));
    client.expect_pattern(400_000);
    assert!(start.elapsed() >= millis(290));
}

#[test]
fn a_file_that_is_too_short_resets_the_connection() {
    let (server, file) = (Embedded::start(""), file(1000));
    let (mut client, id) = server.connect();
    client.say(&command(&file, 1001));
    client.expect_reset();
    assert_contains(&server.close_reason(id), "a file ended before");

    let authority = Authority::new();
    let server = Embedded::start(&authority.listener(""));
    let mut client = authority.connect(server.address());
    client.say(&command(&file, 1001));
    client.read_to_end(&mut Vec::new()).unwrap_err();
    assert_contains(
        &server.close_reason(server.opened(0)),
        "a file ended before",
    );
}

#[test]
fn a_huge_file_takes_no_memory_and_a_client_that_leaves_raises_no_sigpipe() {
    let file = file(0);
    file.as_file().set_len(1 << 30).unwrap();
    let mut server = Program::probe("fatal-sigpipe").serve("threads = 1");
    server.connect().ping();
    let before = server.peak_memory();
    for _ in 0..10 {
        let mut client = server.connect();
        client.say(&format!(
            "outlive-input;{};echo more",
            command(&file, 1 << 30)
        ));
        client.end_output();
        client.take(4 * MIB);
    }
    server.connect().ping();
    assert!(server.peak_memory() < before + 8 * MIB);
    server.terminate();
}

#[test]
fn pipelined_requests_for_files_hold_few_descriptors() {
    let file = file(251 * 20);
    let server = Program::after_script("ulimit -n 128", PROBE).serve("threads = 1");
    let mut client = server.connect();
    client.send(format!("{}\n", command(&file, 251 * 20)).repeat(1000));
    client.expect_pattern(251 * 20 * 1000);
    client.ping();
}
