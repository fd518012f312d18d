//! WebSocket, byte by byte and on the virtual clock.

use crate::harness::*;
use coreloop::testing::{Peer, Status, TestServer};
use coreloop::web::websocket::{Message, Options, Session, WebSocket, http};
use coreloop::{Conn, Input, Result, Server, Service};
use coreloop_tests::websocket::Obedient;
use std::time::Duration;
use tungstenite::handshake::derive_accept_key;

const TEXT: u8 = 0x81;
const BINARY: u8 = 0x82;
const CLOSE: u8 = 0x88;
const PING: u8 = 0x89;
const PONG: u8 = 0x8a;
const HALF_MINUTE: Duration = Duration::from_secs(30);

const KEY: &str = "AAECAwQFBgcICQoLDA0ODw==";

type Frames = Vec<(u8, Vec<u8>)>;
type WsServer = TestServer<WebSocket<Obedient>>;

fn serve(seed: Option<u64>, toml: &str, options: Options) -> (WsServer, Obedient) {
    let handler = Obedient::default();
    let make =
        |_: &mut coreloop::Worker<_>| Ok(WebSocket::with_options(handler.clone(), options.clone()));
    (start(seed, toml, make), handler.clone())
}

fn servers(toml: &str) -> impl Iterator<Item = (WsServer, Obedient)> {
    seeds().map(move |seed| serve(seed, toml, Options::default()))
}

fn request(path: &str, more: &str) -> String {
    format!(
        "GET {path} HTTP/1.1\r\nHost: chat.test\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {KEY}\r\n{more}\r\n"
    )
}

fn respond<S>(server: &TestServer<S>, request: &str) -> (Peer, String) {
    let peer = server.connect();
    peer.send(request);
    let response = peer.read_text();
    (peer, response)
}

#[track_caller]
fn open(server: &WsServer, path: &str) -> Peer {
    let (peer, response) = respond(server, &request(path, ""));
    assert!(response.starts_with("HTTP/1.1 101 "), "{response}");
    peer
}

/// A client's frame whose first byte is `first`.
fn frame(first: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let (payload, key) = (payload.as_ref(), [0x9c, 0x03, 0x5e, 0xe1]);
    let plain = Message::Binary(payload).to_frame();
    let mut bytes = [&plain[..plain.len() - payload.len()], &key].concat();
    (bytes[0], bytes[1]) = (first, bytes[1] | 0x80);
    bytes.extend(payload.iter().zip(key.iter().cycle()).map(|(a, b)| a ^ b));
    bytes
}

fn parse(mut bytes: &[u8]) -> Frames {
    let mut frames = Vec::new();
    while let Some(&[first, second]) = bytes.split_off(..2) {
        let mut number = |size| {
            let digits = bytes.split_off(..size).unwrap().iter();
            digits.fold(0, |sum, &digit| sum << 8 | usize::from(digit))
        };
        let len = match second & 0x7f {
            126 => number(2),
            127 => number(8),
            len => len.into(),
        };
        let key = (number(usize::from(second >> 7) * 4) as u32).to_be_bytes();
        let payload = bytes.split_off(..len).unwrap().iter();
        let unmasked = payload.zip(key.iter().cycle()).map(|(a, b)| a ^ b);
        frames.push((first, unmasked.collect()));
    }
    frames
}

fn read(peer: &Peer) -> Frames {
    parse(&peer.read_bytes())
}

fn text(text: &str) -> (u8, Vec<u8>) {
    (TEXT, text.into())
}

fn close(code: u16, reason: &str) -> Vec<u8> {
    [&code.to_be_bytes(), reason.as_bytes()].concat()
}

/// Expects one Close frame and the end of the stream, and returns the frame's code.
#[track_caller]
fn close_code(peer: &Peer) -> u16 {
    let frames = read(peer);
    assert_eq!((frames.len(), peer.status()), (1, Status::Closed));
    assert_eq!(frames[0].0, CLOSE);
    u16::from_be_bytes([frames[0].1[0], frames[0].1[1]])
}

