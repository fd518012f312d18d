//! `web::http` over HTTP/1, and over as much of HTTP/2 as a test can write by hand.

use crate::harness::*;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Request};
use axum::http::{StatusCode, request::Parts};
use axum::routing::{any, get, post};
use coreloop::testing::{Peer, Status, TestServer};
use coreloop::web::websocket::{self, Handler, Message, Socket, WebSocket};
use coreloop::{Result, Server, task, web};
use coreloop_tests::pattern;
use futures_util::{StreamExt, stream};
use std::io;

const HELLO: &str = "GET /hello HTTP/1.1\r\nHost: a\r\n\r\n";

struct Shout;

impl Handler for Shout {
    type Session = ();
    type Event = ();

    fn on_message(&mut self, socket: &mut Socket<Self>, _: &mut (), message: Message) -> Result {
        socket.send(&message.as_bytes().to_ascii_uppercase());
        Ok(())
    }
}

fn router() -> Router {
    let sleep = async |Path(seconds): Path<u32>| (task::sleep(seconds * SECOND).await, "slept").1;
    let endless = || stream::repeat_with(|| io::Result::Ok(Bytes::from(vec![b'x'; 1000])));
    let breaks_off = move || {
        endless()
            .take(1)
            .chain(stream::iter([Err(io::Error::other("oh"))]))
    };
    let panics = move || {
        endless().take(1).chain(stream::once(async {
            task::sleep(SECOND).await;
            panic!("asked for")
        }))
    };
    let grpc =
        async |request: Request| ([("content-type", "application/grpc")], request.into_body());
    Router::new()
        .route(
            "/panics-later",
            get(async move || Body::from_stream(panics())),
        )
        .route("/grpc", post(grpc))
        .route("/hello", any(async || "hello"))
        .route(
            "/peer",
            get(async || web::peer().unwrap().address.to_string()),
        )
        .route("/whole", post(async |body: Bytes| body))
        .route(
            "/stream",
            post(async |request: Request| request.into_body()),
        )
        .route("/sleep/{seconds}", get(sleep))
        .route("/large", get(async || pattern(1 << 20)))
        .route("/endless", get(async move || Body::from_stream(endless())))
        .route(
            "/breaks-off",
            get(async move || Body::from_stream(breaks_off())),
        )
        .route(
            "/panic",
            get(async || -> StatusCode { panic!("asked for") }),
        )
        .route(
            "/shout",
            get(async |request: Parts| websocket::upgrade::<Shout>(&request, ())),
        )
}

fn servers(toml: &str) -> impl Iterator<Item = TestServer> {
    seeds().take(12).map(move |seed| {
        let server = Server::new(toml.parse().unwrap()).service(|_| Ok(WebSocket::new(Shout)));
        TestServer::from_server(server.on("main", |_| Ok(web::http(router()))), seed).unwrap()
    })
}

fn get_request(path: &str) -> String {
    HELLO.replace("/hello", path)
}

/// Each response's status, with `!` if it closes the connection, and its body.
fn responses(client: &Peer) -> Vec<String> {
    let summary = |response: &str| {
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        let closes = if head.contains("connection: close") {
            "!"
        } else {
            ""
        };
        format!("{}{closes} {body}", &head[..3]).trim().to_owned()
    };
    Vec::from_iter(client.read_text().split("HTTP/1.1 ").skip(1).map(summary))
}

fn closes(server: &TestServer, reason: &str) -> usize {
    metric(server, "closes_total", &[("reason", reason)])
}

