//! Topics: who gets what and in which order, and who sets the pace.

use crate::harness::*;
use coreloop::TopicError;
use coreloop::testing::{Peer, Status, TestServer};
use coreloop_tests::Hub;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

pub(crate) fn hub(seed: Option<u64>, toml: &str) -> (TestServer<Hub>, Hub) {
    let hub = Hub::default();
    (start(seed, toml, |_| Ok(hub.clone())), hub)
}

pub(crate) fn client(server: &TestServer<Hub>, command: &str) -> Peer {
    let peer = server.connect();
    assert_eq!(ask(&peer, &format!("{command}\necho ok")), "ok\n");
    peer
}

/// `count` numbered lines of 1,000 bytes, each after `prefix`.
pub(crate) fn numbered(prefix: &str, count: usize) -> String {
    (0..count).map(|n| format!("{prefix}{n:0999}\n")).collect()
}

#[test]
fn subscribers_on_all_workers_get_a_publishers_messages_in_order_across_topics() {
    for seed in seeds() {
        let (server, _) = hub(seed, "threads = 3");
        let both = [(); 3].map(|()| client(&server, "sub a\nsub b\nsub a"));
        let (only_b, speaker) = (client(&server, "sub b"), client(&server, "sub a"));
        let large = "x".repeat(5000);
        speaker.send(format!(
            "say a 1\npub b 2\npub a 3\nsay a {large}\npub c 4\npub b 5\n"
        ));
        for peer in &both {
            assert_eq!(peer.read_text(), format!("1\n2\n3\n{large}\n5\n"));
        }
        assert_eq!([only_b.read_text(), speaker.read_text()], ["2\n5\n", "3\n"]);
        assert_eq!(server.with(0, |_, worker| worker.publish("a", "")), Ok(4));
        assert_eq!(metric(&server, "buffered_bytes", &[]), 0);
    }
}

#[test]
fn a_subscription_covers_exactly_what_is_published_while_it_lasts() {
    for seed in seeds() {
        let (server, _) = hub(seed, "");
        let (witness, late) = (client(&server, "sub a"), server.connect());
        assert_eq!(ask(&late, "pub a early\nsub a\npub a during"), "during\n");
        assert_eq!(ask(&late, "unsub a\npub a after"), "");
        assert_eq!(witness.read_text(), "early\nduring\nafter\n");
        drop(witness);
        server.advance(Duration::ZERO);
        assert_eq!(server.with(0, |_, worker| worker.subscriber_count("a")), 0);
        assert_eq!(metric(&server, "subscriptions", &[]), 0);
    }
}

#[test]
fn a_subscriber_that_keeps_moving_misses_nothing_and_gets_nothing_twice() {
    for seed in seeds() {
        let (server, _) = hub(seed, "threads = 3");
        let (mover, speaker) = (client(&server, "sub 0\nsub 1"), server.connect());
        for n in 0..60 {
            speaker.send(format!("pub {} {n}\n", n % 2));
            mover.send(format!("move {}\nsay 0 own\n", n % 3));
        }
        assert_eq!(
            mover.read_text(),
            String::from_iter((0..60).map(|n| format!("{n}\n")))
        );
        assert_eq!(metric(&server, "subscriptions", &[]), 2);
    }
}

#[test]
fn a_handle_publishes_and_is_refused_where_a_connection_would_be_paused() {
    let (server, _) = hub(None, "");
    let peers = [(); 2].map(|()| client(&server, "sub a"));
    let handle = server.with(0, |_, worker| worker.handle());
    let accepted = (0..)
        .take_while(|_| handle.publish("a", "x") == Ok(2))
        .count();
    assert_eq!(
        (accepted, handle.publish("a", "x")),
        (8192, Err(TopicError::Full))
    );
    assert_eq!(
        peers.each_ref().map(|peer| peer.read_bytes().len()),
        [8192; 2]
    );
    assert_eq!(handle.publish("a", "x"), Ok(2));
}

