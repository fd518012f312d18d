//! Requests that could make an example hold far more memory than the toolkit counts.

use crate::harness::resp::{request, store};
use crate::harness::*;
use coreloop_tests::pattern;
use std::io::{BufRead, Write};
use std::{fs, iter, thread};

fn set(client: &mut Client, key: &str, value: &[u8]) {
    client.send(request(&[b"set", key.as_bytes(), value]));
    assert_eq!(client.reply(), "+OK");
}

fn mget(keys: &[&str], times: usize) -> Vec<u8> {
    request(&[&["mget"], &keys.repeat(times)[..]].concat())
}

/// Sends `commands` in one pipeline, and expects `+OK` so many times.
fn pipeline(client: &mut Client, commands: String, replies: usize) {
    let writer = client.writer();
    thread::scope(|scope| {
        scope.spawn(move || writer.send(commands));
        assert!(client.take(5 * replies) == b"+OK\r\n".repeat(replies));
    });
}

#[track_caller]
fn assert_growth_below(server: &Process, mebibytes: usize, run: impl FnOnce()) {
    let before = server.peak_memory();
    run();
    let growth = server.peak_memory().saturating_sub(before) / MIB;
    assert!(growth < mebibytes, "the process grew by {growth} MiB");
}

/// Has all clients send `bytes` while the server is stopped, so that they arrive together.
fn send_together(server: &Process, clients: &[Client], bytes: &[u8]) {
    server.await_sleep(20);
    server.freeze();
    clients.iter().for_each(|client| client.send(bytes));
    server.signal(Signal::CONT);
}

#[test]
fn repeated_flushall_takes_no_memory() {
    let server = store(1);
    let mut client = server.connect();
    assert_growth_below(&server, 8, || {
        let commands = "set a 1 ex 999\nflushall\nflushall\n".repeat(50_000);
        pipeline(&mut client, commands, 150_000);
    });
}

#[test]
fn keys_expire_as_fast_as_a_pipeline_sets_them() {
    let server = store(1);
    let mut client = server.connect();
    let commands = String::from_iter((0..200_000).map(|n| format!("psetex {n} 1 v\n")));
    assert_growth_below(&server, 8, || pipeline(&mut client, commands, 200_000));
}

#[test]
fn renewing_one_expiry_takes_no_memory() {
    let server = store(1);
    let mut client = server.connect();
    let commands = String::from_iter((1000..201_000).map(|n| format!("setex a {n} v\n")));
    assert_growth_below(&server, 3, || pipeline(&mut client, commands, 200_000));
}

#[test]
fn mget_shares_a_large_value() {
    for workers in [1, 3] {
        let server = store(workers);
        let mut client = server.connect();
        set(&mut client, "a", &pattern(MIB));
        set(&mut client, "b", b"small");
        assert_growth_below(&server, 8, || {
            client.send(mget(&["a", "b", "c"], 40));
            assert_eq!(client.line(), "*120\r");
            for _ in 0..40 {
                assert_eq!(client.line(), format!("${MIB}\r"));
                client.expect_pattern(MIB);
                assert_eq!(client.line(), "\r");
                assert_eq!([client.reply(), client.reply()], ["\"small\"", "$-1"]);
            }
        });
    }
}

#[test]
fn a_huge_mget_is_refused_with_its_limit() {
    for workers in [1, 3] {
        let server = store(workers);
        let (mut client, keys) = (server.connect(), ["a", "b", "c", "d", "e", "f"]);
        for key in keys {
            set(&mut client, key, &pattern(1000));
        }
        set(&mut client, "large", &pattern(MIB));
        assert_growth_below(&server, 20, || {
            client.send(mget(&keys, 5000));
            assert_contains(&client.line(), "-ERR the reply would exceed 8 MiB");
            client.send(mget(&["large"], 1000));
            assert_contains(&client.line(), "-ERR the reply would exceed 512 MiB");
        });
        assert_eq!(client.call("ping"), "+PONG");
    }
}

#[test]
fn clients_that_get_one_large_value_share_it_across_workers() {
    let server = store(2);
    set(&mut server.connect(), "a", &pattern(MIB));
    let mut clients = Vec::from_iter((0..60).map(|_| Client::with_small_buffers(server.address())));
    assert_growth_below(&server, 8, || {
        send_together(&server, &clients, b"get a\n");
        for client in &mut clients {
            assert_eq!(client.line(), format!("${MIB}\r"));
        }
    });
}

#[test]
fn replies_that_travel_between_workers_are_bounded() {
    let server = store(2);
    let keys = ["a", "b", "c", "d", "e", "f", "g", "h"];
    for key in keys {
        set(&mut server.connect(), key, &pattern(2000));
    }
    let mut clients = Vec::from_iter((0..400).map(|_| server.connect()));
    // Each reply is small enough for the kernel to take, and so does not wait in the server.
    assert_growth_below(&server, 32, || {
        send_together(&server, &clients, &mget(&keys, 16));
        for client in &mut clients {
            assert_eq!(client.line(), "*128\r");
            client.take(128 * 2009);
        }
    });
}

