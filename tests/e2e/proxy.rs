//! `coreloop-proxy`, between clients and upstreams that the tests play.

use crate::harness::*;
use coreloop_tests::pattern;
use std::io::{Read, Write};
use std::thread;

const PROXY: &str = env!("CARGO_BIN_EXE_tested-proxy");

/// `toml` comes first, so it may have tables.
fn checking_proxy(toml: &str, upstreams: &[&Upstream], interval: &str) -> Process {
    let addresses = Vec::from_iter(
        upstreams
            .iter()
            .map(|upstream| upstream.address().to_string()),
    );
    Program::new(PROXY).serve(&format!("threads = 1\npin = false\n{toml}\n[app]\nupstream = {addresses:?}\ncheck_interval = '{interval}'"))
}

fn proxy(toml: &str, upstreams: &[&Upstream]) -> Process {
    checking_proxy(toml, upstreams, "1h")
}

/// A new client, and its other end, which must arrive at `upstream`.
#[track_caller]
fn pair(proxy: &Process, upstream: &Upstream) -> [Client; 2] {
    let mut client = proxy.connect();
    client.say("early");
    let mut served = upstream.accept();
    assert_eq!(served.line(), "early");
    served.say("welcome");
    assert_eq!(client.line(), "welcome");
    [client, served]
}

#[test]
fn a_client_goes_to_the_upstream_with_the_fewest_connections() {
    let [a, b, c] = [(); 3].map(|()| Upstream::new());
    let proxy = proxy("", &[&a, &b, &c]);
    let [_first, [client, mut served], _third] =
        [&a, &b, &c].map(|upstream| pair(&proxy, upstream));
    client.reset();
    served.expect_reset();
    let _others = [&b, &c, &a, &b].map(|upstream| pair(&proxy, upstream));
}

#[test]
fn the_next_upstream_is_tried_when_one_refuses_or_stays_silent() {
    let (refusing, (silent, _filler), working) =
        (Upstream::refusing(), Upstream::silent(), Upstream::new());
    let proxy = proxy(
        "timeouts.connect = '500ms'",
        &[&refusing, &silent, &working],
    );
    let _first = pair(&proxy, &working);
    refusing.listen();
    // Both are known to be down, so they are passed over though they have fewer connections.
    pair(&proxy, &working);
}

#[test]
fn a_client_is_reset_if_all_refuse_and_one_that_gets_through_restores_health() {
    let [a, b] = [(); 2].map(|()| Upstream::refusing());
    let proxy = proxy("", &[&a, &b]);
    // The reset can come before `connect` has returned.
    let outcome = std::net::TcpStream::connect(proxy.address()).and_then(|mut client| {
        client.set_read_timeout(Some(TIMEOUT))?;
        client.read(&mut [0])
    });
    assert_eq!(
        outcome.unwrap_err().kind(),
        std::io::ErrorKind::ConnectionReset
    );
    b.listen();
    let _first = pair(&proxy, &b);
    a.listen();
    pair(&proxy, &b);
}

#[test]
fn checks_find_an_upstream_down_and_up_again_without_any_client() {
    let upstream = Upstream::refusing();
    let mut proxy = checking_proxy("", &[&upstream], "20ms");
    proxy.await_log("healthy=false");
    upstream.listen();
    upstream.accept().expect_end();
    proxy.await_log("healthy=true");
    proxy.terminate();
}

#[test]
fn a_half_close_carries_through_from_either_side() {
    let upstream = Upstream::new();
    let proxy = proxy("", &[&upstream]);
    let before = proxy.open_files();
    for side in 0..2 {
        let mut ends = pair(&proxy, &upstream);
        ends.rotate_left(side);
        let [mut first, mut second] = ends;
        first.say("question");
        first.end_output();
        assert_eq!(second.line(), "question");
        second.expect_end();
        second.say("answer");
        assert_eq!(first.line(), "answer");
        second.end_output();
        first.expect_end();
    }
    wait_until("the sockets to close", || proxy.open_files() <= before);
}

#[test]
fn input_that_ended_before_the_upstream_answered_still_arrives() {
    let upstream = Upstream::new();
    let proxy = proxy("", &[&upstream]);
    proxy.freeze();
    let mut client = proxy.connect();
    client.say("all");
    client.end_output();
    proxy.signal(Signal::CONT);
    let mut served = upstream.accept();
    assert_eq!(served.line(), "all");
    served.expect_end();
    served.say("reply");
    assert_eq!(client.line(), "reply");
}

