//! Timeouts hit those they are meant for, and no healthy client.

use crate::harness::*;
use coreloop_tests::pattern;
use std::thread;
use std::time::Instant;

#[test]
fn a_silent_client_is_closed_after_the_idle_timeout() {
    let server = Embedded::start("timeouts.idle = '150ms'");
    let start = Instant::now();
    let (mut client, id) = server.connect();
    client.expect_end();
    assert!(start.elapsed() >= millis(150));
    assert_eq!(server.close_reason(id), "IdleTimeout");
}

#[test]
fn traffic_a_pause_or_an_own_timeout_keeps_a_connection() {
    let server = Embedded::start("timeouts.idle = '1s'");
    let [
        (mut talking, _),
        (mut paused, paused_id),
        (mut exempt, exempt_id),
    ] = [(); 3].map(|()| server.connect());
    paused.order("pause");
    server.on_conn(exempt_id, |conn| conn.set_idle_timeout(None));
    let (_silent, silent_id) = server.connect();
    wait_until("the silent one to close", || {
        talking.ping();
        !server.closes(silent_id).is_empty()
    });
    server.on_conn(paused_id, |conn| conn.resume());
    [&mut talking, &mut paused, &mut exempt]
        .into_iter()
        .for_each(Client::ping);
    server.on_conn(exempt_id, |conn| conn.set_idle_timeout(Some(millis(1))));
    assert_eq!(server.close_reason(exempt_id), "IdleTimeout");
}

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
fn a_frame_that_only_trickles_runs_out_of_time() {
    let server = Embedded::start("timeouts.frame = '200ms'");
    let (mut between_frames, _) = server.connect();
    between_frames.ping();
    let (client, id) = server.connect();
    let start = Instant::now();
    wait_until("the close", || {
        client.offer(b"x");
        thread::sleep(millis(20));
        !server.closes(id).is_empty()
    });
    assert!(start.elapsed() >= millis(200));
    assert_eq!(server.closes(id), ["FrameTimeout"]);
    between_frames.ping();
}

#[test]
fn a_large_frame_at_a_fair_rate_may_outlast_the_frame_timeout() {
    let server = Embedded::start("timeouts.frame = '1s'");
    let (mut client, _) = server.connect();
    client.send("echo ");
    for _ in 0..30 {
        client.send([b'x'; 1000]);
        thread::sleep(millis(50));
    }
    assert_eq!(client.ask("").len(), 30_000);
}

#[test]
fn a_client_that_takes_no_output_meets_the_write_timeout() {
    let server = Embedded::start("timeouts.write = '200ms'");
    let (mut client, id) = server.admit(Client::narrow);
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