#[test]
fn a_pipeline_of_every_kind_of_body_is_answered_in_order_before_the_end() {
    for server in servers("") {
        let client = server.connect();
        client.send("POST /whole HTTP/1.1\r\nContent-Length: 6\r\n\r\na\r\n\r\nb\r\n");
        client.send("POST /whole HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nc\r\n2\r\n\n\n\r\n1\r\nd\r\n0\r\nA: b\r\n\r\n");
        client.send(get_request("/sleep/1") + &HELLO.repeat(40) + "GET /peer HTTP/1.1\n\n");
        client.shutdown_write();
        server.advance(SECOND);
        let answers = responses(&client);
        assert_eq!(answers[..3], ["200 a\r\n\r\nb", "200 c\n\nd", "200 slept"]);
        assert_eq!(answers[3..43], ["200 hello"; 40]);
        assert_eq!(answers[43..], [format!("200 {}", client.address())]);
        assert_eq!(
            (client.status(), closes(&server, "peer_closed")),
            (Status::Closed, 1)
        );
    }
}

#[test]
fn a_withheld_body_is_asked_for_once_and_only_if_its_handler_keeps_it() {
    for server in servers("") {
        let expecting = |path: &str| {
            let client = server.connect();
            client.send(format!(
                "POST {path} HTTP/1.1\r\nExpect: 100-Continue\r\nContent-Length: 4\r\n\r\n"
            ));
            client
        };
        for path in ["/whole", "/stream"] {
            let client = expecting(path);
            let early = client.read_text();
            assert!(
                early.starts_with("HTTP/1.1 100 Continue\r\n\r\n"),
                "{early}"
            );
            client.send("body");
            let all = early + &client.read_text();
            assert!(
                all.matches("HTTP/1.1").count() == 2 && all.ends_with("\r\n\r\nbody"),
                "{all}"
            );
        }
        for (path, status) in [("/hello", "200"), ("/missing", "404")] {
            let text = expecting(path).read_text();
            assert!(text.starts_with(&format!("HTTP/1.1 {status}")), "{text}");
        }
    }
}

#[test]
fn an_idle_connection_has_no_task_and_loses_no_part_of_the_next_head() {
    let chunked =
        "POST /whole HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n";
    for (server, first) in servers("").zip([HELLO, chunked].into_iter().cycle()) {
        let client = server.connect();
        client.send([first, &HELLO[..20]].concat());
        assert_eq!(
            (responses(&client), metric(&server, "tasks", &[])),
            (vec!["200 hello".into()], 1)
        );
        server.advance(SECOND);
        assert_eq!(metric(&server, "tasks", &[]), 0);
        client.send(&HELLO[20..]);
        assert_eq!(responses(&client), ["200 hello"]);
        assert_eq!(end_after(&server, &client, 75 * SECOND), Status::Closed);
    }
}