#[test]
fn frames_right_behind_the_request_are_answered_behind_the_response() {
    for (server, handler) in servers("") {
        let peer = server.connect();
        let head = request("/a?b", "Sec-WebSocket-Extensions: permessage-deflate\r\n");
        peer.send([head.into(), frame(TEXT, "one"), frame(BINARY, "")].concat());
        let expected = format!(
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
             Sec-WebSocket-Accept: {}\r\n\r\n",
            derive_accept_key(KEY.as_bytes())
        );
        let all = [expected.as_bytes(), b"\x81\x03one\x82\x00"].concat();
        assert_eq!(peer.read_bytes(), all);
        assert_eq!(handler.take_log(), ["open /a -"]);
    }
}

#[test]
fn each_request_gets_the_status_that_it_deserves() {
    let many = "A: b\r\n".repeat(100) + "Host";
    let long = format!("Cookie: {}\r\nHost", "x".repeat(16 << 10));
    let cases = [
        (
            101,
            "Connection: Upgrade",
            "connection:keep-alive , UPGRADE",
        ),
        (101, "Connection", "Connection: keep-alive\r\nConnection"),
        (101, "websocket", "WebSocket"),
        (101, "\r\n", "\n"),
        (101, "Host", "Content-Length: 0\r\nCookie: a=é\r\nHost"),
        (101, "Host", "Origin: https://CHAT.test\r\nHost"),
        (
            101,
            "chat.test",
            "chat.test:443\r\nOrigin: https://chat.test",
        ),
        (101, "chat.test", "[::1]:81\r\nOrigin: http://[::1]:81"),
        (101, "Host", "Origin: https://friend.test\r\nHost"),
        (403, "Host", "Origin: http://friend.test\r\nHost"),
        (403, "Host", "Origin: https://chat.test.other.test\r\nHost"),
        (403, "Host", "Origin: https://chat.test:8443\r\nHost"),
        (403, "Host", "Origin: null\r\nHost"),
        (401, "GET /", "GET /private"),
        (405, "GET", "POST"),
        (400, "HTTP/1.1", "HTTP/1.0"),
        (400, "Host", "X"),
        (400, "Host", "Host: other\r\nHost"),
        (400, "Host", "Content-Length: 5\r\nHost"),
        (400, "Host", "Transfer-Encoding: chunked\r\nHost"),
        (400, "Host:", "Host :"),
        (400, "Dw==", ""),
        (400, "GET", "\x16\x03\x01"),
        (426, "Version: 13", "Version: 8"),
        (426, "Upgrade: websocket", "Upgrade: h2c"),
        (426, "Connection: Upgrade", "Connection: close"),
        (431, "Host", &many),
        (431, "Host", &long),
    ];
    for seed in seeds().take(6) {
        let options = Options::default().allow_origin("https://friend.test");
        let (server, _) = serve(seed, "", options);
        for (status, old, new) in cases {
            let (peer, response) = respond(&server, &request("/", "").replace(old, new));
            assert_eq!(response[9..12], status.to_string(), "{new}: {response}");
            assert_eq!(peer.status() == Status::Open, status == 101);
        }
    }
}

#[test]
fn any_origin_can_be_allowed_and_the_servers_favourite_subprotocol_is_chosen() {
    let options = Options::default().protocol("v2").protocol("v1");
    let (server, handler) = serve(None, "", options.allow_any_origin());
    for (offer, chosen) in [("v1,v3, v2", "v2"), ("v1", "v1"), ("V2", "-")] {
        let more = format!("Origin: null\r\nSec-WebSocket-Protocol: {offer}\r\n");
        let (_peer, response) = respond(&server, &request("/", &more));
        let named =
            (response.lines()).find_map(|line| line.strip_prefix("Sec-WebSocket-Protocol: "));
        assert_eq!(named.unwrap_or("-"), chosen);
        assert_eq!(
            handler.take_log().pop().unwrap(),
            format!("open / {chosen}")
        );
    }
}

#[test]
fn a_silent_or_slow_head_gets_408_after_the_handshake_timeout() {
    for (server, handler) in servers("timeouts.handshake = '7s'") {
        let (silent, slow) = (server.connect(), server.connect());
        slow.send("GET / HTTP/1.1\r\n");
        server.advance(5 * SECOND);
        slow.send("Host: a\r\n");
        assert_eq!(end_after(&server, &slow, 2 * SECOND), Status::Closed);
        for peer in [silent, slow] {
            assert!(peer.read_text().starts_with("HTTP/1.1 408 "));
        }
        assert!(handler.take_log().is_empty());
    }
}

