//! Large transfers, peers that fall behind, and the limits on memory.

use crate::harness::*;
use coreloop::Bytes;
use coreloop_tests::pattern;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

#[test]
fn clients_that_write_and_never_read_cost_bounded_memory() {
    if !allow_sockets(300) {
        return;
    }
    let server = Program::new(ECHO).serve("threads = 2\nlimits.write_high_water = '16KiB'");
    let clients: Vec<_> = (0..300)
        .map(|_| Client::with_small_buffers(server.address()))
        .collect();
    let (block, mut sent) = (pattern(64 << 10), 0);
    wait_until("the server to stop reading", || {
        let offer = || {
            clients
                .iter()
                .map(|client| client.offer(&block))
                .sum::<usize>()
        };
        while let more @ 1.. = offer() {
            sent += more;
            assert!(sent < 1024 * MIB, "the server never stops reading");
        }
        server.await_sleep(100);
        offer() == 0
    });
    assert!(server.peak_memory() < 100 * MIB);
    assert_eq!(server.connect().ask("served"), "served");
}

#[test]
fn a_small_client_is_served_beside_a_bulk_sender() {
    let server = Program::new(ECHO).serve("threads = 1");
    let (mut bulk, mut small) = (server.connect(), server.connect());
    let (writer, done, block) = (bulk.writer(), AtomicBool::new(false), pattern(251 * 1024));
    thread::scope(|scope| {
        scope.spawn(|| {
            let start = Instant::now();
            while !done.load(Relaxed) {
                assert!(start.elapsed() < TIMEOUT, "the small client starves");
                writer.send([b"+", &block[..]].concat());
            }
            writer.send(".");
        });
        scope.spawn(|| {
            while bulk.take(1) == b"+" {
                bulk.expect_pattern(block.len());
            }
        });
        (0..100).for_each(|_| assert_eq!(small.ask("small"), "small"));
        done.store(true, Relaxed);
    });
}

#[test]
fn a_hundred_thousand_queued_chunks_arrive_intact() {
    let server = Embedded::start("");
    // The small ones are copied, and the others queued one by one.
    for size in [7, 1024] {
        let (mut client, id) = server.connect();
        let source = Bytes::from(pattern(2048));
        server.on_conn(id, move |conn| {
            for start in (0..100_000).map(|n| n * size % 251) {
                conn.write_bytes(source.slice(start..start + size));
            }
        });
        client.expect_pattern(100_000 * size);
    }
}

#[test]
fn a_reply_in_two_writes_does_not_wait_for_an_acknowledgement() {
    let server = Embedded::start("");
    let (mut client, _) = server.connect();
    let mut is_prompt = || {
        let start = Instant::now();
        assert_eq!(client.ask("echo head;later 1 echo body"), "head");
        assert_eq!(client.line(), "body");
        start.elapsed() < millis(35)
    };
    // A young connection acknowledges at once. After that, Nagle's rule would stall every reply.
    (0..30).for_each(|_| _ = is_prompt());
    wait_until("five replies without a stall", || {
        (0..5).all(|_| is_prompt())
    });
}

#[test]
fn quiet_connections_give_back_the_buffers_of_a_burst() {
    let server = Process::probe("threads = 1");
    let text = "x".repeat(4 * MIB);
    let mut clients: Vec<_> = (0..24).map(|_| server.connect()).collect();
    for client in &mut clients {
        assert!(client.ask(&format!("echo {text}")) == text);
    }
    assert!(server.peak_memory() < 64 * MIB);
}

#[test]
fn a_reader_of_many_large_replies_is_no_slow_consumer() {
    let server = Embedded::start("");
    let (mut client, _) = server.connect();
    client.send(format!("fill {MIB}\n").repeat(100));
    (0..100).for_each(|_| client.expect_pattern(MIB));
}

#[test]
fn a_reader_of_one_huge_reply_is_no_slow_consumer() {
    let server = Embedded::start("");
    let (mut client, _) = server.connect();
    client.send(format!("fill {};echo a\necho b\n", 100 * MIB));
    client.expect_pattern(100 * MIB);
    assert_eq!([client.line(), client.line()], ["a", "b"]);
}

