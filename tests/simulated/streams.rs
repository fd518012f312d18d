//! Input, output and admission, however the bytes are split and the workers take turns.

use crate::harness::*;
use coreloop::testing::Status;
use coreloop_tests::pattern;
use std::mem;

const PROXIED: &str = "[[listen]]\naddress = '127.0.0.1:1'\nproxy_protocol = true";

#[test]
fn a_client_that_does_not_read_is_not_read_from_and_loses_nothing() {
    for server in probes("limits.write_high_water = '16KiB'") {
        let client = server.connect();
        client.stop_reading();
        client.send("fill 5020\n".repeat(100));
        // Congestion lasts down to half of the mark.
        assert!((8 << 10..100 << 10).contains(&metric(&server, "buffered_bytes", &[])));
        ping(&server.connect());
        client.resume_reading();
        assert!(client.read_bytes() == pattern(502_000));
        assert_eq!(metric(&server, "buffered_bytes", &[]), 0);
    }
}

#[test]
fn a_half_close_still_gets_a_whole_streamed_reply() {
    for server in probes("limits.write_high_water = '16KiB'") {
        let client = server.connect();
        client.send("blocks 10\nfill 251\n");
        client.shutdown_write();
        assert!(client.read_bytes() == pattern(251 * 641));
        assert_eq!(client.status(), Status::Closed);
        assert_eq!(server.closes(), ["PeerClosed"]);
    }
}

#[test]
fn a_service_that_has_ended_its_output_goes_on_reading() {
    for server in probes("") {
        let client = server.connect();
        assert_eq!(ask(&client, "echo last;end-output"), "last\n");
        assert_eq!(client.status(), Status::Closed);
        client.send("fail\n");
        assert!(server.closes()[0].contains("told to fail"));
    }
}

#[test]
fn input_behind_a_close_does_not_destroy_the_reply() {
    for server in probes("") {
        let client = server.connect();
        client.send(format!("fill 20000;close\n{}", "x".repeat(20_000)));
        assert!(client.read_bytes() == pattern(20_000));
        assert_eq!(client.status(), Status::Closed);
    }
}

#[test]
fn clients_past_max_connections_wait_their_turn() {
    for server in probes("limits.max_connections = 2") {
        let [first, _second, third, fourth] = [(); 4].map(|()| server.connect());
        assert_eq!([ask(&third, "echo 3"), ask(&fourth, "echo 4")], ["", ""]);
        drop(first);
        assert_eq!([third.read_text(), fourth.read_text()], ["3\n", ""]);
        third.reset();
        assert_eq!(fourth.read_text(), "4\n");
    }
}

#[test]
fn deferred_replies_leave_in_the_order_of_their_requests() {
    for server in probes("timeouts.idle = '1m'") {
        let client = server.connect();
        client.send("defer\necho b\ndefer\n");
        client.shutdown_write();
        let [a, c] = mem::take(&mut server.call_log().replies)
            .try_into()
            .unwrap();
        c.send("c\n");
        server.advance(HOUR);
        assert_eq!(
            (client.read_text(), client.status()),
            ("".into(), Status::Open)
        );
        a.send("a\n");
        assert_eq!(client.read_text(), "a\nb\nc\n");
        assert_eq!(client.status(), Status::Closed);
    }
}

#[test]
fn a_dropped_reply_closes_its_connection_after_what_came_before() {
    for server in probes("") {
        let client = server.connect();
        client.send("echo a\ndefer\necho c\n");
        server.call_log().replies.clear();
        assert_eq!(client.read_text(), "a\n");
        assert_eq!(server.closes(), ["ReplyDropped"]);
    }
}

#[test]
fn posts_arrive_once_and_in_their_senders_order() {
    for server in probes("threads = 3") {
        for sender in 0..3 {
            server.with(sender as usize, |_, worker| {
                worker.after(SECOND, move |_, worker| {
                    (0..1500).for_each(|n| worker.broadcast(|| 3 * n + sender).unwrap());
                })
            });
        }
        server.advance(SECOND);
        for events in (0..3).map(|worker| server.events(worker)) {
            for sender in 0..3 {
                let own = events.iter().filter(|&event| event % 3 == sender);
                assert!(own.map(|event| event / 3).eq(0..1500));
            }
        }
    }
}

#[test]
fn a_proxy_header_names_the_client_however_it_is_split() {
    let v1 = b"PROXY TCP4 192.0.2.1 192.0.2.2 9 80\r\n";
    let v2 = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x01\xc0\0\x02\x02\0\x09\0\x50";
    for header in [&v1[..], v2] {
        for server in probes(PROXIED) {
            let client = server.connect();
            client.send(header);
            ping(&client);
            assert_eq!(server.call_log().opened[0].1.to_string(), "192.0.2.1:9");
        }
    }
}

#[test]
fn a_proxy_header_that_is_wrong_or_late_is_refused() {
    for server in probes(PROXIED) {
        let [wrong, late] = [server.connect(), server.connect()];
        wrong.send("GET / HTTP/1.1\r\n\r\n");
        late.send("PROXY TCP4 ");
        assert_eq!(wrong.status(), Status::Reset);
        assert_eq!(end_after(&server, &late, 10 * SECOND), Status::Reset);
        assert_eq!(server.call_log().opened, []);
    }
}
