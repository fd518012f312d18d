//! `coreloop-kv`, with its real clients and with raw sockets.

use crate::harness::resp::{request, store};
use crate::harness::*;
use coreloop_tests::pattern;
use redis::Commands;
use std::thread;

#[test]
fn redis_cli_runs_commands_and_pipes_them() {
    let server = store(2);
    let port = server.address().port().to_string();
    let cli = |args: &[&str], input: &str| {
        Some(
            external_program("redis-cli")?
                .args(&["-h", "127.0.0.1", "-p", &port])
                .args(args)
                .output(input),
        )
    };
    let Some(output) = cli(&[], "set a 'one two'\nincr n\nmget a n\n") else {
        return;
    };
    assert_eq!(output, "OK\n1\none two\n1\n");
    assert_contains(
        &cli(&["--pipe"], &"incr n\r\n".repeat(1000)).unwrap(),
        "errors: 0, replies: 1000",
    );
    assert_eq!(cli(&["get", "n"], "").unwrap(), "1001\n");
}

#[test]
fn redis_benchmark_runs_without_a_warning_and_loses_no_command() {
    let Some(benchmark) = external_program("redis-benchmark") else {
        return;
    };
    let server = store(2);
    let options = format!(
        "-h 127.0.0.1 -p {} -q -c 10 -P 16 -n 3200 -t ping,set,get,incr,mset",
        server.address().port()
    );
    let mut run = benchmark.args(&Vec::from_iter(options.split(' '))).spawn();
    assert_eq!(run.exit_code(), Some(0));
    assert_eq!(run.read("stderr"), "");
    assert_eq!(run.read("stdout").matches("requests per second").count(), 6);
    assert_eq!(
        server.connect().call("get counter:__rand_int__"),
        "\"3200\""
    );
}

#[test]
fn the_redis_crate_connects_pipelines_and_subscribes() -> redis::RedisResult<()> {
    let server = store(3);
    let client = redis::Client::open(format!("redis://{}", server.address()))?;
    let (mut conn, mut listener) = (client.get_connection()?, client.get_connection()?);
    conn.set_read_timeout(Some(TIMEOUT))?;
    listener.set_read_timeout(Some(TIMEOUT))?;
    let replies: (i64, Vec<Option<i64>>) = redis::pipe()
        .set("a", 1)
        .ignore()
        .incr("b", 5)
        .mget(&["a", "b", "c"])
        .query(&mut conn)?;
    assert_eq!(replies, (5, vec![Some(1), Some(5), None]));
    let mut subscription = listener.as_pubsub();
    subscription.subscribe("news")?;
    assert_eq!(conn.publish::<_, _, i64>("news", "hello")?, 1);
    assert_eq!(
        subscription.get_message()?.get_payload::<String>()?,
        "hello"
    );
    // The crate leaves with UNSUBSCRIBE and PUNSUBSCRIBE, and reads a reply to each.
    drop(subscription);
    assert_eq!(listener.get::<_, i64>("b")?, 5);
    Ok(())
}