#[test]
fn a_reset_carries_through_from_either_side() {
    let upstream = Upstream::new();
    let proxy = proxy("", &[&upstream]);
    for side in 0..2 {
        let mut ends = pair(&proxy, &upstream);
        ends.rotate_left(side);
        let [first, mut second] = ends;
        first.reset();
        second.expect_reset();
    }
}

#[test]
fn backpressure_carries_through_both_ways_at_once() {
    let upstream = Upstream::new();
    let proxy = proxy("", &[&upstream]);
    let (ends, bytes) = (pair(&proxy, &upstream), &pattern(64 * MIB));
    let before = proxy.peak_memory();
    let mut sent = [0; 2];
    wait_until("both senders to be held up", || {
        proxy.await_sleep(5);
        let more = [0, 1].map(|side| ends[side].offer(&bytes[sent[side]..]));
        sent = [0, 1].map(|side| sent[side] + more[side]);
        more == [0, 0]
    });
    assert!(sent.iter().all(|&sent| sent < bytes.len()));
    thread::scope(|scope| {
        for (mut end, sent) in ends.into_iter().zip(sent) {
            let writer = end.writer();
            scope.spawn(move || {
                writer.send(&bytes[sent..]);
                writer.end_output();
            });
            scope.spawn(move || {
                bytes
                    .chunks(MIB)
                    .for_each(|piece| assert!(end.take(MIB) == piece));
                end.expect_end();
            });
        }
    });
    assert!(proxy.peak_memory() - before < 8 * MIB);
}

#[test]
fn tls_is_terminated_and_close_notify_is_a_half_close() {
    let (upstream, authority) = (Upstream::new(), Authority::new());
    let proxy = proxy(&authority.listener(""), &[&upstream]);
    let mut client = authority.connect(proxy.address());
    client.write_all(b"question\n").unwrap();
    client.conn.send_close_notify();
    client.flush().unwrap();
    let mut served = upstream.accept();
    assert_eq!(served.line(), "question");
    served.expect_end();
    let sender = thread::spawn(move || served.send(pattern(4 * MIB)));
    let mut answer = Vec::new();
    client.read_to_end(&mut answer).unwrap();
    assert!(answer == pattern(4 * MIB));
    sender.join().unwrap();
}

#[test]
fn a_tls_stream_that_was_cut_short_does_not_look_whole() {
    let (upstream, authority) = (Upstream::new(), Authority::new());
    let proxy = proxy(&authority.listener(""), &[&upstream]);
    let mut client = authority.connect(proxy.address());
    client.write_all(b"half\n").unwrap();
    let mut served = upstream.accept();
    assert_eq!(served.line(), "half");
    client.sock.shutdown(std::net::Shutdown::Write).unwrap();
    served.expect_reset();
}

#[test]
fn curl_reaches_a_plain_web_server_by_https() {
    let Some(curl) = external_program("curl") else {
        return;
    };
    let (web, authority) = (web::web_server(""), Authority::new());
    let proxy = Program::new(PROXY).serve(&format!(
        "{}[app]\nupstream = ['{}']",
        authority.listener(""),
        web.address()
    ));
    let host = format!("localhost:{}", proxy.address().port());
    let curl = curl.args(&[
        "-sS",
        "--cacert",
        authority.path("ca.pem").to_str().unwrap(),
    ]);
    let curl = curl.args(&[
        "--resolve",
        &format!("{host}:127.0.0.1"),
        &format!("https://{host}/hello"),
    ]);
    assert_eq!(curl.output(""), "Hello, world!\n");
}

#[test]
fn a_shutdown_lets_connections_run_on() {
    let upstream = Upstream::new();
    let mut proxy = proxy("", &[&upstream]);
    let [mut client, mut served] = pair(&proxy, &upstream);
    proxy.signal(Signal::TERM);
    proxy.await_log("shutting down");
    client.say("still here");
    assert_eq!(served.line(), "still here");
    drop(served);
    client.expect_end();
    drop(client);
    assert_eq!(proxy.exit_code(), Some(0));
}

#[test]
fn an_empty_list_of_upstreams_is_an_error_at_the_start() {
    let mut proxy = Program::new(PROXY).listening("app.upstream = []").spawn();
    assert_eq!(proxy.exit_code(), Some(1));
    assert_contains(&proxy.log(), "at least one upstream");
}
