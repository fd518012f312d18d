//! `coreloop-api`, with curl, h2load, Redis, tonic and clients that misbehave.

use crate::harness::web::head;
use crate::harness::*;
use coreloop_tests::pattern;
use std::fs::{self, File};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Instant;
use tonic::Code;
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

const API: &str = env!("CARGO_BIN_EXE_tested-api");
/// `/echo` returns a body of this length as it comes, and does not read it whole first.
const STREAMED: usize = 16 * MIB + 1;

fn api(toml: &str) -> Process {
    Program::new(API).serve(&format!("threads = 2\npin = false\n{toml}"))
}

/// A server, and the way in which clients talk to it.
struct Site {
    server: Process,
    authority: Option<Authority>,
    /// As curl reports it.
    version: &'static str,
}

impl Site {
    /// Each version of HTTP, with and without TLS. There is none if `client` is not installed.
    fn all(client: &str, toml: &str) -> impl Iterator<Item = Self> {
        let ways = [("1.1", false), ("1.1", true), ("2", false), ("2", true)];
        let ways = external_program(client).map(|_| ways).into_iter().flatten();
        ways.map(move |(version, is_tls)| {
            println!("HTTP/{version}, TLS: {is_tls}");
            let authority = is_tls.then(Authority::new);
            let server = match &authority {
                Some(authority) => Program::new(API)
                    .config(&format!(
                        "threads = 2\npin = false\n{toml}\n{}",
                        authority.listener("")
                    ))
                    .started(),
                None => api(toml),
            };
            Self {
                server,
                authority,
                version,
            }
        })
    }

    fn url(&self, path: &str) -> String {
        match self.authority {
            Some(_) => format!("https://localhost:{}{path}", self.server.address().port()),
            None => format!("http://{}{path}", self.server.address()),
        }
    }

    fn curl(&self, path: &str) -> Program {
        let version = match (self.version, &self.authority) {
            ("2", Some(_)) => "--http2",
            ("2", None) => "--http2-prior-knowledge",
            _ => "--http1.1",
        };
        let mut curl = external_program("curl").unwrap();
        if let Some(authority) = &self.authority {
            curl.command.arg("--cacert").arg(authority.path("ca.pem"));
        }
        curl.args(&[
            "--silent",
            "--show-error",
            "--ipv4",
            version,
            &self.url(path),
        ])
    }

    /// Runs `curl`, checks the version that it has spoken, and returns the status and the body.
    #[track_caller]
    fn run(&self, curl: Program) -> (u16, Vec<u8>) {
        let report = [
            "--output",
            "body",
            "--write-out",
            "%{http_version} %{http_code}",
        ];
        let mut curl = curl.args(&report).spawn();
        assert_eq!(curl.exit_code(), Some(0));
        let report = curl.read("stdout");
        let (version, status) = report.split_once(' ').unwrap();
        assert_eq!(version, self.version);
        (
            status.parse().unwrap(),
            fs::read(curl.path("body")).unwrap_or_default(),
        )
    }

    #[track_caller]
    fn get(&self, path: &str) -> String {
        let (status, body) = self.run(self.curl(path));
        format!("{status} {}", String::from_utf8(body).unwrap())
    }

    /// curl finds the body in the file `upload`, and on its standard input.
    #[track_caller]
    fn assert_echoes(&self, len: usize, args: &[&str]) {
        let mut curl = self.curl("/echo").args(args);
        fs::write(curl.path("upload"), pattern(len)).unwrap();
        curl.command.stdin(File::open(curl.path("upload")).unwrap());
        let (status, body) = self.run(curl);
        assert_eq!((status, body.len()), (200, len), "{args:?}");
        assert!(body == pattern(len), "the bytes differ");
    }
}

#[test]
fn curl_gets_the_status_and_text_of_each_route() {
    for site in Site::all("curl", "") {
        assert_eq!(site.get("/hello"), "200 Hello, world!\n");
        assert_eq!(
            site.get("/count/a"),
            "503 cannot count: the settings have no app.redis\n"
        );
        assert_eq!(site.get("/echo"), "405 ");
        assert_eq!(site.get("/missing"), "404 ");
    }
}