#[test]
fn a_ping_between_fragments_is_answered_at_once_and_a_split_character_is_joined() {
    for (server, _) in servers("") {
        let peer = open(&server, "/");
        peer.send([frame(0x01, b"1 \xe2"), frame(PING, "a"), frame(PING, "b")].concat());
        assert_eq!(read(&peer), [(PONG, "a".into()), (PONG, "b".into())]);
        peer.send([frame(0, ""), frame(PONG, ""), frame(0x80, b"\x82\xac")].concat());
        peer.send(frame(TEXT, "next"));
        assert_eq!(read(&peer), [text("1 €"), text("next")]);
    }
}

#[test]
fn a_bad_frame_closes_with_its_code_and_disturbs_nobody_else() {
    let cut = |bytes: Vec<u8>, len| bytes[..len].to_vec();
    let cases = [
        (1002, frame(0xc1, "compressed")),
        (1002, frame(0x83, "")),
        (1002, frame(0x8b, "")),
        (1002, b"\x81\x01x".into()),
        (1002, frame(0x09, "")),
        (1002, frame(PING, [0; 126])),
        (1002, frame(0x80, "")),
        (1002, [frame(0x01, ""), frame(TEXT, "")].concat()),
        (1002, frame(CLOSE, [3])),
        (1002, frame(CLOSE, close(999, ""))),
        (1002, frame(CLOSE, close(1005, ""))),
        (1002, frame(CLOSE, close(2999, ""))),
        (1002, frame(CLOSE, close(5000, ""))),
        (1007, frame(CLOSE, b"\x03\xe8\xff")),
        (1007, frame(TEXT, b"\xed\xa0\x80")),
        (1007, frame(TEXT, b"cut \xe2\x82")),
        (1007, [frame(0x01, b"\xf4"), frame(0, b"\x90")].concat()),
        (1007, cut(frame(TEXT, b"\xc0 and more"), 7)),
        (1009, cut(frame(BINARY, [0; 1001]), 8)),
        (1009, [frame(0x02, [0; 1000]), frame(0, [0])].concat()),
        (
            1009,
            [frame(0x02, ""), frame(0, "").repeat(12_000)].concat(),
        ),
        (1011, frame(TEXT, "fail secret")),
    ];
    for seed in seeds().take(6) {
        let (server, handler) = serve(seed, "", Options::default().max_message(1000));
        let bystander = open(&server, "/");
        for (code, bytes) in &cases {
            let peer = open(&server, "/");
            peer.send(bytes);
            assert_eq!(close_code(&peer), *code, "{bytes:x?}");
            let last = handler.take_log().pop().unwrap();
            assert!(last.starts_with(&format!("close {code} ")), "{last}");
        }
        bystander.send(frame(BINARY, [7; 1000]));
        assert_eq!(read(&bystander), [(BINARY, vec![7; 1000])]);
    }
}

#[test]
fn fragments_count_toward_the_limits_on_memory_frames_and_time() {
    for (server, _) in servers("limits.max_frame = '64KiB'\ntimeouts.frame = '5s'") {
        let (slow, large) = (open(&server, "/"), open(&server, "/"));
        slow.send([frame(0x02, [0; 20_000]), frame(0, [0; 20_000])].concat());
        server.advance(Duration::ZERO);
        assert!(metric(&server, "buffered_bytes", &[]) >= 40_000);
        large.send([frame(0x02, [0; 40_000]), frame(0, [0; 40_000])].concat());
        assert_eq!(close_code(&large), 1009);
        assert_eq!(end_after(&server, &slow, 5 * SECOND), Status::Closed);
    }
}

#[test]
fn a_peers_close_is_returned_and_nothing_behind_it_is_delivered() {
    for (server, handler) in servers("") {
        for (payload, logged) in [(close(4000, "bye"), "4000 [bye]"), (vec![], "1005 []")] {
            let peer = open(&server, "/");
            peer.send(
                [
                    frame(0x01, "half"),
                    frame(CLOSE, &payload),
                    frame(TEXT, "log x"),
                ]
                .concat(),
            );
            assert_eq!(read(&peer), [(CLOSE, payload)]);
            assert_eq!(peer.status(), Status::Closed);
            let closed = format!("close {logged} closed by the service");
            assert_eq!(handler.take_log(), ["open / -", &closed]);
        }
        drop(open(&server, "/"));
        server.advance(Duration::ZERO);
        assert_eq!(handler.take_log()[1], "close 1006 [] closed by the peer");
    }
}

