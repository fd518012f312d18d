//! What counts toward `max_buffered`, who is slowed near it, and who is cut off.

use crate::harness::*;
use crate::topics::{client, hub, numbered};
use coreloop::Bytes;
use coreloop::testing::{Peer, Status, TestServer};
use coreloop_tests::Hub;
use std::time::Duration;

const MIB: usize = 1 << 20;

fn buffered(server: &TestServer<Hub>) -> usize {
    metric(server, "buffered_bytes", &[])
}

fn stalled(server: &TestServer<Hub>) -> Peer {
    let peer = server.connect();
    peer.stop_reading();
    peer
}

#[test]
fn a_message_that_many_connections_on_many_workers_hold_counts_once() {
    let (server, hub) = hub(None, "threads = 3\nlimits.max_buffered = '16MiB'");
    let peers = [(); 30].map(|()| stalled(&server));
    let message = Bytes::from(vec![7; 3 * MIB]);
    let opened = hub.record.lock().unwrap().opened.clone();
    for id in opened {
        server.with(id.worker(), |_, worker| {
            worker.stream(id).unwrap().write_shared(&message)
        });
    }
    server.advance(10 * SECOND);
    assert!((3 * MIB..3 * MIB + 50_000).contains(&buffered(&server)));
    for peer in &peers {
        assert!(
            buffered(&server) >= 3 * MIB,
            "it counts while anybody holds it"
        );
        peer.resume_reading();
        assert!(peer.read_bytes() == message);
    }
    assert_eq!(buffered(&server), 0);
}

#[test]
fn large_frames_take_turns_to_finish_and_nobody_is_cut_off() {
    let (server, hub) = hub(
        None,
        "limits = { max_buffered = '8MiB', max_frame = '2MiB' }",
    );
    let (peers, small) = (
        [(); 12].map(|()| server.connect()),
        client(&server, "sub a"),
    );
    let frame = format!("echo whole {}", "x".repeat(2 * MIB - 100));
    // Each sends a little more whenever the others have, so that no frame is whole before memory is tight.
    for part in frame.as_bytes().chunks(MIB / 8) {
        peers.iter().for_each(|peer| peer.send(part));
        assert!(buffered(&server) <= 8 * MIB);
        assert_eq!(ask(&small, "echo small"), "small\n");
    }
    peers.iter().for_each(|peer| peer.send("\n"));
    server.advance(SECOND / 2);
    assert_eq!(peers.each_ref().map(Peer::read_text), ["whole\n"; 12]);
    assert_eq!(
        (buffered(&server), hub.record.lock().unwrap().closes.len()),
        (0, 0)
    );
}

#[test]
fn frames_that_cannot_all_be_finished_do_not_stop_the_server() {
    for (threads, senders) in [(1, 2), (2, 2), (1, 8), (3, 8)] {
        let (server, hub) = hub(
            None,
            &format!("threads = {threads}\nlimits.max_buffered = '4MiB'"),
        );
        let healthy = client(&server, "sub a");
        let peers = Vec::from_iter((0..senders).map(|_| server.connect()));
        let frame = format!("echo whole {}\n", "x".repeat(7 * MIB / 2));
        for part in frame.as_bytes().chunks(MIB / 16) {
            peers.iter().for_each(|peer| peer.send(part));
        }
        for _ in 0..6 {
            healthy.send("echo small\n");
            server.advance(SECOND);
            assert_eq!(healthy.read_text(), "small\n");
        }
        let served = peers.iter().filter(|peer| peer.read_text() == "whole\n");
        let reset = senders - served.count();
        assert!((1..senders).contains(&reset), "{reset} of {senders}");
        assert_eq!(
            metric(&server, "closes_total", &[("reason", "memory_limit")]),
            reset
        );
        assert_eq!(hub.record.lock().unwrap().closes.len(), reset);
    }
}