#[test]
fn curl_gets_back_bodies_of_known_and_unknown_length() {
    for site in Site::all("curl", "") {
        for len in [0, 5, 3 * MIB] {
            site.assert_echoes(len, &["-H", "Expect:", "--data-binary", "@upload"]);
            site.assert_echoes(len, &["-H", "Expect:", "-X", "POST", "--upload-file", "-"]);
        }
    }
}

#[test]
fn curl_gets_back_a_body_that_it_withholds_until_100_continue() {
    for site in Site::all("curl", "") {
        // Under HTTP/1.1 only the interim response ends curl's wait in time. Under HTTP/2 hyper sends none.
        let seconds = if site.version == "2" { "0.01" } else { "600" };
        let expect = ["-H", "Expect: 100-continue", "--expect100-timeout", seconds];
        for body in [["--data-binary", "@upload"], ["--upload-file", "-"]] {
            site.assert_echoes(100_000, &[&expect[..], &["-X", "POST"], &body].concat());
        }
    }
}

#[test]
fn events_arrive_one_by_one_and_end_cleanly_at_a_shutdown() {
    let listen = |site: Site| {
        (
            site.curl("/events")
                .args(&["--no-buffer", "--include"])
                .spawn(),
            site,
        )
    };
    for (mut curl, mut site) in Vec::from_iter(Site::all("curl", "").map(listen)) {
        curl.await_output("\r\n\r\ndata: 0\n\ndata: 1\n\n");
        assert_contains(&curl.read("stdout"), "content-type: text/event-stream");
        site.server.terminate();
        assert_eq!(curl.exit_code(), Some(0));
    }
}

#[test]
fn all_clients_count_in_the_same_redis() {
    if external_program("redis-server").is_none() {
        return;
    }
    let (_reserved, address) = reserve_port();
    let _redis = redis_server(address);
    let toml = format!("app.redis = 'redis://{address}'");
    for (site, count) in Site::all("curl", &toml).zip(1..) {
        assert_eq!(site.get("/count/shared"), format!("200 {count}\n"));
        assert_eq!(site.get(&format!("/count/own{count}")), "200 1\n");
    }
}

#[test]
fn counting_follows_a_restart_of_redis_and_a_reload() {
    if external_program("redis-server").is_none() {
        return;
    }
    let (_reserved, address) = reserve_port();
    let database = |number| format!("app.redis = 'redis://{address}/{number}'");
    let server = api(&database(0));
    let mut client = server.connect();
    let mut count = || {
        let response = client.get("/count/key", "");
        response
            .text()
            .trim()
            .parse::<u32>()
            .map_err(|_| response.status)
    };
    assert_eq!(count(), Err(503));
    let redis = redis_server(address);
    assert_eq!([count(), count()], [Ok(1), Ok(2)]);
    drop(redis);
    assert_eq!([count(), count(), count()], [Err(503); 3]);
    let _redis = redis_server(address);
    assert_eq!([count(), count()], [Ok(1), Ok(2)]);

    let reload = |toml: &str| server.reload(&format!("threads = 2\npin = false\n{toml}"));
    reload(&database(1));
    assert_eq!(count(), Ok(1));
    assert_contains(
        &server.fail_to_reload("app.redis = 'nonsense'"),
        "app.redis",
    );
    assert_eq!(count(), Ok(2));
    reload("");
    assert_eq!(count(), Err(503));
    reload(&database(0));
    assert_eq!(count(), Ok(3));
}