#[test]
fn each_listed_command_works_through_the_redis_crate_in_both_protocols() -> redis::RedisResult<()> {
    use redis::TypedCommands as Typed;
    let server = store(3);
    for protocol in ["resp2", "resp3"] {
        let url = format!("redis://{}/?protocol={protocol}", server.address());
        let client = redis::Client::open(url)?;
        let (conn, mut listener) = (&mut client.get_connection()?, client.get_connection()?);
        conn.set_read_timeout(Some(TIMEOUT))?;
        listener.set_read_timeout(Some(TIMEOUT))?;
        Typed::set(conn, "n", 10)?;
        assert_eq!(Typed::decr(conn, "n", 1)?, 9);
        assert_eq!(Typed::incr(conn, "n", 3)?, 12);
        assert!(Typed::set_nx(conn, "a", 1)? && !Typed::set_nx(conn, "a", 2)?);
        Typed::set_ex(conn, "b", 2, 1000)?;
        Typed::pset_ex(conn, "c", 3, 1_000_000)?;
        Typed::mset(conn, &[("d", 4), ("e", 5)])?;
        assert!(Typed::expire(conn, "d", 1000)? && Typed::pexpire(conn, "e", 1_000_000)?);
        for key in ["b", "c", "d", "e"] {
            assert!((900..=1000).contains(&Typed::ttl(conn, key)?.raw()));
            assert!((900_000..=1_000_000).contains(&Typed::pttl(conn, key)?.raw()));
        }
        assert_eq!(Typed::mget(conn, &["a", "z"])?, [Some("1".into()), None]);
        assert_eq!(Typed::del(conn, &["a", "z"])?, 1);
        assert!(Typed::exists(conn, "b")? && Typed::get(conn, "a")?.is_none());
        let mut subscription = listener.as_pubsub();
        subscription.subscribe(protocol)?;
        assert_eq!(Typed::publish(conn, protocol, "hi")?, 1);
        assert_eq!(subscription.get_message()?.get_payload::<String>()?, "hi");
        drop(subscription);
        assert_eq!(Typed::ping(&mut listener)?, "PONG");
        Typed::flushall(conn)?;
        assert_eq!(redis::cmd("DBSIZE").query::<usize>(conn)?, 0);
    }
    Ok(())
}

