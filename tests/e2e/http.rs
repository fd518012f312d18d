//! `coreloop-http`: requests, connections and the access log.

use crate::harness::web::{head, web_server};
use crate::harness::*;

const HELLO: &str = "Hello, world!\n";
const CHUNKED: &str = "Transfer-Encoding: chunked\r\n";

fn post(headers: &str, body: &str) -> String {
    head("POST /hello", headers) + body
}

#[test]
fn curl_reuses_its_connection_and_posts_bodies() {
    let server = web_server("");
    let url = format!("http://{}/hello", server.address());
    let Some(curl) = external_program("curl") else {
        return;
    };
    assert_eq!(
        curl.args(&["-sS", "-w", "%{num_connects}", &url, &url])
            .output(""),
        format!("{HELLO}1{HELLO}0")
    );
    for header in ["Expect: 100-continue", CHUNKED.trim()] {
        let curl = external_program("curl").unwrap().args(&[
            "-sS",
            "--expect100-timeout",
            "60",
            "--data-binary",
            "@-",
            "-H",
            header,
            &url,
        ]);
        assert_eq!(curl.output(&"x".repeat(2 * MIB)), HELLO);
    }
}

#[test]
fn wrk_meets_no_error_and_each_of_its_requests_is_logged() {
    let Some(wrk) = external_program("wrk") else {
        return;
    };
    let mut server = web_server("log.overflow = 'wait'");
    let report = wrk
        .args(&[
            "-t1",
            "-c8",
            "-d1s",
            "--timeout",
            "30s",
            &format!("http://{}/hello", server.address()),
        ])
        .output("");
    assert!(
        !report.contains("errors") && !report.contains("Non-2xx"),
        "{report}"
    );
    let count = report
        .split(" requests in")
        .next()
        .unwrap()
        .rsplit(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    let logged = server.terminate().matches("status=200").count();
    assert!(
        (count..=count + 8).contains(&logged),
        "{logged} lines for {report}"
    );
}

#[test]
fn pipelined_requests_are_answered_in_order_and_head_has_no_body() {
    let server = web_server("");
    let mut client = server.connect();
    let starts = [
        "GET /hello?a=b",
        "HEAD /hello",
        "GET /other",
        "PUT /hello",
        "GET http://test/hello",
        "OPTIONS *",
    ];
    client.send(starts.map(|start| head(start, "")).concat().repeat(100));
    for _ in 0..100 {
        assert_eq!(client.response().text(), HELLO);
        let response = client.response_head();
        assert_eq!(response.header("Content-Length"), Some("14"));
        httpdate::parse_http_date(response.header("Date").unwrap()).unwrap();
        assert_eq!(client.response().status, 404);
        assert_eq!(client.response().header("Allow"), Some("GET, HEAD, POST"));
        assert_eq!(client.response().text(), HELLO);
        assert_eq!(client.response().status, 405);
    }
}

#[test]
fn a_connection_stays_open_as_its_version_and_headers_say() {
    let server = web_server("");
    for (version, header, answer) in [
        ("1.1", "", None),
        ("1.1", "connection: TE, Close\r\n", Some("close")),
        ("1.0", "", Some("close")),
        ("1.0", "Connection: Keep-Alive\r\n", Some("keep-alive")),
    ] {
        let mut client = server.connect();
        client.send(format!("GET /hello HTTP/{version}\r\nHost: test\r\n{header}\r\n").repeat(2));
        assert_eq!(client.response().header("Connection"), answer);
        match answer {
            Some("close") => client.expect_end(),
            _ => assert_eq!(client.response().text(), HELLO),
        }
    }
}

#[test]
fn a_body_is_skipped_wherever_it_is_split() {
    let server = web_server("");
    let (mut client, mut other) = (server.connect(), server.connect());
    let decoy = head("GET /decoy", "");
    let len = decoy.len();
    for request in [
        post(&format!("Content-Length: {len}\r\n"), &decoy),
        post(
            CHUNKED,
            &format!("{len:X};a=b\r\n{decoy}\r\n05\r\n0\r\n\r\n\r\n0\r\nSum: 1\r\n\r\n"),
        ),
        format!("\r\n{}", post(CHUNKED, "0\r\n\r\n")),
    ] {
        for at in 1..request.len() {
            client.send(&request[..at]);
            // By the time of this answer, the one worker has read the first piece.
            other.get("/hello", "");
            client.send(&request[at..]);
            assert_eq!(client.response().text(), HELLO);
        }
    }
    client.end_output();
    client.expect_end();
}

#[test]
fn an_empty_line_after_a_body_is_not_the_start_of_a_request() {
    let mut server = web_server("timeouts.drain = '1h'");
    let mut client = server.connect();
    client.send(post("Content-Length: 1\r\n", "x\r\n"));
    assert_eq!(client.response().status, 200);
    server.signal(Signal::TERM);
    client.expect_end();
    drop(client);
    assert_eq!(server.exit_code(), Some(0));
}

#[test]
fn a_client_that_expects_it_is_asked_for_its_body_once() {
    let server = web_server("");
    let mut client = server.connect();
    client.send(post("Content-Length: 2\r\nExpect: 100-Continue\r\n", ""));
    assert_eq!(client.response_head().status, 100);
    client.send("a");
    client.expect_silence();
    client.send("b");
    assert_eq!(client.response().status, 200);
    client.send(post(
        "Content-Length: 99999999\r\nExpect: 100-continue\r\n",
        "",
    ));
    assert_eq!(client.response().status, 413);
}

#[test]
fn a_bad_request_gets_its_status_a_close_and_one_log_line() {
    let mut server = web_server("limits.max_frame = '64KiB'");
    let long = "x".repeat(33 << 10);
    let cases = [
        (400, "nonsense\r\n\r\n".into()),
        (400, "GET /hello HTTP/2.0\r\n\r\n".into()),
        (400, "GET /hello HTTP/1.1\r\n\r\n".into()),
        (
            400,
            format!("POST /hello HTTP/1.0\r\n{CHUNKED}\r\n0\r\n\r\n"),
        ),
        (400, head("GET /a b", "")),
        (400, head("GET /a\x1b", "")),
        (400, head("GET hello", "")),
        (400, head("GET a/b://c/hello", "")),
        (400, post("Host: second\r\n", "")),
        (400, head("GET http:///hello", "")),
        (400, head("GET http://user@test/hello", "")),
        (400, post("Name : value\r\n", "")),
        (400, post("Name: folded\r\n value\r\n", "")),
        (400, post("Name: a\rb\r\n", "")),
        (400, post("Content-Length: +1\r\n", "x")),
        (400, post("Content-Length:\r\n", "")),
        (400, post("Content-Length: 1, 1\r\n", "x")),
        (
            400,
            post("Content-Length: 1\r\nContent-Length: 2\r\n", "xx"),
        ),
        (
            400,
            post(&format!("Content-Length: 5\r\n{CHUNKED}"), "0\r\n\r\n"),
        ),
        (400, post(&CHUNKED.repeat(2), "0\r\n\r\n")),
        (
            400,
            post("Transfer-Encoding: chunked, gzip\r\n", "0\r\n\r\n"),
        ),
        (400, post(CHUNKED, "\r\n\r\n")),
        (400, post(CHUNKED, "0x1\r\nx\r\n0\r\n\r\n")),
        (400, post(CHUNKED, "1\nx\r\n0\r\n\r\n")),
        (400, post(CHUNKED, "1;a\nb\r\nx\r\n0\r\n\r\n")),
        (400, post(CHUNKED, "1\r\nxx\r\n0\r\n\r\n")),
        (400, post(CHUNKED, "10000000000000001\r\nx\r\n0\r\n\r\n")),
        (400, post(CHUNKED, &format!("1;{long}\r\n"))),
        (400, post(CHUNKED, "0\r\nno colon\r\n\r\n")),
        (400, post(CHUNKED, "0\r\nGET http://test/ HTTP/1.1\r\n\r\n")),
        (413, post("Content-Length: 65536\r\n", "")),
        (413, post("Content-Length: 99999999999999999999999\r\n", "")),
        (413, post(CHUNKED, "ffffffffffffffff\r\n")),
        (413, post(CHUNKED, &"1\r\nx\r\n".repeat(11_000))),
        (414, head(&format!("GET /{long}"), "")),
        (431, post(&format!("Name: {long}\r\n"), "")),
        (431, post(&"Name: value\r\n".repeat(100), "")),
    ];
    for (status, request) in &cases {
        let mut client = server.connect();
        client.send(format!("{request}{}", head("GET /after", "")));
        let response = client.response();
        assert_eq!(
            (response.status, response.header("Connection")),
            (*status, Some("close")),
            "{request:.200}"
        );
        client.expect_end();
    }
    assert_eq!(server.terminate().matches("status=4").count(), cases.len());
}

#[test]
fn a_host_is_a_name_or_an_address_with_an_optional_port() {
    let server = web_server("");
    #[rustfmt::skip]
    let cases: [(u16, &[&str]); 2] = [
        (200, &["", "a_b.test", "a.test:80", "a:", "%41", "192.0.2.1:1", "[::1]", "[::1]:80", "[v1.a:b]"]),
        (400, &["a b/c", "a/b", "u@a", "a:b", "a:1:2", "::1", "[::1", "[x]", "[::1]80", "%4", "é"]),
    ];
    for (status, hosts) in cases {
        for host in hosts {
            let mut client = server.connect();
            client.send(format!("GET /hello HTTP/1.1\r\nHost: {host}\r\n\r\n"));
            assert_eq!(client.response().status, status, "{host}");
        }
    }
}

#[test]
fn preconditions_apply_to_a_text_that_has_no_validators() {
    let server = web_server("");
    let mut client = server.connect();
    assert_eq!(client.get("/hello", "If-Match: \"a\"\r\n").status, 412);
    assert_eq!(client.get("/hello", "If-Match: *\r\n").status, 200);
    let long_ago = "If-Unmodified-Since: Thu, 01 Jan 1970 00:00:01 GMT\r\n";
    assert_eq!(client.get("/hello", long_ago).status, 200);
    client.send(post("If-None-Match: *\r\n", ""));
    assert_eq!(client.response().status, 412);
    client.send(head("GET /hello", "If-None-Match: *\r\n"));
    assert_eq!(client.response_head().status, 304);
    assert_eq!(client.get("/hello", "").text(), HELLO);
}

#[test]
fn a_request_is_logged_while_the_server_runs_and_cannot_forge_a_line() {
    let server = web_server("");
    let mut client = server.connect();
    for target in [
        "/%0d%0aforged",
        "/\"status=200\\",
        "/a\u{85}b\u{2028}c\u{9b}d",
        "/hello",
    ] {
        client.get(target, "");
    }
    server.await_log("status=200 bytes=14\n");
    let log = server.log();
    let lines = Vec::from_iter(log.lines().skip_while(|line| !line.contains("access")));
    assert_eq!(lines.len(), 4, "{log}");
    assert!(log.is_ascii(), "{log}");
    assert_contains(lines[1], r#"target="/\"status=200\\" status=404"#);
    assert_contains(lines[3], &client.address().to_string());
}

#[test]
fn a_request_in_flight_at_sigterm_is_answered_with_a_close() {
    let mut server = web_server("");
    let (mut busy, mut idle) = (server.connect(), server.connect());
    idle.get("/hello", "");
    busy.send(post("Content-Length: 1\r\nExpect: 100-continue\r\n", ""));
    busy.response_head();
    server.signal(Signal::TERM);
    idle.expect_end();
    busy.send("x");
    assert_eq!(busy.response().header("Connection"), Some("close"));
    drop((busy, idle));
    assert_eq!(server.exit_code(), Some(0));
}