#[test]
fn h2load_has_every_request_answered() {
    for site in Site::all("h2load", "") {
        let mut h2load = external_program("h2load").unwrap();
        fs::write(h2load.path("upload"), pattern(1000)).unwrap();
        h2load
            .command
            .args((site.version == "1.1").then_some("--h1"));
        let url = site.url("/echo").replace("localhost", "127.0.0.1");
        let report = h2load
            .args(&["-n1000", "-c4", "-m16", "--data=upload", &url])
            .output("");
        let protocol = if site.version == "2" {
            "h2"
        } else {
            "http/1.1"
        };
        assert_contains(&report, &format!("Application protocol: {protocol}"));
        assert_contains(&report, "1000 succeeded, 0 failed, 0 errored");
        assert_contains(&report, "(1000000) data");
    }
}

#[tokio::test]
async fn tonic_checks_the_health_and_watches_it_change_at_a_shutdown() {
    let mut server = api("");
    let request = |service: &str| HealthCheckRequest {
        service: service.into(),
    };
    let dialogue = async {
        let endpoint = Endpoint::from_shared(format!("http://{}", server.address())).unwrap();
        let mut client = HealthClient::new(endpoint.connect().await.unwrap());
        let health = client.check(request("")).await.unwrap().into_inner();
        assert_eq!(health.status(), ServingStatus::Serving);
        assert_eq!(
            client.check(request("other")).await.unwrap_err().code(),
            Code::NotFound
        );

        let mut watch = client.watch(request("")).await.unwrap().into_inner();
        let mut next = async || watch.message().await.unwrap().map(|health| health.status());
        assert_eq!(next().await, Some(ServingStatus::Serving));
        server.signal(Signal::TERM);
        assert_eq!(next().await, Some(ServingStatus::NotServing));
        assert_eq!(next().await, None);
    };
    tokio::time::timeout(TIMEOUT, dialogue).await.unwrap();
    let exit = tokio::task::spawn_blocking(move || server.exit_code());
    assert_eq!(exit.await.unwrap(), Some(0));
}

/// Offers a new server `bytes` until it sleeps and takes no more, and returns how many it has taken.
/// The kernel may hold megabytes of them, but the server must hold little, and must go on serving others.
#[track_caller]
fn fill(server: &Process, bytes: &[u8], mut offer: impl FnMut(&[u8]) -> usize) -> usize {
    assert_eq!(server.connect().post("/echo", "warm").text(), "warm");
    let (base, mut sent) = (server.peak_memory(), 0);
    loop {
        let mut taken = offer(&bytes[sent..]);
        if taken == 0 {
            server.await_sleep(10);
            thread::sleep(millis(50)); // The kernel may delay an acknowledgement for 40 ms.
            taken = offer(&bytes[sent..]);
        }
        sent += taken;
        if taken == 0 {
            break;
        }
    }
    let growth = server.peak_memory() - base;
    assert!(growth < 5 * MIB, "{sent} bytes sent, {growth} held");
    assert_eq!(fetch(server.address(), "/hello").status, 200);
    sent
}

#[test]
fn an_http1_upload_waits_while_its_echo_is_not_read() {
    let (server, body) = (api(""), pattern(STREAMED));
    let mut client = Client::prepared(server.address(), |socket| {
        socket.set_tcp_mss(1400).unwrap();
        socket.set_recv_buffer_size(128 << 10).unwrap();
        socket.set_send_buffer_size(128 << 10).unwrap();
    });
    client.send(head(
        "POST /echo",
        &format!("Content-Length: {STREAMED}\r\n"),
    ));
    let sent = fill(&server, &body, |bytes| client.offer(bytes));
    let writer = client.writer();
    thread::scope(|scope| {
        scope.spawn(|| writer.send(&body[sent..]));
        assert!(client.response().body == body, "the bytes differ");
    });
}

#[test]
fn an_http2_upload_waits_while_its_echo_is_not_read() {
    let (server, body) = (api(""), pattern(9 * MIB));
    let client = Http2Client::connect(server.address());
    let (response, mut upload) = client.begin("POST", "http://test/echo").unwrap();
    let sent = fill(&server, &body, |bytes| {
        upload.reserve_capacity(bytes.len());
        let piece = bytes[..upload.capacity()].to_vec();
        let len = piece.len();
        if len > 0 {
            upload.send_data(piece.into(), false).unwrap();
        }
        len
    });
    upload
        .send_data(body[sent..].to_vec().into(), true)
        .unwrap();
    assert!(client.body(response).unwrap() == body, "the bytes differ");
}