#[test]
fn a_bad_head_gets_its_status_at_once() {
    let many_headers = format!("GET / HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(101));
    let endless = format!("GET / HTTP/1.1\r\nA: {}", "b".repeat(64 << 10));
    let both_lengths = "POST /whole HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n";
    for server in servers("").take(3) {
        for (request, status) in [
            ("\x16\x03\x01", "400!"),
            (both_lengths, "400!"),
            (&many_headers, "431!"),
            (&endless, "431!"),
        ] {
            let client = server.connect();
            client.send([HELLO, request].concat());
            assert_eq!(responses(&client), ["200 hello", status]);
            assert_eq!(client.status(), Status::Closed);
        }
    }
    let server = servers("limits.max_frame = 20").next().unwrap();
    let client = server.connect();
    client.send(HELLO);
    assert_eq!(responses(&client), ["431!"]);
}

#[test]
fn a_slow_head_or_body_times_out_but_a_steady_body_or_a_slow_handler_does_not() {
    for server in
        servers("timeouts.frame = '10s'\ntimeouts.idle = '5s'\ntimeouts.read = '5s'").take(4)
    {
        let [head, body, steady, waiting] = [(); 4].map(|()| server.connect());
        head.send("GET /");
        for client in [&body, &steady] {
            client.send("POST /whole HTTP/1.1\r\nContent-Length: 30000\r\n\r\n");
        }
        waiting.send(get_request("/sleep/30"));
        for _ in 0..30 {
            head.send("a");
            body.send("a");
            steady.send([b'a'; 1000]);
            server.advance(SECOND);
        }
        assert_eq!(
            (head.read_text(), closes(&server, "frame_timeout")),
            (String::new(), 1)
        );
        assert!(responses(&body)[0].ends_with("longer than timeouts.frame"));
        assert_eq!(body.status(), Status::Closed);
        assert_eq!(responses(&steady)[0].len(), 30_004);
        assert_eq!(responses(&waiting), ["200 slept"]);
        assert_eq!(end_after(&server, &waiting, 5 * SECOND), Status::Closed);
    }
}

#[test]
fn a_handler_is_dropped_when_its_client_has_gone() {
    for (server, more) in servers("").zip(["", "G", "\r\n", HELLO].into_iter().cycle()) {
        let [resets, ends] = [(); 2].map(|()| server.connect());
        for client in [&resets, &ends] {
            client.send(get_request("/sleep/3600") + more);
        }
        assert_eq!(metric(&server, "tasks", &[]), 2);
        resets.reset();
        ends.shutdown_write();
        assert!(metric(&server, "tasks", &[]) == 1 || !more.is_empty());
        server.advance(3 * SECOND);
        assert_eq!(
            metric(&server, "tasks", &[]) + metric(&server, "connections", &[]),
            0
        );
    }
}

#[test]
fn a_client_that_never_reads_holds_a_counted_amount_until_the_write_timeout() {
    let upload = [
        &b"POST /stream HTTP/1.1\r\nContent-Length: 9999999\r\n\r\n"[..],
        &pattern(4 << 20),
    ]
    .concat();
    let requests = [
        get_request("/endless").into_bytes(),
        get_request("/large").repeat(9).into_bytes(),
        upload,
    ];
    for (server, request) in servers("timeouts.write = '10s'").zip(requests) {
        let client = server.connect();
        client.stop_reading();
        client.send(request);
        let buffered = metric(&server, "buffered_bytes", &[]);
        assert!((64 << 10..5 << 19).contains(&buffered), "{buffered}");
        server.advance(MINUTE);
        assert_eq!(closes(&server, "write_timeout"), 1);
        assert_eq!(
            metric(&server, "buffered_bytes", &[]) + metric(&server, "tasks", &[]),
            0
        );
    }
}

#[test]
fn unfinished_bodies_count_toward_max_buffered_and_give_way_to_a_healthy_client() {
    let server = servers("threads = 1\nlimits.max_buffered = '4MiB'")
        .next()
        .unwrap();
    let _stalled = Vec::from_iter((0..8).map(|_| {
        let client = server.connect();
        client.send(
            [
                &b"POST /whole HTTP/1.1\r\nContent-Length: 1000001\r\n\r\n"[..],
                &[0; 1_000_000],
            ]
            .concat(),
        );
        assert!(metric(&server, "buffered_bytes", &[]) < 5 << 20);
        client
    }));
    let client = server.connect();
    client.send(HELLO);
    server.advance(3 * SECOND);
    assert_eq!(responses(&client), ["200 hello"]);
    assert!(closes(&server, "memory_limit") > 0);
}

#[test]
fn bodies_that_together_exceed_max_buffered_take_turns_and_all_arrive() {
    let server = servers("threads = 1\nlimits.max_buffered = '8MiB'\nlimits.max_frame = '1MiB'")
        .next()
        .unwrap();
    let clients = [(); 20].map(|()| server.connect());
    let head = b"POST /whole HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n";
    for piece in [&head[..]]
        .into_iter()
        .chain(pattern(1_000_000).chunks(50_000))
    {
        clients.iter().for_each(|client| client.send(piece));
        assert!(metric(&server, "buffered_bytes", &[]) <= 8 << 20);
    }
    server.advance(5 * SECOND);
    for client in clients {
        assert!(client.read_bytes().ends_with(&pattern(1_000_000)));
    }
}

#[test]
fn a_response_that_breaks_off_is_reset_and_a_panic_ends_only_its_connection() {
    for server in servers("threads = 1") {
        let [broken, panicking, other] = [(); 3].map(|()| server.connect());
        broken.send("GET /breaks-off HTTP/1.0\r\n\r\n");
        panicking.send([HELLO, &get_request("/panic")].concat());
        other.send(HELLO);
        assert_eq!(
            [responses(&panicking), responses(&other)],
            [["200 hello"]; 2]
        );
        broken.read_bytes();
        assert_eq!(
            [broken.status(), panicking.status()],
            [Status::Reset, Status::Closed]
        );
        assert_eq!(server.take_panics(), 1);
    }
}

#[test]
fn a_shutdown_answers_what_has_begun_and_says_that_it_closes() {
    for server in servers("") {
        let [idle, half_a_head, recent, working] = [(); 4].map(|()| server.connect());
        idle.send(HELLO);
        half_a_head.send(&HELLO[..9]);
        server.advance(2 * SECOND);
        recent.send(HELLO);
        working.send(get_request("/sleep/5") + HELLO);
        assert_eq!([responses(&idle), responses(&recent)], [["200 hello"]; 2]);
        server.shutdown();
        assert_eq!(idle.status(), Status::Closed);
        recent.send(HELLO);
        assert_eq!(responses(&recent), ["200! hello"]);
        server.advance(5 * SECOND);
        half_a_head.send(&HELLO[9..]);
        assert_eq!(responses(&half_a_head), ["200! hello"]);
        assert_eq!(responses(&working), ["200 slept", "200! hello"]);
        server.stop().unwrap();
        assert!(server.elapsed() < 10 * SECOND);
    }
}

#[test]
fn a_handler_hands_a_websocket_over_with_the_frames_behind_its_head() {
    let request = "GET /shout HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
        Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";
    for server in servers("") {
        let client = server.connect();
        client.send([request, "Origin: https://other\r\n\r\n", request, "\r\n"].concat());
        client.send(b"\x82\x82\0\0\0\0hi");
        let bytes = client.read_bytes();
        let text = String::from_utf8_lossy(&bytes);
        assert!(
            text.starts_with("HTTP/1.1 403") && text.contains("HTTP/1.1 101"),
            "{text}"
        );
        assert!(bytes.ends_with(b"\r\n\r\n\x82\x02HI"), "{text}");
        assert_eq!(metric(&server, "tasks", &[]), 0);
    }
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let len = (payload.len() as u32).to_be_bytes();
    [&len[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// An HTTP/2 client that has sent its preface and empty settings.
fn connect_http2(server: &TestServer) -> Peer {
    let client = server.connect();
    client.send(
        [
            &b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..],
            &frame(4, 0, 0, &[]),
        ]
        .concat(),
    );
    client
}

/// HEADERS with GET and http from the static table, and a literal path.
fn get_frame(stream: u32, path: &str) -> Vec<u8> {
    frame(
        1,
        5,
        stream,
        &[&[0x82, 0x86, 4, path.len() as u8], path.as_bytes()].concat(),
    )
}

#[test]
fn an_http2_stream_outlasts_the_keep_alive_but_not_a_window_that_stays_shut() {
    for server in servers("timeouts.write = '10s'").take(4) {
        let [waiting, shut] = [(); 2].map(|()| connect_http2(&server));
        waiting.send([get_frame(1, "/panic"), get_frame(3, "/sleep/100")].concat());
        shut.send(get_frame(1, "/large"));
        assert!(metric(&server, "buffered_bytes", &[]) >= 1 << 20);
        server.advance(100 * SECOND);
        assert_eq!(
            (closes(&server, "write_timeout"), server.take_panics()),
            (1, 1)
        );
        assert!(waiting.read_bytes().ends_with(b"slept"));
        assert_eq!(end_after(&server, &waiting, 76 * SECOND), Status::Closed);
        assert_eq!(
            metric(&server, "buffered_bytes", &[]) + metric(&server, "tasks", &[]),
            0
        );
    }
}

#[test]
fn a_flood_of_http2_resets_closes_its_connection_and_leaves_no_task() {
    let server = servers("").next().unwrap();
    let client = connect_http2(&server);
    let open_and_reset = |n: u32| {
        [
            get_frame(2 * n + 1, "/sleep/9"),
            frame(3, 0, 2 * n + 1, &[0, 0, 0, 8]),
        ]
        .concat()
    };
    client.send(Vec::from_iter((0..5000).flat_map(open_and_reset)));
    client.read_bytes();
    assert_eq!(
        (client.status(), metric(&server, "tasks", &[])),
        (Status::Closed, 0)
    );
}

#[test]
fn a_body_that_panics_does_not_look_whole() {
    for server in servers("") {
        let client = server.connect();
        client.send("GET /panics-later HTTP/1.0\r\n\r\n");
        server.advance(2 * SECOND);
        client.read_bytes();
        assert_eq!((server.take_panics(), client.status()), (1, Status::Reset));
    }
}

#[test]
fn line_ends_pings_and_a_slow_http2_head_keep_no_connection_open() {
    for server in servers("").take(4) {
        let [pinging, slow] = [(); 2].map(|()| connect_http2(&server));
        slow.send(&frame(1, 5, 1, &[0x82; 1000])[..9]);
        let drips = [
            (server.connect(), b"\n".to_vec()),
            (pinging, frame(6, 0, 0, &[0; 8])),
            (slow, vec![0x82]),
        ];
        for _ in 0..6 {
            for (client, bytes) in &drips {
                client.read_bytes();
                if client.status() == Status::Open {
                    client.send(bytes);
                }
            }
            server.advance(50 * SECOND);
        }
        assert_eq!(metric(&server, "connections", &[]), 0);
    }
}

#[test]
fn only_a_stream_that_is_answered_with_grpc_may_be_silent_for_ever() {
    for server in servers("timeouts.frame = '5s'").take(4) {
        let post = |path: &str| {
            let client = connect_http2(&server);
            let method_and_path = [&[0x83, 0x86, 4, path.len() as u8], path.as_bytes()].concat();
            let head = [&method_and_path[..], b"\x0f\x10\x10application/grpc"].concat();
            client.send(frame(1, 4, 1, &head));
            client
        };
        let [_silent, pausing, _answered] = ["/whole", "/whole", "/grpc"].map(post);
        let streams = || metric(&server, "tasks", &[]) - 3;
        server.advance(45 * SECOND);
        assert_eq!(streams(), 3);
        pausing.send(frame(0, 0, 1, b"x"));
        server.advance(45 * SECOND);
        assert_eq!(streams(), 2);
        server.advance(HOUR);
        assert_eq!(metric(&server, "tasks", &[]), 2);
    }
}

#[test]
fn a_large_body_waits_only_briefly_behind_many_that_have_stalled() {
    let server = servers("threads = 1\nlimits.max_buffered = '6MiB'\nlimits.max_frame = '1536KiB'")
        .next()
        .unwrap();
    let post = |len: usize, sent| {
        [
            format!("POST /whole HTTP/1.1\r\nContent-Length: {len}\r\n\r\n").as_bytes(),
            &vec![b'x'; sent],
        ]
        .concat()
    };
    let stalled = Vec::from_iter((0..40).map(|_| server.connect()));
    for piece in post(1_400_001, 1_400_000).chunks(50_000) {
        stalled.iter().for_each(|c| c.send(piece));
    }
    let client = server.connect();
    for _ in 0..12 {
        let start = server.elapsed();
        client.send(post(200_000, 200_000));
        let mut got = 0;
        while got < 200_000 && client.status() == Status::Open {
            server.advance(SECOND / 20);
            got += client.read_bytes().len();
        }
        assert!(got >= 200_000 && server.elapsed() - start < 3 * SECOND / 2);
    }
    assert!(closes(&server, "memory_limit") > 0);
}
