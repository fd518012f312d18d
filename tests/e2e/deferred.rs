//! Replies that are sent later, from another thread.

use crate::harness::*;
use coreloop_tests::pattern;

#[test]
fn replies_leave_in_the_order_of_their_requests() {
    let server = Embedded::start("");
    let (mut client, _) = server.connect();
    client.say("echo 0\ndefer\necho 2\ndefer\ndefer\ndefer\necho 5");
    let [first, empty, large, last] = server.replies();
    assert_eq!(client.line(), "0");
    last.send("4\n");
    large.send(pattern(3 * MIB));
    empty.send("");
    client.expect_silence();
    first.send("1\n");
    assert_eq!([client.line(), client.line()], ["1", "2"]);
    client.expect_pattern(3 * MIB);
    assert_eq!([client.line(), client.line()], ["4", "5"]);
    client.ping();
}

#[test]
fn unordered_replies_hold_nothing_up() {
    let server = Embedded::start("");
    let (mut client, _) = server.connect();
    client.execute("defer-unordered;defer-unordered");
    let [first, second] = server.replies();
    second.send("second\n");
    assert_eq!(client.line(), "second");
    first.send("first\n");
    assert_eq!(client.line(), "first");
}

#[test]
fn a_dropped_reply_closes_the_connection_after_what_came_before_it() {
    let server = Embedded::start("");
    let (mut client, id) = server.connect();
    client.say("defer;echo 2;defer;echo never;defer");
    let [first, dropped, behind] = server.replies();
    drop(dropped);
    behind.send("never\n");
    first.send("1\n");
    assert_eq!([client.line(), client.line()], ["1", "2"]);
    client.expect_end();
    assert_eq!(server.close_reason(id), "ReplyDropped");
}

#[test]
fn a_dropped_unordered_reply_closes_the_connection() {
    let server = Embedded::start("");
    let (mut client, id) = server.connect();
    client.execute("defer-unordered");
    drop(server.replies::<1>());
    client.expect_end();
    assert_eq!(server.close_reason(id), "ReplyDropped");
}

#[test]
fn reading_pauses_at_max_pending() {
    let server = Embedded::start("limits.max_pending = 2");
    let (mut client, _) = server.connect();
    client.say("defer-unordered\ndefer-unordered\necho third");
    let [first, _second] = server.replies();
    client.expect_silence();
    first.send("first\n");
    assert_eq!([client.line(), client.line()], ["first", "third"]);
}

#[test]
fn replies_arrive_after_the_client_has_ended_its_output() {
    let server = Embedded::start("");
    let (mut client, id) = server.connect();
    client.say("defer;defer-unordered");
    client.end_output();
    wait_until("on_eof", || server.call_log().ended == [id]);
    let [ordered, unordered] = server.replies();
    ordered.send("1\n");
    assert_eq!(client.line(), "1");
    unordered.send("2\n");
    assert_eq!(client.line(), "2");
    client.expect_end();
    assert_eq!(server.close_reason(id), "PeerClosed");
}

#[test]
fn a_panic_takes_back_its_own_places_but_not_earlier_ones() {
    let server = Embedded::start("");
    let (mut client, id) = server.connect();
    client.say("defer\necho half;defer;panic");
    let [earlier, own] = server.replies();
    own.send("never\n");
    earlier.send("earlier\n");
    assert_eq!(client.line(), "earlier");
    client.expect_end();
    assert_eq!(server.close_reason(id), "Panicked");
}

#[test]
fn a_reply_to_a_closed_connection_reaches_nobody() {
    let server = Embedded::start("");
    let (client, id) = server.connect();
    client.say("defer");
    let [stale] = server.replies();
    client.reset();
    server.close_reason(id);
    let (mut next, _) = server.connect();
    next.say("defer");
    let [fresh] = server.replies();
    stale.send("stale\n");
    fresh.send("fresh\n");
    assert_eq!(next.line(), "fresh");
}

#[test]
fn a_connection_that_awaits_a_reply_is_not_idle() {
    let server = Embedded::start("");
    let (mut client, id) = server.connect();
    let reply = server.on_conn(id, |conn| {
        conn.set_idle_timeout(Some(millis(20)));
        conn.defer()
    });
    client.expect_silence();
    reply.send("late\n");
    assert_eq!(client.line(), "late");
    assert_eq!(server.close_reason(id), "IdleTimeout");
}

#[test]
fn a_request_that_needs_another_worker_is_answered_during_a_shutdown() {
    let server = Embedded::start("threads = 2\ntimeouts.drain = '60s'");
    let (mut client, id) = server.connect();
    let (mut quiet, _) = server.connect();
    quiet.ping();
    client.say("defer");
    let [reply] = server.replies();
    server.running.shutdown();
    quiet.expect_end();
    server.on_worker(id.worker(), move |_, worker| {
        let answer =
            |_: &mut _, shard: &mut coreloop::Worker<_>| reply.send(format!("{}\n", shard.index()));
        assert!(worker.post(1 - id.worker(), answer).is_ok());
    });
    assert_eq!(client.line(), (1 - id.worker()).to_string());
    client.expect_end();
    drop((client, quiet));
    server.stop().unwrap();
}