#[test]
fn names_and_subscriptions_are_refused_past_their_limits() {
    let (server, _) = hub(None, "limits.max_buffered = '4MiB'");
    let greedy = client(&server, &format!("sub {}", "n".repeat(65_535)));
    let refusal = ask(&greedy, &format!("sub {}", "n".repeat(65_536)));
    assert_eq!(refusal, "a topic's name has at most 65,535 bytes\n");
    greedy.send(String::from_iter((0..5000).map(|n| format!("sub {n}\n"))));
    assert!(greedy.read_text().starts_with("too many subscriptions"));
    assert!((1000..2000).contains(&metric(&server, "subscriptions", &[])));
    client(
        &server,
        String::from_iter((0..500).map(|n| format!("sub other{n}\n"))).trim_end(),
    );
}

/// Lets each peer take what one of its socket buffers holds, and then 10 ms pass.
fn read_a_little(server: &TestServer<Hub>, peer: &Peer, into: &mut Vec<u8>) {
    peer.resume_reading();
    peer.stop_reading();
    into.extend(peer.read_bytes());
    server.advance(Duration::from_millis(10));
}

const SMALL_BUFFERS: &str = "limits = { write_high_water = '128KiB', max_write_buffer = '2MiB' }";

#[test]
fn a_publisher_is_paused_for_readers_that_it_outruns_directly_or_over_many_hops() {
    for (command, topic) in [("say a ", "sub a"), ("hops 7 ", "sub hops")] {
        let (server, _) = hub(None, "limits.max_write_buffer = '12MiB'");
        let readers = [(); 3].map(|()| client(&server, topic));
        let speaker = client(&server, "sub a");
        readers.iter().for_each(Peer::stop_reading);
        speaker.send(numbered(command, 14_000));
        let mut got = [const { Vec::new() }; 3];
        for _ in 0..100 {
            (readers.iter().zip(&mut got))
                .for_each(|(peer, into)| read_a_little(&server, peer, into));
        }
        let expected = numbered("", 14_000);
        assert!(got.iter().all(|got| *got == expected.as_bytes()));
    }
}

#[test]
fn the_slower_half_holds_up_nobody_and_meets_its_policy() {
    let (server, hub) = hub(None, SMALL_BUFFERS);
    let fast = [(); 2].map(|()| client(&server, "sub a"));
    let (closed, lossy) = (client(&server, "sub a"), client(&server, "lossy a"));
    [&closed, &lossy].into_iter().for_each(Peer::stop_reading);
    let speaker = server.connect();
    for part in numbered("pub a ", 5000).as_bytes().chunks(500_000) {
        speaker.send(part);
        server.advance(Duration::from_millis(20));
    }
    for peer in &fast {
        let text = peer.read_text();
        assert!(text == numbered("", 5000), "{} bytes", text.len());
    }
    assert_eq!(closed.status(), Status::Reset);
    assert_eq!(hub.record.lock().unwrap().closes, ["SlowConsumer"]);

    lossy.resume_reading();
    let got = lossy.read_text();
    let dropped = 5000 - got.lines().count();
    assert!(dropped > 0 && numbered("", 5000).starts_with(&got) && got.ends_with('\n'));
    assert_eq!(ask(&lossy, "dropped"), format!("{dropped}\n"));
    assert_eq!(metric(&server, "dropped_messages_total", &[]), dropped);
}

#[test]
fn a_lone_subscriber_that_has_stopped_slows_its_publisher_only_as_far_as_the_settings_say() {
    for (settings, least, most) in [
        ("min_rate = '1MB/s', max_pause = '1h'", 1500, 2500),
        ("min_rate = '1KB/s', max_pause = '300ms'", 300, 700),
        ("max_pause = 'off'", 0, 0),
    ] {
        let (server, _) = hub(None, &format!("{SMALL_BUFFERS}\ntopics = {{ {settings} }}"));
        let (stopped, speaker) = (client(&server, "sub a"), server.connect());
        stopped.stop_reading();
        speaker.send(numbered("pub a ", 5000) + "echo done\n");
        while speaker.read_text().is_empty() {
            server.advance(Duration::from_millis(10));
        }
        let waited = server.elapsed().as_millis();
        assert!(
            (least..=most).contains(&waited),
            "{waited} ms with {settings}"
        );
        assert_eq!(stopped.status(), Status::Reset);
    }
}