#[test]
fn pipelines_do_not_fill_the_budget_with_the_starts_of_their_next_frames() {
    let (server, hub) = hub(
        None,
        "limits = { max_buffered = '4MiB', max_frame = '64KiB' }",
    );
    let peers = [(); 400].map(|()| server.connect());
    let pipeline = format!("echo whole {}\n", "x".repeat(16_000)).repeat(4);
    for part in pipeline.as_bytes().chunks(1448) {
        peers.iter().for_each(|peer| peer.send(part));
        server.advance(Duration::from_millis(10));
    }
    server.advance(SECOND / 2);
    (peers.iter()).for_each(|peer| assert_eq!(peer.read_text(), "whole\n".repeat(4)));
    assert_eq!(hub.record.lock().unwrap().closes.len(), 0);
}

#[test]
fn a_frame_of_middling_size_does_not_wait_behind_large_ones() {
    let (server, _) = hub(None, "limits.max_buffered = '64MiB'");
    let healthy = client(&server, "sub a");
    let hogs = [(); 12].map(|()| server.connect());
    for _ in 0..15 {
        hogs.iter().for_each(|hog| hog.send(vec![b'x'; MIB]));
        server.advance(MOMENT);
    }
    assert!(buffered(&server) > 40 * MIB);
    for _ in 0..3 {
        let reply = ask(&healthy, &format!("echo whole {}", "x".repeat(200_000)));
        assert_eq!(reply, "whole\n");
    }
}

#[test]
fn unfinished_frames_are_cut_off_only_when_others_need_their_room() {
    let (server, _) = hub(
        None,
        "limits = { max_buffered = '8MiB', max_frame = '2MiB' }",
    );
    let hogs = [(); 7].map(|()| server.connect());
    hogs[..2]
        .iter()
        .for_each(|hog| hog.send(vec![b'x'; 1_500_000]));
    server.advance(10 * SECOND);
    assert!(hogs.iter().all(|hog| hog.status() == Status::Open));

    hogs[2..]
        .iter()
        .for_each(|hog| hog.send(vec![b'x'; 1_500_000]));
    let healthy = server.connect();
    healthy.send(format!("echo whole {}\n", "x".repeat(MIB)));
    server.advance(6 * SECOND);
    assert_eq!(healthy.read_text(), "whole\n");
    assert!(metric(&server, "closes_total", &[("reason", "memory_limit")]) > 0);
}

#[test]
fn clients_that_ask_for_much_and_never_read_cannot_pass_the_limit_or_stop_the_others() {
    let (server, _) = hub(None, "limits.max_buffered = '8MiB'");
    let healthy = client(&server, "sub a");
    let _hogs = [(); 40].map(|()| {
        let hog = stalled(&server);
        hog.send("fill 900000\n".repeat(10));
        hog
    });
    for _ in 0..100 {
        assert!(buffered(&server) <= 9 * MIB);
        assert_eq!(ask(&healthy, "echo hi"), "hi\n");
        server.advance(SECOND / 10);
    }
    assert!(metric(&server, "closes_total", &[("reason", "memory_limit")]) >= 20);
}

#[test]
fn a_service_that_fans_out_by_itself_has_its_speaker_slowed_before_a_member_is_cut_off() {
    let (server, hub) = hub(None, "threads = 1\nlimits.max_buffered = '4MiB'");
    let members = [(); 20].map(|()| stalled(&server));
    let speaker = server.connect();
    speaker.send(numbered("all - ", 1000));
    server.advance(SECOND / 2);
    assert!(buffered(&server) <= 4 * MIB && hub.record.lock().unwrap().commands < 1000);
    members.iter().for_each(Peer::resume_reading);
    server.advance(SECOND);
    assert!(
        members
            .iter()
            .all(|member| member.read_text() == numbered("", 1000))
    );
}

