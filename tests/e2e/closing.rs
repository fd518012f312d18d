//! The ways in which a connection ends.

use crate::harness::*;
use coreloop::Missing;
use std::thread;

#[test]
fn each_way_to_close_has_its_reason() {
    let server = Embedded::start("");
    for (sent, reason) in [
        ("echo bye\n", "PeerClosed"),
        ("echo bye\necho unfinis", "Truncated"),
        ("echo bye;close;echo ignored\necho unread\n", "Closed"),
        ("echo bye;fail\necho unread\n", r#"Failed("told to fail")"#),
        ("echo bye;close;fail\n", r#"Failed("told to fail")"#),
    ] {
        let (mut client, id) = server.connect();
        client.send(sent);
        client.end_output();
        assert_eq!(client.line(), "bye");
        client.expect_end();
        assert_eq!(server.close_reason(id), reason);
    }
    let (mut client, id) = server.connect();
    client.say("echo dropped;abort");
    client.expect_reset();
    assert_eq!(server.close_reason(id), "Aborted");
}

#[test]
fn a_reused_descriptor_gets_no_event_of_its_last_owner() {
    let server = Embedded::start("dispatch = 'reuseport'");
    let (killer, _) = server.connect();
    for _ in 0..20 {
        let (victim, id) = server.connect();
        let (killer, address) = (killer.writer(), server.address());
        let order = format!("abort-nth {}", server.call_log().opened.len() - 1);
        // While the worker is in this callback, three events pile up for its next turn.
        let mut newcomer = server.on_worker(0, move |_, _| {
            killer.say(&order);
            let newcomer = Client::connect(address);
            victim.say("echo stray");
            victim.reset();
            newcomer
        });
        newcomer.ping();
        server.close_reason(id);
        newcomer.ping();
        assert_eq!(server.closes(id).len(), 1);
    }
}

#[test]
fn a_write_to_a_closed_connection_reaches_nobody() {
    let server = Embedded::start("");
    let (old, stale) = server.connect();
    drop(old);
    server.close_reason(stale);
    let (mut heir, id) = server.connect();
    assert_ne!(id, stale);
    let written = server.on_worker(0, move |_, worker| {
        worker
            .stream(stale)
            .map(|mut stream| stream.write("secret\n"))
    });
    assert_eq!(written, Err(Missing::Gone));
    heir.ping();
}

#[test]
fn with_says_why_a_connection_is_missing() {
    let server = Embedded::start("threads = 2\ndispatch = 'round-robin'");
    let [
        (_a, here),
        (_b, elsewhere),
        (mut neighbour, near),
        _d,
        (gone, stale),
    ] = [(); 5].map(|()| server.connect());
    drop(gone);
    server.close_reason(stale);
    let results = server.on_conn(here, move |conn| {
        [near, here, elsewhere, stale]
            .map(|id| conn.worker().with(id, |other, _| other.write("hello\n")))
    });
    assert_eq!(
        results,
        [
            Ok(()),
            Err(Missing::Busy),
            Err(Missing::OtherWorker),
            Err(Missing::Gone)
        ]
    );
    assert_eq!(neighbour.line(), "hello");
}

#[test]
fn a_client_that_still_uploads_gets_the_whole_last_reply() {
    let server = Embedded::start("");
    let (mut client, _) = server.connect();
    client.say("fill 1000000;close");
    client.send(vec![b'x'; 16 * MIB]);
    client.expect_pattern(1_000_000);
    client.expect_end();
}

#[test]
fn a_client_that_ended_its_output_gets_a_late_large_reply() {
    let server = Embedded::start("");
    let (mut client, id) = server.connect();
    client.send(format!("outlive-input\n{}", "echo a\n".repeat(2000)));
    client.end_output();
    (0..2000).for_each(|_| assert_eq!(client.line(), "a"));
    wait_until("on_eof", || server.call_log().ended == [id]);
    server.on_conn(id, |conn| {
        conn.write(coreloop_tests::pattern(8 * MIB));
        conn.close();
    });
    client.expect_pattern(8 * MIB);
    client.expect_end();
    assert_eq!(server.close_reason(id), "PeerClosed");
}

#[test]
fn a_server_that_ended_its_output_goes_on_reading() {
    let server = Embedded::start("");
    let (mut client, id) = server.connect();
    client.say("fill 5000000;end-output;echo ignored");
    client.expect_pattern(5_000_000);
    client.expect_end();
    client.say("fail");
    assert_contains(&server.close_reason(id), "told to fail");
}

#[test]
fn input_that_waits_in_a_pause_survives_the_end_of_both_directions() {
    let server = Embedded::start("");
    let (mut client, id) = server.connect();
    client.say("pause;end-output");
    client.expect_end();
    client.say("fail");
    client.end_output();
    server.on_worker(0, |_, _| {});
    server.on_conn(id, |conn| conn.resume());
    assert_contains(&server.close_reason(id), "told to fail");
}

#[test]
fn a_close_delivers_all_that_is_queued_to_a_steady_reader() {
    let server = Embedded::start("");
    let (mut client, id) = server.connect();
    let block = 251 * 512;
    client.say(&format!("fill {};close", 64 * block));
    for _ in 0..64 {
        client.expect_pattern(block);
        thread::sleep(millis(2));
    }
    client.expect_end();
    assert_eq!(server.close_reason(id), "Closed");
}

#[test]
fn a_close_gives_up_on_a_client_that_does_not_read() {
    let server = Embedded::start("timeouts.write = '200ms'");
    let (mut client, id) = server.admit(Client::with_small_buffers);
    client.say("fill 8000000;close");
    assert_eq!(server.close_reason(id), "WriteTimeout");
    client.expect_reset();
}

#[test]
fn a_reset_during_a_pause_closes_once_and_causes_no_spin() {
    let server = Process::probe("threads = 1\nlog.level = 'debug'");
    let before = server.open_files();
    let mut client = server.connect();
    client.execute("pause");
    client.say("echo unread");
    server.await_sleep(100);
    client.reset();
    wait_until("the socket to close", || server.open_files() == before);
    server.await_sleep(100);
    assert_eq!(server.log().matches(" closed ").count(), 1);

    let server = Embedded::start("");
    let (mut client, id) = server.connect();
    client.execute("pause");
    client.reset();
    assert_contains(&server.close_reason(id), "ConnectionReset");
    server.connect().0.ping();
    assert_eq!(server.closes(id).len(), 1);
}

#[test]
fn a_client_that_leaves_a_download_raises_no_sigpipe() {
    let mut server = Program::probe("fatal-sigpipe").serve("threads = 1");
    for command in [
        "fill 8000000",
        "blocks 1000",
        "outlive-input;later 1 echo a;later 5 echo b;later 9 close",
    ] {
        let mut client = server.connect();
        client.say(command);
        client.end_output();
        client.take(1);
        drop(client);
        server.connect().say(command);
    }
    server.await_sleep(50);
    server.connect().ping();
    server.terminate();
}
