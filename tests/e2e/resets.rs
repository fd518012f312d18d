//! A connection that breaks: its end is reported as it happened, and input that had arrived is delivered.

use crate::harness::resp::store;
use crate::harness::*;
use coreloop_tests::pattern;
use std::io::Write;
use std::os::unix::net::UnixStream;

const PROXY: &str = env!("CARGO_BIN_EXE_tested-proxy");

fn proxy(upstream: &Upstream) -> Process {
    Program::new(PROXY).serve(&format!(
        "threads = 1\npin = false\n[app]\ncheck_interval = '1h'\nupstream = ['{}']",
        upstream.address()
    ))
}

/// A client of the proxy, and the upstream's end of the same relay.
fn relay(proxy: &Process, upstream: &Upstream) -> (Client, Client) {
    let (mut client, mut peer) = (proxy.connect(), upstream.accept());
    client.say("request");
    assert_eq!(peer.line(), "request");
    peer.say("reply");
    assert_eq!(client.line(), "reply");
    (client, peer)
}

#[test]
fn a_reset_that_splice_finds_is_not_taken_for_a_clean_end() {
    let (server, gate) = (Embedded::start(""), tempfile::NamedTempFile::new().unwrap());
    let [(holder, _), (source, id), (mut sink, sink_id)] = [(); 3].map(|()| server.connect());
    server
        .on_conn(id, move |conn| conn.relay_to(sink_id))
        .unwrap();
    // After one large read, the next is a splice.
    let resume = server.block(|_| ());
    source.send(pattern(40_000));
    drop(resume);
    sink.expect_pattern(40_000);

    // The reset comes after epoll has reported the input, and before that is read.
    let resume = server.block(|_| ());
    holder.say(&format!("defer;hold {}", gate.path().display()));
    source.send(pattern(40_000));
    drop(resume);
    let [_reply] = server.replies();
    source.reset();
    drop(gate);
    sink.expect_pattern(40_000);
    assert_contains(&server.close_reason(id), "ConnectionReset");
    assert_eq!(server.call_log().ended, []);
}

#[test]
fn an_answer_before_a_reset_reaches_a_client_that_is_still_uploading() {
    let upstream = Upstream::new();
    let proxy = proxy(&upstream);
    let (mut client, peer) = relay(&proxy, &upstream);
    proxy.freeze();
    client.send(pattern(20_000));
    peer.say("413 too large");
    peer.reset();
    proxy.signal(Signal::CONT);
    assert_eq!(client.line(), "413 too large");
    client.expect_reset();
}

#[test]
fn a_slow_client_gets_all_that_the_proxy_had_before_the_upstream_reset() {
    let upstream = Upstream::new();
    let proxy = proxy(&upstream);
    let (mut client, peer) = (
        Client::with_small_buffers(proxy.address()),
        upstream.accept(),
    );
    peer.send(pattern(50_000));
    client.socket().peek(&mut [0]).unwrap();
    peer.reset();
    proxy.await_sleep(0);
    client.expect_pattern(50_000);
    client.expect_reset();
}

#[test]
fn an_answer_is_delivered_if_the_reset_comes_before_the_connect_is_noticed() {
    let (server, (upstream, filler)) = (Embedded::start(""), Upstream::silent());
    let id = server.dial(&upstream.endpoint(), "");
    server.on_worker(0, |_, _| ());
    // The first SYN has been dropped. The second finds room, while the worker cannot look.
    let resume = server.block(|_| ());
    drop((upstream.accept(), filler));
    let peer = upstream.accept();
    peer.say("defer");
    peer.reset();
    drop(resume);
    assert_contains(&server.close_reason(id), "ConnectionReset");
    assert_eq!(server.call_log().replies.len(), 1);
}

#[test]
fn commands_that_have_arrived_run_though_their_client_has_left() {
    const COUNT: usize = 6000;
    let store = store(2);
    let (mut observer, client) = (store.connect(), store.connect());
    assert_eq!(observer.call("PING"), "+PONG");
    store.freeze();
    let commands: String = (0..COUNT).map(|n| format!("INCR {}\n", n % 8)).collect();
    client.send(commands);
    drop(client);
    store.signal(Signal::CONT);
    for key in 0..8 {
        wait_until("all commands to run", || {
            observer.call(&format!("GET {key}")) == format!("\"{}\"", COUNT / 8)
        });
    }
}

#[test]
fn the_end_of_input_is_reported_only_if_the_client_had_ended_it() {
    for has_ended in [true, false] {
        let server = Embedded::start("");
        let (client, id) = server.connect();
        server.on_conn(id, |conn| conn.pause());
        client.say("defer");
        let resume =
            server.block(move |worker| worker.stream(id).unwrap().write("this write fails"));
        if has_ended {
            client.end_output();
        }
        client.reset();
        drop(resume);
        server.on_conn(id, |conn| conn.resume());
        assert_contains(&server.close_reason(id), "Io(");
        let call_log = server.call_log();
        assert_eq!(
            (call_log.replies.len(), call_log.ended.len()),
            (1, has_ended.into())
        );
    }
}

#[test]
fn a_tls_client_that_writes_and_leaves_at_once_is_served() {
    let authority = Authority::new();
    let server = Embedded::start(&authority.listener(""));
    let mut client = authority.connect(server.address());
    while client.conn.is_handshaking() {
        client.conn.write_tls(&mut client.sock).unwrap();
        client.conn.read_tls(&mut client.sock).unwrap();
        client.conn.process_new_packets().unwrap();
    }
    let resume = server.block(|_| ());
    // The end of the handshake, the request and the reset all wait in the server's socket.
    client.conn.writer().write_all(b"defer\n").unwrap();
    while client.conn.wants_write() {
        client.conn.write_tls(&mut client.sock).unwrap();
    }
    socket2::SockRef::from(&client.sock)
        .set_linger(Some(millis(0)))
        .unwrap();
    drop((client, resume));
    assert_contains(&server.close_reason(server.opened(0)), "Io(");
    assert_eq!(server.call_log().replies.len(), 1);
}

#[test]
fn abort_on_a_unix_socket_drops_the_output_and_looks_like_an_end() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let server = Embedded::start(&format!("listen = ['unix:{}']", path.display()));
    let mut client = UnixStream::connect(path).unwrap();
    client.say("echo dropped;abort");
    client.expect_end();
    assert_eq!(server.close_reason(server.opened(0)), "Aborted");
    let guide = include_str!("../../docs/guide/closing.md");
    assert_contains(guide, "A Unix socket cannot be reset");
}

#[test]
fn a_connect_to_a_full_unix_backlog_is_retried_until_the_timeout() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let listener =
        socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::STREAM, None).unwrap();
    listener
        .bind(&socket2::SockAddr::unix(&path).unwrap())
        .unwrap();
    listener.listen(0).unwrap();
    let to = format!("unix:{}", path.display()).parse().unwrap();
    let filler = UnixStream::connect(&path).unwrap();

    let impatient = Embedded::start("timeouts.connect = '50ms'");
    let why = impatient.close_reason(impatient.dial(&to, ""));
    assert_contains(
        &why,
        "waiting for room in its backlog took longer than timeouts.connect",
    );

    let server = Embedded::start("timeouts.connect = '30s'");
    let ids = [(); 5].map(|()| server.dial(&to, "hello\n"));
    drop((listener.accept().unwrap(), filler));
    for _ in ids {
        let mut peer = UnixStream::from(std::os::fd::OwnedFd::from(listener.accept().unwrap().0));
        assert_eq!(peer.line(), "hello");
    }
}