#[test]
fn a_flood_of_http2_pings_or_settings_is_not_read_while_its_answers_are_not() {
    const PING: &[u8] = b"\0\0\x08\x06\0\0\0\0\0any data";
    const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
    for frame in [PING, SETTINGS] {
        let server = api("limits.write_high_water = '16KiB'");
        let client = Client::with_small_buffers(server.address());
        client.send([b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", SETTINGS].concat());
        let sent = fill(&server, &frame.repeat(MIB), |bytes| client.offer(bytes));
        assert!(sent > 16 << 10, "the flood has ended after {sent} bytes");
    }
}

/// Runs `clients`, each of which counts its responses, and stops the server when they are busy.
fn stop_under_load(server: &Process, client: impl Fn(&AtomicUsize) + Sync) {
    let counts = [const { AtomicUsize::new(0) }; 4];
    thread::scope(|scope| {
        for count in &counts {
            scope.spawn(|| client(count));
        }
        wait_until("the load", || {
            counts.iter().all(|count| count.load(Relaxed) >= 20)
        });
        server.signal(Signal::TERM);
    });
}

#[test]
fn a_shutdown_under_load_fails_no_http1_request() {
    let (mut server, body) = (api(""), pattern(20_000));
    let mut unfinished = server.connect();
    unfinished.send(head(
        "POST /echo",
        "Content-Length: 4\r\nExpect: 100-continue\r\n",
    ));
    assert_eq!(unfinished.response_head().status, 100);
    let request = [
        head("POST /echo", "Content-Length: 20000\r\n").as_bytes(),
        &body,
    ]
    .concat();
    stop_under_load(&server, |count| {
        let (mut client, mut last_start) = (server.connect(), Instant::now());
        loop {
            let start = Instant::now();
            let is_sent = std::io::Write::write_all(&mut client.socket(), &request).is_ok();
            // A client that a busy machine has held up for a second may be closed as idle.
            let may_be_idle = last_start.elapsed() > millis(900);
            if !is_sent || !client.socket().peek(&mut [0]).is_ok_and(|len| len > 0) {
                return assert!(may_be_idle, "a request has no response");
            }
            let response = client.response();
            assert!(response.status == 200 && response.body == body);
            if response.header("Connection") == Some("close") {
                return client.expect_end();
            }
            count.fetch_add(1, Relaxed);
            last_start = start;
        }
    });
    unfinished.send("late");
    assert_eq!(unfinished.response().text(), "late");
    drop(unfinished);
    assert_eq!(server.exit_code(), Some(0));
}

#[test]
fn a_shutdown_under_load_fails_no_http2_request() {
    let (mut server, body) = (api(""), pattern(2000));
    stop_under_load(&server, |count| {
        let client = Http2Client::connect(server.address());
        let begin = || client.begin("POST", "http://test/echo");
        let (late_response, mut late_upload) = begin().unwrap();
        // GOAWAY ends the load. The server may not fail a request that was sent before it.
        for mut streams in (0..).map(|_| Vec::from_iter((0..8).map_while(|_| begin().ok()))) {
            let is_last = streams.len() < 8;
            for (_, upload) in &mut streams {
                let _ = upload.send_data(body.clone().into(), true); // A failure shows in the response.
            }
            for (response, _) in streams {
                match client.body(response) {
                    Ok(echo) => assert!(echo == body),
                    Err(error) => assert!(
                        error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR),
                        "{error}"
                    ),
                }
                count.fetch_add(1, Relaxed);
            }
            if is_last {
                break;
            }
        }
        late_upload.send_data("late".into(), true).unwrap();
        assert_eq!(client.body(late_response).unwrap(), b"late");
    });
    assert_eq!(server.exit_code(), Some(0));
}