#[test]
fn a_burst_that_is_larger_than_a_readers_limit_does_not_cut_that_reader_off() {
    let (server, hub) = hub(None, SMALL_BUFFERS);
    let (readers, speaker) = ([(); 2].map(|()| client(&server, "sub a")), server.connect());
    speaker.send(numbered("pub a ", 12_000));
    server.advance(SECOND);
    assert_eq!(hub.record.lock().unwrap().closes, [""; 0]);
    for peer in &readers {
        let text = peer.read_text();
        assert!(text == numbered("", 12_000), "{} bytes", text.len());
    }
}

#[test]
fn a_connection_gets_its_own_message_before_the_reply_to_its_next_frame() {
    for seed in seeds() {
        let (server, _) = hub(seed, "");
        let peer = client(&server, "sub a");
        assert_eq!(
            ask(&peer, "pub a 1\necho 2\npub a 3\nunsub a\npub a 4"),
            "1\n2\n3\n"
        );
    }
}

#[test]
fn a_publisher_waits_for_a_subscriber_whose_messages_wait_behind_a_reply() {
    let (server, hub) = hub(None, &format!("threads = 1\n{SMALL_BUFFERS}"));
    let (subscriber, speaker) = (client(&server, "sub a"), server.connect());
    subscriber.send("keep\n");
    speaker.send(numbered("pub a ", 5000));
    server.advance(SECOND);
    hub.record.lock().unwrap().replies.remove(0).send("");
    server.advance(SECOND);
    assert!(subscriber.read_text() == numbered("", 5000));
}

#[test]
fn moving_frees_neither_a_publisher_from_its_pace_nor_a_subscriber_from_its_policy() {
    let (server, record) = hub(None, SMALL_BUFFERS);
    let (slow, speaker) = (client(&server, "sub a"), server.connect());
    slow.stop_reading();
    speaker.send(String::from_iter(
        (0..1000).map(|n| format!("pub a {n:09999}\nmove {}\n", n % 2)),
    ));
    server.advance(SECOND / 2);
    assert!(record.record.lock().unwrap().commands < 400);
    slow.resume_reading();
    server.advance(SECOND);
    assert_eq!(slow.read_bytes().len(), 10_000_000);

    let (server, _) = hub(None, &format!("{SMALL_BUFFERS}\ntopics.max_pause = 'off'"));
    let mover = client(&server, "lossy a");
    mover.stop_reading();
    let mut id = server.with(0, |_, worker| worker.connections()[0]);
    for _ in 0..100 {
        let to = 1 - id.worker();
        server.with(id.worker(), |_, worker| {
            worker
                .with(id, |conn, _| conn.move_to(to))
                .unwrap()
                .unwrap();
            let publish = |_: &mut _, worker: &mut coreloop::Worker<_>| {
                _ = worker.publish("a", vec![0; 100_000])
            };
            assert!(worker.post(to, publish).is_ok());
        });
        server.advance(Duration::from_millis(10));
        id = server.with(to, |_, worker| worker.connections()[0]);
    }
    assert!(metric(&server, "buffered_bytes", &[]) < 3 << 20);
}

#[test]
fn what_is_kept_for_moving_subscribers_counts_toward_max_buffered() {
    let (server, _) = hub(None, "threads = 2\nlimits.max_buffered = '4MiB'");
    let members = Vec::from_iter((0..200).map(|_| client(&server, "sub a")));
    let accepted = Arc::new(AtomicUsize::new(0));
    let count = accepted.clone();
    server.with(0, move |_, worker| {
        // This post is ahead of the connections, so it runs while they are on their way.
        let publish = move |_: &mut _, worker: &mut coreloop::Worker<_>| {
            let sent = (0..5000).take_while(|_| worker.publish("a", "x").is_ok());
            count.store(sent.count(), Relaxed);
        };
        assert!(worker.post(1, publish).is_ok());
        for id in worker.connections() {
            worker.with(id, |conn, _| conn.move_to(1)).unwrap().unwrap();
        }
    });
    let accepted = accepted.load(Relaxed);
    assert!((100..2000).contains(&accepted), "{accepted}");
    assert!(members.iter().all(|one| one.read_bytes().len() == accepted));
}