#[test]
fn nothing_follows_our_close_and_a_peer_that_never_answers_gets_two_seconds() {
    for (server, handler) in servers("threads = 2") {
        let (peer, other) = (open(&server, "/room"), open(&server, "/room"));
        peer.send(frame(TEXT, format!("close {}", "é".repeat(70))));
        peer.send([frame(TEXT, "log late"), frame(PING, "")].concat());
        assert_eq!(read(&other), [text("gone")]);
        other.send(frame(TEXT, "publish more"));
        assert_eq!(read(&peer), [(CLOSE, close(1008, &"é".repeat(61)))]);
        server.advance(SECOND);
        peer.send(frame(PING, ""));
        assert_eq!(handler.take_log(), ["open /room -"; 2]);
        server.advance(SECOND + SECOND / 5);
        assert!(handler.take_log()[0].starts_with("close 1008 "));
    }
}

#[test]
fn a_stop_closes_with_1001_and_still_delivers_what_was_on_its_way() {
    for (server, handler) in servers("") {
        let (peer, late) = (open(&server, "/"), server.connect());
        late.send("G");
        server.advance(Duration::ZERO);
        server.shutdown();
        assert_eq!(close_code(&peer), 1001);
        late.send(&request("/", "")[1..]);
        assert!(late.read_text().starts_with("HTTP/1.1 503 "));
        peer.send([frame(TEXT, "log last words"), frame(CLOSE, close(1001, ""))].concat());
        drop((peer, late));
        server.stop().unwrap();
        let log = handler.take_log();
        assert_eq!((&*log[1], &log[2][..10]), ("last words", "close 1001"));
        assert!(server.elapsed() < SECOND);
    }
}

#[test]
fn a_stop_lets_a_paused_socket_answer_what_it_has_been_sent() {
    // With a seed, the later messages may still be on their way when the pause ends.
    let (server, _) = serve(None, "", Options::default());
    let peer = open(&server, "/");
    peer.send(
        ["pause 1", "queued", "pause 2"]
            .map(|it| frame(TEXT, it))
            .concat(),
    );
    server.advance(Duration::ZERO);
    server.shutdown();
    server.advance(3 * SECOND - MOMENT);
    assert_eq!(read(&peer), [text("resumed"), text("queued")]);
    server.advance(MOMENT);
    let goodbye = (CLOSE, close(1001, "the server is stopping"));
    assert_eq!(read(&peer), [text("resumed"), goodbye]);
}

#[test]
fn only_a_silent_peer_is_pinged_and_one_that_does_not_answer_is_reset() {
    for (server, handler) in servers("threads = 2") {
        let peer = open(&server, "/");
        server.advance(20 * SECOND);
        peer.send(frame(PONG, ""));
        for _ in 0..3 {
            server.advance(HALF_MINUTE - MOMENT);
            assert_eq!((read(&peer), server.rebalance()), (vec![], 1));
            server.advance(MOMENT);
            assert_eq!(read(&peer), [(PING, vec![])]);
            peer.send(frame(PONG, ""));
        }
        assert_eq!(end_after(&server, &peer, MINUTE), Status::Reset);
        assert!(handler.take_log()[1].contains("1006 [] the peer did not answer a ping"));
    }
}

#[test]
fn each_of_many_sockets_has_its_own_heartbeat_and_that_can_be_turned_off() {
    let options = Options::default().ping_interval(Some(200 * SECOND));
    let (server, _) = serve(None, "threads = 1", options.pong_timeout(SECOND / 2));
    let open_and_wait = |_| (open(&server, "/"), server.advance(SECOND)).0;
    let peers = Vec::from_iter((0..150).map(open_and_wait));
    server.advance(49 * SECOND + SECOND / 2);
    for peer in &peers {
        assert_eq!(end_after(&server, peer, SECOND), Status::Reset);
    }

    let (server, _) = serve(None, "", Options::default().ping_interval(None));
    let peer = open(&server, "/");
    server.advance(HOUR);
    assert_eq!((read(&peer), peer.status()), (vec![], Status::Open));
}