#[test]
fn writing_on_top_of_too_large_a_backlog_closes_the_connection() {
    let server = Embedded::start("limits.max_write_buffer = '1MiB'");
    let (mut client, id) = server.admit(Client::with_small_buffers);
    client.say("fill 16000000");
    client.take(1);
    assert!(server.on_conn(id, |conn| conn.is_congested()));
    server.on_conn(id, |conn| conn.write("more"));
    assert_eq!(server.close_reason(id), "SlowConsumer");
    client.expect_reset();
}

#[test]
fn the_memory_limit_closes_the_largest_holder_on_any_worker() {
    for threads in [1, 2, 3] {
        let server = Embedded::start(&format!(
            "threads = {threads}\nlimits.max_buffered = '40MB'"
        ));
        let [
            (mut large, large_id),
            (mut small, small_id),
            (mut last, last_id),
        ] = [(); 3].map(|()| server.admit(Client::with_small_buffers));
        for (client, size) in [
            (&mut large, 30_000_000),
            (&mut small, 251 * 20_000),
            (&mut last, 251 * 60_000),
        ] {
            client.say(&format!("fill {size}"));
            client.expect_pattern(251);
        }
        assert_eq!(server.close_reason(large_id), "MemoryLimit");
        large.expect_reset();
        small.expect_pattern(251 * 19_999);
        last.expect_pattern(251 * 59_999);
        assert!(server.closes(small_id).is_empty() && server.closes(last_id).is_empty());
    }
}

#[test]
fn unfinished_frames_count_toward_the_memory_limit() {
    let server = Embedded::start("limits.max_buffered = '1MiB'");
    let (client, id) = server.connect();
    let block = vec![b'x'; 64 << 10];
    wait_until("the close", || {
        client.offer(&block);
        !server.closes(id).is_empty()
    });
    assert_eq!(server.closes(id), ["MemoryLimit"]);
}

#[test]
fn a_pause_holds_input_and_its_end_until_resumed() {
    let server = Embedded::start("");
    let (mut client, id) = server.connect();
    client.send("echo first;pause\necho buffered\n");
    assert_eq!(client.line(), "first");
    client.say("echo unread");
    client.end_output();
    client.expect_silence();
    server.on_conn(id, |conn| conn.resume());
    assert_eq!([client.line(), client.line()], ["buffered", "unread"]);
    client.expect_end();
}

#[test]
fn on_writable_streams_a_reply_in_bounded_memory() {
    let server = Process::probe("threads = 1");
    let mut client = server.connect();
    client.say("blocks 8000");
    server.await_sleep(50);
    (0..80).for_each(|_| client.expect_pattern(100 * 251 * 64));
    client.ping();
    assert!(server.peak_memory() < 48 * MIB);
}

#[test]
fn a_streamed_reply_is_whole_despite_the_end_of_input() {
    let server = Embedded::start("");
    let (mut client, _) = server.connect();
    client.say("blocks 1000");
    client.end_output();
    client.expect_pattern(1000 * 251 * 64);
    client.expect_end();
}

#[test]
fn a_new_high_water_mark_applies_to_what_is_already_queued() {
    let server = Embedded::start("");
    let (mut client, id) = server.admit(Client::with_small_buffers);
    client.say("fill 16000000");
    client.take(1);
    server.on_conn(id, |conn| conn.set_write_high_water(usize::MAX));
    client.say("abort");
    assert_eq!(server.close_reason(id), "Aborted");
}

#[test]
fn a_producer_that_waits_for_congestion_stops_on_a_closing_connection() {
    let server = Embedded::start("");
    for end in ["close", "abort", "end-output"] {
        let (client, id) = server.connect();
        client.say(&format!("{end};blocks {}", usize::MAX));
        client.end_output();
        server.close_reason(id);
    }
}

#[test]
fn an_endless_feed_takes_commands_if_it_reads_while_congested() {
    let server = Embedded::start("");
    let (client, id) = server.admit(Client::with_small_buffers);
    client.say(&format!("fill {};defer-unordered\nabort", 16 * MIB));
    let _congested = server.replies::<1>();
    assert!(server.on_conn(id, |conn| conn.is_congested()));
    server.on_conn(id, |conn| conn.set_reads_while_congested(true));
    assert_eq!(server.close_reason(id), "Aborted");
}