#[test]
fn deferred_replies_are_limited_by_their_stated_or_recent_sizes() {
    let pending = |hub: &Hub| hub.record.lock().unwrap().replies.len();
    let (server, stated) = hub(None, "threads = 1");
    let peer = server.connect();
    peer.send("keep 4194304\n".repeat(1000));
    assert_eq!(pending(&stated), 8);

    let (server, recent) = hub(None, "threads = 1");
    let peer = server.connect();
    peer.send("keep\n".repeat(1000));
    assert_eq!(pending(&recent), 64, "no size is known yet");
    for reply in std::mem::take(&mut recent.record.lock().unwrap().replies) {
        reply.send(vec![0; MIB]);
    }
    let mut received = 0;
    while received < 64 * MIB {
        received += peer.read_bytes().len();
    }
    server.advance(10 * SECOND);
    assert_eq!(pending(&recent), 32);
}

#[test]
fn replies_that_wait_for_more_requests_get_them() {
    let (server, hub) = hub(None, "limits.max_buffered = '16MiB'");
    let peer = server.connect();
    peer.send("keep\n".repeat(2000));
    server.advance(2 * SECOND);
    assert_eq!(hub.record.lock().unwrap().replies.len(), 1024);
}

#[test]
fn a_heartbeat_behind_large_replies_does_not_reset_their_reader() {
    let (server, hub) = hub(None, "limits.max_write_buffer = '2MiB'");
    let peer = stalled(&server);
    peer.send("keep\n".repeat(8));
    for reply in std::mem::take(&mut hub.record.lock().unwrap().replies) {
        reply.send(vec![0; MIB]);
    }
    server.advance(SECOND);
    let id = hub.record.lock().unwrap().opened[0];
    server.with(id.worker(), |_, worker| {
        worker.stream(id).unwrap().write("ping")
    });
    peer.resume_reading();
    assert_eq!(
        (peer.read_bytes().len(), peer.status()),
        (8 * MIB + 4, Status::Open)
    );
}

#[test]
fn between_callbacks_a_fast_reader_is_not_congested() {
    let (server, hub) = hub(None, "threads = 1\nlimits.write_high_water = '4KiB'");
    let peer = server.connect();
    let id = hub.record.lock().unwrap().opened[0];
    server.with(0, |_, worker| {
        for _ in 0..10 {
            let posted = worker.post(0, move |_, worker| {
                let mut stream = worker.stream(id).unwrap();
                assert!(!stream.is_congested());
                stream.write([0; 5000]);
                assert!(stream.is_congested(), "within one callback the mark holds");
            });
            assert!(posted.is_ok());
        }
    });
    assert_eq!(peer.read_bytes().len(), 50_000);
}

#[test]
fn the_read_timeout_ignores_output_and_stands_still_in_any_pause() {
    for server in probes("timeouts.read = '1m'\nlimits.max_pending = 1") {
        let peer = server.connect();
        server.advance(50 * SECOND);
        ping(&peer);
        server.advance(20 * SECOND);
        server.on_conn(0, |conn| conn.write("output"));
        let reply = server.on_conn(0, |conn| conn.defer());
        server.advance(HOUR);
        reply.send("");
        assert_eq!(end_after(&server, &peer, 40 * SECOND), Status::Closed);
        assert_eq!(server.closes(), ["ReadTimeout"]);

        let own = server.connect();
        server.on_conn(1, |conn| conn.set_read_timeout(Some(HOUR)));
        server
            .reload_with("timeouts.read = '1s'".parse().unwrap())
            .unwrap();
        assert_eq!(end_after(&server, &own, HOUR), Status::Closed);
    }
}

#[test]
fn a_reply_is_wanted_after_a_half_close_and_not_after_a_reset() {
    for seed in seeds() {
        let (server, hub) = hub(seed, "");
        let peer = server.connect();
        peer.send("keep\n");
        peer.shutdown_write();
        server.advance(MINUTE);
        let reply = hub.record.lock().unwrap().replies.remove(0);
        assert!(reply.is_wanted());
        peer.reset();
        server.advance(Duration::ZERO);
        assert!(!reply.is_wanted());
        assert_eq!(metric(&server, "connections", &[]), 0);
    }
}
