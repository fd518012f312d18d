//! Timeouts where the kernel or real time has a part. The rest are in `tests/simulated`.

use crate::harness::*;
use coreloop_tests::pattern;
use std::thread;
use std::time::Instant;

#[test]
fn waiting_for_a_slow_callback_is_not_idleness() {
    let server = Embedded::start("timeouts.idle = '1s'");
    let (mut client, _) = server.connect();
    // A reply this large is acknowledged at once, so that nothing else keeps the connection open.
    client.say("block 1100;fill 200000");
    client.expect_pattern(200_000);
    client.expect_silence();
    client.ping();
}

#[test]
fn a_client_that_takes_no_output_meets_the_write_timeout() {
    let server = Embedded::start("timeouts.write = '200ms'");
    let (mut client, id) = server.admit(Client::with_small_buffers);
    let start = Instant::now();
    client.say("fill 8000000");
    assert_eq!(server.close_reason(id), "WriteTimeout");
    assert!(start.elapsed() >= millis(200));
    client.expect_reset();
}

#[test]
fn a_slow_and_steady_reader_meets_no_timeout() {
    let server = Embedded::start("timeouts.write = '2s'\ntimeouts.idle = '2s'");
    // A small window, which each few reads open again.
    let (mut client, id) = server.admit(|address| {
        Client::prepared(address, |socket| socket.set_recv_buffer_size(4096).unwrap())
    });
    client.say("fill 8000000");
    for piece in pattern(64_000).chunks(1600) {
        assert_eq!(client.take(piece.len()), piece);
        thread::sleep(millis(100));
    }
    assert_eq!(server.closes(id), [""; 0]);
}

#[test]
fn clients_that_send_to_a_stopped_process_are_not_idle() {
    if !allow_sockets(300) {
        return;
    }
    let server = Process::probe("threads = 1\ntimeouts.idle = '2s'");
    // More than one turn reports as ready.
    let mut clients: Vec<_> = (0..300).map(|_| server.connect()).collect();
    clients.last_mut().unwrap().ping();
    server.freeze();
    clients.iter().for_each(|client| client.say("echo during"));
    thread::sleep(millis(2100));
    server.signal(Signal::CONT);
    clients.iter().for_each(|client| client.say("echo after"));
    for client in &mut clients {
        assert_eq!([client.line(), client.line()], ["during", "after"]);
    }
}