#[test]
fn a_pause_does_not_count_against_the_peer() {
    for (server, _) in servers("") {
        let peer = open(&server, "/");
        peer.send([frame(TEXT, "pause 600"), frame(TEXT, "then")].concat());
        server.advance(HALF_MINUTE);
        assert_eq!(read(&peer), [(PING, vec![])]);
        peer.send(frame(PONG, ""));
        server.advance(570 * SECOND);
        assert_eq!(read(&peer), [text("resumed"), text("then")]);
        assert_eq!(peer.status(), Status::Open);
    }
}

#[test]
fn a_ping_that_waits_behind_other_output_is_given_time_to_arrive() {
    let (server, _) = serve(None, "timeouts.write = '1h'", Options::default());
    let [slow, dead] = [(); 2].map(|()| {
        let peer = open(&server, "/");
        peer.stop_reading();
        peer.send(frame(TEXT, "fill 400000"));
        peer
    });
    server.advance(400 * SECOND);
    slow.resume_reading();
    assert_eq!(read(&slow), [(BINARY, vec![0; 400_000]), (PING, vec![])]);
    slow.send(frame(PONG, ""));
    server.advance(25 * SECOND);
    slow.send(frame(PONG, ""));
    server.advance(36 * SECOND);
    assert_eq!(
        (slow.status(), dead.status()),
        (Status::Open, Status::Reset)
    );
}

#[test]
fn a_flood_of_pings_from_a_peer_that_does_not_read_is_held_back_and_then_ended() {
    let (server, handler) = serve(
        None,
        "limits.write_high_water = '16KiB'",
        Options::default(),
    );
    let [patient, deaf] = [(); 2].map(|()| {
        let peer = open(&server, "/");
        peer.stop_reading();
        peer.send(frame(PING, [0; 125]).repeat(20_000));
        peer
    });
    assert!(metric(&server, "buffered_bytes", &[]) < 512 << 10);
    patient.resume_reading();
    assert_eq!(read(&patient).len(), 20_000);
    assert!(handler.take_log().contains(&"writable".into()));
    drop(patient);
    server.advance(2 * MINUTE);
    assert!(handler.take_log()[1].contains("timeouts.write"));
    drop(deaf);
}

#[test]
fn topics_timers_and_events_reach_open_sockets_and_no_others() {
    for (server, _) in servers("threads = 2") {
        let [first, second] = [(); 2].map(|()| open(&server, "/room"));
        let unopened = server.connect();
        first.send([frame(TEXT, "publish all"), frame(TEXT, "others rest")].concat());
        assert_eq!(read(&second), [text("all"), text("rest")]);
        let publish = |_: &mut _, worker: &mut coreloop::Worker<_>| {
            worker.publish("room", Message::Text("news").to_frame())
        };
        assert_eq!(server.with(1, publish).unwrap(), 2);
        assert_eq!(read(&first), [text("all"), text("news")]);
        (0..2).for_each(|worker| server.send(worker, "event"));
        assert_eq!(read(&first), [text("event")]);
        first.send(frame(TEXT, "tick"));
        server.advance(2 * SECOND);
        assert_eq!(read(&first), [text("/room"), text("/room")]);
        assert_eq!(unopened.read_bytes(), []);
    }
}

/// Hands a request for a WebSocket on unread. After the line `login`, it makes one by itself.
struct Sniffer;

impl Service for Sniffer {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        if input.peek().starts_with(b"G") {
            return conn.hand_to::<WebSocket<Obedient>>(Session::default());
        }
        let Some(_) = input.line(80)? else {
            return Ok(());
        };
        conn.write("101\n");
        conn.hand_to::<WebSocket<Obedient>>(Session::established(Some("v1".into()), "/x".into()))
    }
}

#[test]
fn a_connection_is_taken_over_before_or_after_its_handshake() {
    for seed in seeds() {
        let (handler, config) = (Obedient::default(), "".parse().unwrap());
        let shared = handler.clone();
        let server = Server::new(config)
            .on("main", |_| Ok(Sniffer))
            .service(move |_| Ok(WebSocket::new(shared.clone())));
        let server = TestServer::from_server(server, seed).unwrap();
        let after = server.connect();
        after.send([b"login\n".into(), frame(TEXT, "early")].concat());
        assert_eq!(after.read_bytes(), b"101\n\x81\x05early");
        let (before, response) = respond(&server, &request("/y", ""));
        assert!(response.starts_with("HTTP/1.1 101 "));
        assert_eq!(handler.take_log(), ["open /x v1", "open /y -"]);
        server.advance(HALF_MINUTE);
        assert_eq!(
            [read(&after), read(&before)],
            [(); 2].map(|()| vec![(PING, vec![])])
        );
    }
}