#[test]
fn long_pipelines_and_long_commands_fit_in_a_small_budget() {
    let server = Program::new(env!("CARGO_BIN_EXE_tested-kv"))
        .serve("threads = 2\npin = false\nlimits.max_buffered = '32MiB'");
    let mut clients = [(); 6].map(|()| server.connect());
    let keys = Vec::from_iter((0..60).map(|key| key.to_string()));
    (keys.iter()).for_each(|key| set(&mut clients[0], key, &pattern(MIB)));
    clients[0].send(String::from_iter(
        keys.iter().map(|key| format!("get {key}\n")),
    ));
    for _ in &keys {
        assert_eq!(clients[0].line(), format!("${MIB}\r"));
        clients[0].expect_pattern(MIB);
        assert_eq!(clients[0].line(), "\r");
    }
    let keys = keys.iter().cycle().take(260_000).map(String::as_bytes);
    let exists = request(&Vec::from_iter([&b"exists"[..]].into_iter().chain(keys)));
    clients.iter().for_each(|client| client.send(&exists));
    (clients.iter_mut()).for_each(|client| assert_eq!(client.reply(), ":260000"));
}

#[test]
fn requests_that_forwarding_has_held_up_go_on_when_memory_is_nearly_full() {
    if !allow_sockets(400) {
        return;
    }
    let limits = "limits = { max_buffered = '4MiB', max_frame = '64KiB' }";
    let server =
        Program::new(env!("CARGO_BIN_EXE_tested-kv")).serve(&format!("threads = 1\n{limits}"));
    let mut clients = Vec::from_iter((0..400).map(|_| server.connect()));
    for (size, count) in [(12_000, 4), (50_000, 1)] {
        let pipeline = request(&[b"set", &b"key"[..], &pattern(size)]).repeat(count);
        for part in pipeline.chunks(1448) {
            clients.iter().for_each(|client| client.send(part));
        }
        for client in &mut clients {
            assert_eq!(client.take(5 * count), b"+OK\r\n".repeat(count));
        }
    }
}

#[test]
fn a_request_with_too_many_arguments_is_refused_with_the_limit() {
    let server = store(1);
    let mut client = server.connect();
    client.send(request(&vec!["del"; 1 << 18]));
    assert_eq!(client.reply(), ":0");
    client.send("*262145\r\n");
    client.end_output();
    assert_contains(&client.reply(), "at most 262144 arguments");
    client.expect_end();
}

#[test]
fn a_long_client_name_is_refused_with_the_limit() {
    let server = store(1);
    let (mut client, name) = (server.connect(), "x".repeat(1024));
    assert_eq!(client.call(&format!("client setname {name}")), "+OK");
    for command in ["client", "hello 2"] {
        let reply = client.call(&format!("{command} setname {name}x"));
        assert_contains(&reply, "1024 bytes");
    }
}

#[test]
fn large_requests_that_wait_for_files_are_bounded() {
    let program = Program::new(env!("CARGO_BIN_EXE_tested-http"));
    let root = program.path("root");
    fs::create_dir(&root).unwrap();
    fs::write(root.join("a"), "text").unwrap();
    let server = program.serve(&format!("threads = 1\napp.root = {root:?}"));
    let mut clients = Vec::from_iter((0..250).map(|_| server.connect()));
    let head = b"GET /a HTTP/1.1\r\nHost: test\r\nIf-None-Match: ";
    let request = [&head[..], &[0xff; 30_000], b"\r\n\r\n"].concat();
    assert_growth_below(&server, 12, || {
        send_together(&server, &clients, &request);
        for client in &mut clients {
            assert!(["200", "503"].contains(&&client.line()[9..12]));
        }
    });
    let mut later = server.connect();
    later.send(request);
    assert_contains(&later.line(), "200");
}

#[test]
fn requests_that_wait_for_a_silent_redis_are_bounded() {
    let redis = Upstream::new();
    let server = Program::new(env!("CARGO_BIN_EXE_tested-services"))
        .config(&format!(
            "threads = 1\n\
             listen = [{{ name = 'text', address = '127.0.0.1:0' }}, {{ name = 'binary', address = 'unix:binary' }}]\n\
             app = {{ redis = '{}', blocklist = 'blocked', report = '0 3 * * * UTC' }}",
            redis.address()
        ))
        .started();
    let clients = Vec::from_iter(iter::repeat_with(|| server.connect()).take(32));
    for client in &clients {
        client.send("a\n".repeat(512));
    }
    let mut link = redis.accept();
    // A visit is two commands, of five lines each.
    assert_eq!(
        link.reader().lines().take(5 << 15).flatten().count(),
        5 << 15
    );
    assert_contains(&server.connect().ask("a"), "32768 requests");
}

#[test]
fn an_http_client_that_keeps_up_is_not_reset_while_others_wait_for_memory() {
    // The second upload waits for memory either before it has begun, or beyond the limit.
    for limit in ["14MiB", "20MiB"] {
        let toml = format!("threads = 1\nlimits.max_buffered = '{limit}'");
        let server = Program::new(env!("CARGO_BIN_EXE_tested-api")).serve(&toml);
        let body = pattern(12 * MIB);
        let head = web::head("POST /echo", &format!("Content-Length: {}\r\n", body.len()));
        let request = [head.as_bytes(), &body].concat();
        let (mut reader, waiter) = (server.connect(), server.connect());
        reader.send(&request);
        assert_eq!(reader.response_head().status, 200);
        thread::scope(|scope| {
            scope.spawn(|| waiter.socket().write_all(&request[..request.len() - 1]));
            for piece in body.chunks(64 << 10) {
                assert!(reader.take(piece.len()) == piece);
                thread::sleep(millis(15));
            }
            drop(server);
        });
    }
}