#[test]
fn a_subscriber_gets_messages_in_the_protocol_that_it_last_chose() {
    let server = store(2);
    let (mut subscriber, mut publisher) = (server.connect(), server.connect());
    subscriber.call("hello 3");
    assert_eq!(subscriber.call("subscribe a"), r#">["subscribe" "a" :1]"#);
    assert_eq!(subscriber.call("publish a 1"), r#">["message" "a" "1"]"#);
    assert_eq!(subscriber.reply(), ":1");
    subscriber.call("hello 2");
    assert_eq!(publisher.call("publish a 2"), ":1");
    assert_eq!(subscriber.reply(), r#"["message" "a" "2"]"#);
}

#[test]
fn what_clients_send_on_connecting_is_answered() {
    let server = store(1);
    let mut client = server.connect();
    assert_contains(&client.call("hello 4"), "-NOPROTO");
    assert_contains(&client.call("hello 3"), "%[\"server\"");
    assert_contains(&client.call("hello"), "\"proto\" :3");
    assert_contains(&client.call("hello 2 setname me"), "\"proto\" :2");
    assert_eq!(client.call("client getname"), "\"me\"");
    assert_eq!(client.call("client setinfo lib-name test"), "+OK");
    assert_ne!(client.call("client id"), server.connect().call("client id"));
    assert_eq!(client.call("command docs"), "[]");
    assert_contains(&client.call("info"), "loading:0");
    assert_contains(&client.call("lpush list 1"), "-ERR unknown command");
    assert_eq!(client.call("quit\nset after quit"), "+OK");
    client.expect_end();
    assert_eq!(server.connect().call("dbsize"), ":0");
}

#[test]
fn messages_reach_subscribers_on_every_worker_in_order() {
    let server = store(3);
    let mut subscribers = Vec::from_iter((0..6).map(|_| server.connect()));
    for subscriber in &mut subscribers {
        assert_eq!(
            subscriber.call("subscribe news"),
            r#"["subscribe" "news" :1]"#
        );
    }
    let mut publisher = server.connect();
    publisher.send(String::from_iter(
        (0..100).map(|n| format!("publish news {n}\npublish other x\n")),
    ));
    for n in 0..100 {
        assert_eq!([publisher.reply(), publisher.reply()], [":6", ":0"]);
        for subscriber in &mut subscribers {
            assert_eq!(subscriber.reply(), format!(r#"["message" "news" "{n}"]"#));
        }
    }
    assert_eq!(
        subscribers[0].call("unsubscribe"),
        r#"["unsubscribe" "news" :0]"#
    );
    assert_eq!(publisher.call("publish news x"), ":5");
    subscribers.truncate(1);
    wait_until("the others to leave", || {
        publisher.call("publish news x") == ":0"
    });
    assert_eq!(subscribers[0].call("ping"), "+PONG");
}

#[test]
fn keys_expire_untouched_unless_they_were_set_again() {
    let server = store(3);
    let mut client = server.connect();
    client.send("set kept 1 px 20\nset kept 2\nset longer 1 px 20\nset longer 1 ex 1000\nset counter 1 ex 1000\nincr counter\n");
    (0..6).for_each(|_| _ = client.reply());
    for n in 0..50 {
        assert_eq!(client.call(&format!("set short{n} 1 px 30")), "+OK");
    }
    assert_eq!(client.call("set later 1\npexpire later 30"), "+OK");
    assert_eq!(client.reply(), ":1");
    wait_until("the timers", || client.call("dbsize") == ":3");
    assert_eq!(
        client.call("mget kept longer counter later"),
        r#"["2" "1" "2" $-1]"#
    );
    assert_eq!(client.call("ttl kept"), ":-1");
    let mut number = |command| client.call(command)[1..].parse::<i64>().unwrap();
    assert!((900..=1000).contains(&number("ttl counter")));
    assert!((900_000..1_000_000).contains(&number("pttl longer")));
}

#[test]
fn a_flushed_keys_timer_spares_its_successor() {
    let server = store(1);
    let mut client = server.connect();
    client.send("set key old px 20\nflushall\nset key new\nset clock 1 px 40\n");
    (0..4).for_each(|_| assert_eq!(client.reply(), "+OK"));
    wait_until("the clock", || client.call("exists clock") == ":0");
    assert_eq!(client.call("get key"), "\"new\"");
}

#[test]
fn flushed_memory_is_used_again() {
    let server = store(1);
    let (mut client, value) = (server.connect(), pattern(MIB / 4));
    for n in 0..400 {
        client.send(request(&[&b"set"[..], n.to_string().as_bytes(), &value]));
        assert_eq!(client.reply(), "+OK");
        if n % 20 == 0 {
            assert_eq!(client.call("flushall"), "+OK");
        }
    }
    assert!(server.peak_memory() < 50 * MIB);
}

#[test]
fn a_pipeline_takes_effect_in_order_across_shards() {
    const ROUNDS: usize = 500;
    let server = store(3);
    let (mut writer, mut reader) = (server.connect(), server.connect());
    let each_key =
        |command: &str| Vec::from_iter((0..8).map(|key| format!("{command} key{key}\n")));
    let backwards = String::from_iter(each_key("get").into_iter().rev());
    writer.send(each_key("incr").concat().repeat(ROUNDS));
    // No key is ever ahead of one that the writer counts before it.
    wait_until("the last round", || {
        reader.send(&backwards);
        let counts =
            Vec::from_iter((0..8).map(|_| reader.reply().trim_matches('"').parse().unwrap_or(0)));
        assert!(counts.is_sorted(), "{counts:?}");
        counts[0] == ROUNDS
    });
    (0..8 * ROUNDS).for_each(|n| assert_eq!(writer.reply(), format!(":{}", n / 8 + 1)));
}

#[test]
fn nobody_sees_half_of_an_mset() {
    let server = store(3);
    let (mut writer, mut reader) = (server.connect(), server.connect());
    let mset = |n| format!("mset a {n} b {n} c {n} d {n} e {n} f {n}\n");
    assert_eq!(writer.call(mset(0).trim()), "+OK");
    writer.send(String::from_iter((1..=5000).map(mset)));
    wait_until("the last one", || {
        reader.send("mget a b c d e f\n");
        assert_eq!(reader.line(), "*6\r");
        let values = [(); 6].map(|()| reader.reply());
        assert!(values.iter().all(|value| *value == values[0]), "{values:?}");
        values[0] == "\"5000\""
    });
}

#[test]
fn large_values_of_any_size_are_stored_whole_and_so_is_what_follows_them() {
    let server = store(2);
    let mut client = server.connect();
    let sizes = [4096, 40_000, 65_500, 65_536, 262_100, MIB, MIB + 1, 5 * MIB];
    let set = |len: &usize| request(&[&b"set"[..], len.to_string().as_bytes(), &pattern(*len)]);
    for pipeline in [&sizes[..1], &sizes[5..6], &sizes] {
        client.send(Vec::from_iter(pipeline.iter().map(set)).join(&b"ping\n"[..]));
        let replies = Vec::from_iter((1..2 * pipeline.len()).map(|_| client.reply()));
        assert_eq!(replies.concat(), vec!["+OK"; pipeline.len()].join("+PONG"));
    }
    for len in sizes {
        client.send(format!("get {len}\n"));
        assert_eq!(client.line(), format!("${len}\r"));
        client.expect_pattern(len);
        assert_eq!(client.line(), "\r");
    }
}

#[test]
fn large_values_come_back_whole_and_wait_for_a_slow_reader() {
    let server = store(3);
    let mut client = server.connect();
    for key in ["a", "b", "c"] {
        client.send(request(&[&b"set"[..], key.as_bytes(), &pattern(2 * MIB)]));
        assert_eq!(client.reply(), "+OK");
    }
    client.send("get a\nget b\nget c\n".repeat(30));
    server.await_sleep(20);
    assert!(server.peak_memory() < 64 * MIB);
    for _ in 0..90 {
        assert_eq!(client.line(), format!("${}\r", 2 * MIB));
        client.expect_pattern(2 * MIB);
        assert_eq!(client.line(), "\r");
    }
}

#[test]
fn a_huge_mset_may_arrive_in_pieces() {
    let server = store(3);
    let mut client = server.connect();
    let pairs = (0..30_000).flat_map(|n| [format!("key{n}"), n.to_string()]);
    let args = Vec::from_iter(["mset".into()].into_iter().chain(pairs));
    for piece in request(&args).chunks(97) {
        client.send(piece);
        thread::yield_now();
    }
    assert_eq!(client.reply(), "+OK");
    assert_eq!(client.call("dbsize"), ":30000");
    assert_eq!(client.call("mget key29999 key0"), r#"["29999" "0"]"#);
}

#[test]
fn a_request_above_max_frame_gets_an_error_and_a_close() {
    let server =
        Program::new(env!("CARGO_BIN_EXE_tested-kv")).serve("threads = 2\nlimits.max_frame = 1000");
    let many = request(&["del"; 200]);
    for bytes in [
        &b"*1\r\n$1001\r\n"[..],
        &request(&["echo", &"x".repeat(990)]),
        &many,
        &[b'x'; 1000],
    ] {
        let mut client = server.connect();
        client.send([b"get a\nget b\nget c\n", bytes].concat());
        (0..3).for_each(|_| assert_eq!(client.reply(), "$-1"));
        assert_contains(&client.reply(), "-ERR Protocol error");
        client.expect_end();
    }
    let mut client = server.connect();
    client.send("get a\nget b\nget c\n".repeat(200));
    (0..600).for_each(|_| assert_eq!(client.reply(), "$-1"));
}

#[test]
fn commands_in_the_body_of_a_web_request_are_not_run() {
    let server = store(1);
    let mut client = server.connect();
    client.send("POST / HTTP/1.1\r\nHost: test\r\n\r\nset a 1\r\n");
    client.expect_end();
    assert_eq!(server.connect().call("dbsize"), ":0");
}

#[test]
fn a_request_in_flight_at_sigterm_is_answered() {
    let mut server = store(3);
    let (mut busy, mut idle) = (server.connect(), server.connect());
    assert_eq!(idle.call("ping"), "+PONG");
    assert_eq!(busy.call("ping"), "+PONG");
    busy.send("mset a 1 b 2 c 3");
    server.signal(Signal::TERM);
    idle.expect_end();
    assert_eq!(busy.call(" d 4\nmget a b c d"), "+OK");
    assert_eq!(busy.reply(), r#"["1" "2" "3" "4"]"#);
    busy.expect_end();
    drop((busy, idle));
    assert_eq!(server.exit_code(), Some(0));
}