/// Has the server dial out. Returns the other end, and the response that would accept the request.
fn dial(server: &WsServer, url: &str, path: &str) -> (Peer, String) {
    let backend = server.listen("feed:80");
    let session = Session::client(http::Request::get(url).body(()).unwrap(), path.into());
    server.with(0, |_, worker| {
        worker.connect(&"feed:80".parse().unwrap(), session.unwrap());
    });
    let peer = backend.accept().unwrap();
    let request = peer.read_text();
    let key = (request.lines()).find_map(|line| line.strip_prefix("Sec-WebSocket-Key: "));
    let response = format!(
        "HTTP/1.1 101 OK\r\nupgrade: websocket\r\nconnection: upgrade\r\nsec-websocket-accept: {}\r\n\r\n",
        derive_accept_key(key.unwrap_or_default().as_bytes())
    );
    (peer, response)
}

#[test]
fn a_client_masks_each_frame_with_a_new_key_and_refuses_masked_ones() {
    for (server, _) in servers("") {
        let (peer, response) = dial(&server, "ws://feed", "/");
        peer.send([response.as_bytes(), &b"\x82\x01x".repeat(200)].concat());
        let bytes = peer.read_bytes();
        assert_eq!(parse(&bytes), vec![(BINARY, b"x".into()); 200]);
        let keys = std::collections::HashSet::<_>::from_iter(bytes.chunks(7));
        assert!(keys.len() > 190);
        peer.send(frame(TEXT, "masked"));
        assert_eq!(close_code(&peer), 1002);
    }
}

#[test]
fn a_client_reports_a_wrong_or_missing_response() {
    let cases = [
        ("101 OK", "403 No", "refused the WebSocket with 403"),
        ("accept: ", "accept: x", "wrong Sec-WebSocket-Accept"),
        ("upgrade: websocket", "a: b", "lacks Upgrade"),
        ("OK", "OK\r\nSec-WebSocket-Protocol: v9", "subprotocol"),
        ("OK", "OK\r\nSec-WebSocket-Extensions: zip", "extension"),
        ("HTTP", "SSH", "malformed"),
        ("\r\n\r\n", "\r\n", "timeouts.handshake"),
    ];
    for (old, new, complaint) in cases {
        let (server, handler) = serve(None, "", Options::default());
        let (peer, response) = dial(&server, "ws://feed/", "/");
        peer.send(response.replace(old, new));
        server.advance(10 * SECOND);
        let log = handler.take_log();
        assert!(log.len() == 1 && log[0].contains(complaint), "{log:?}");
    }
}

#[test]
fn a_client_neither_subscribes_nor_sends_a_secure_request_in_the_clear() {
    for (url, complaint) in [
        ("wss://feed/", "with TLS"),
        ("ws://feed/", "cannot subscribe"),
    ] {
        let (server, handler) = serve(None, "", Options::default());
        let (peer, response) = dial(&server, url, "/room");
        peer.send(response);
        assert!(handler.take_log().pop().unwrap().contains(complaint));
    }
}

#[test]
fn a_pause_delays_the_end_after_1001_by_a_minute() {
    for (server, _) in servers("") {
        let peer = open(&server, "/");
        peer.send(frame(TEXT, "pause-and-leave"));
        server.advance(MINUTE);
        assert_eq!(metric(&server, "connections", &[]), 1);
        server.advance(15 * SECOND);
        assert_eq!(metric(&server, "connections", &[]), 0);
        assert_eq!(close_code(&peer), 1001);
    }
}

#[test]
fn a_reload_that_lowers_max_frame_below_an_unfinished_message_closes_with_1009() {
    for (server, _) in servers("") {
        let peer = open(&server, "/");
        peer.send(frame(0x02, [0; 4096]));
        server
            .reload_with("limits.max_frame = 2048".parse().unwrap())
            .unwrap();
        peer.send(frame(0x80, ""));
        assert_eq!(close_code(&peer), 1009);
    }
}
