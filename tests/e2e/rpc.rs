//! `coreloop-rpc`.

use crate::harness::*;

const RPC: &str = env!("CARGO_BIN_EXE_tested-rpc");

fn frame(text: &str) -> Vec<u8> {
    [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat()
}

#[test]
fn pipelined_requests_are_answered_in_order_after_a_half_close() {
    let mut server = Program::new(RPC).serve("");
    let mut client = server.connect();
    client.send(
        [
            "sleep 50",
            "primes 1000",
            "echo hi",
            "sleep soon",
            "sleep 0",
        ]
        .map(frame)
        .concat(),
    );
    client.end_output();
    let error = "error: expected a number from 0 to 60000";
    let replies = ["slept", "168", "hi", error, "slept"].map(frame).concat();
    assert_eq!(client.take(replies.len()), replies);
    client.expect_end();
    server.terminate();
}

#[test]
fn the_pool_starts_on_first_use() {
    let server = Program::new(RPC).serve("threads = 1");
    let threads = || server.threads("status", "Name").len();
    let mut client = server.connect();
    client.send(frame("echo"));
    client.take(4);
    let before = threads();
    client.send(frame("primes 10"));
    assert_eq!(client.take(5), frame("4"));
    assert_eq!(threads(), before + 1);
}

#[test]
fn broken_frames_cannot_flood_the_log() {
    let mut server = Program::new(RPC).serve("threads = 1");
    let start = std::time::Instant::now();
    for _ in 0..200 {
        let mut client = server.connect();
        client.send("GET / HTTP/1.1\r\n\r\n");
        client.expect_end();
    }
    let seconds = start.elapsed().as_secs() as usize + 2;
    assert!((1..=10 * seconds).contains(&server.terminate().matches("too large").count()));
}

#[test]
fn the_client_mode_prints_the_replies() {
    let server = Program::new(RPC).serve("");
    let arguments = [
        "--call",
        &server.address().to_string(),
        "sleep 10",
        "primes 100",
        "echo hi",
    ];
    let mut client = Program::new(RPC).args(&arguments).spawn();
    assert_eq!(client.exit_code(), Some(0));
    assert_eq!(client.read("stdout"), "slept\n25\nhi\n");
}

#[test]
fn the_client_mode_says_why_it_has_no_reply() {
    let refusing = Upstream::refusing();
    let address = refusing.address().to_string();
    let mut client = Program::new(RPC)
        .args(&["--call", &address, "echo"])
        .spawn();
    assert_eq!(client.exit_code(), Some(1));
    assert_contains(&client.log(), &format!("cannot connect to {address}"));
}
