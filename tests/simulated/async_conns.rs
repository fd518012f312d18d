//! Connections that tasks read and write.

use crate::harness::*;
use coreloop::codec::LengthPrefix;
use coreloop::task::{self, AsyncConn, AsyncService, ConnError};
use coreloop::testing::{Status, TestServer};
use coreloop::{Result, TopicError, WhenBehind};
use coreloop_tests::pattern;
use std::cell::RefCell;
use std::rc::Rc;

type Servers = Box<dyn Iterator<Item = TestServer<AsyncService>>>;

fn servers(
    toml: &'static str,
    handler: impl AsyncFn(AsyncConn) -> Result + Clone + 'static,
) -> Servers {
    Box::new(seeds().map(move |seed| start(seed, toml, |_| Ok(AsyncService::new(handler.clone())))))
}

fn closes(server: &TestServer<AsyncService>, reason: &str) -> usize {
    metric(server, "closes_total", &[("reason", reason)])
}

/// Answers each line with its length. Some lines do more first.
async fn lengths(mut conn: AsyncConn) -> Result {
    loop {
        let line = conn.line(80).await?;
        match &line[..] {
            b"sleep" => task::sleep(HOUR).await,
            b"panic" => {
                conn.write("half a rep");
                panic!("asked for")
            }
            b"fail" => return Err("asked for".into()),
            b"begin" | b"end" => conn.delay_drain(line == b"begin"),
            b"silent" => continue,
            _ => {}
        }
        writeln!(conn, "{}", line.len());
    }
}

#[test]
fn each_kind_of_read_takes_its_part_however_the_bytes_arrive() {
    let dialogue = async |mut conn: AsyncConn| {
        let line = conn.line(5).await?;
        task::yield_now().await;
        let (three, none) = (conn.exactly(3).await?, conn.exactly(0).await?);
        let frame = conn.frame(LengthPrefix::new(1)).await?;
        let byte = conn
            .read_with(|_, input| Ok(input.take(1).map(|one| one[0])))
            .await?;
        assert!(matches!(conn.line(80).await, Err(ConnError::Truncated)));
        task::sleep(SECOND).await;
        let rest = conn.chunk().await?;
        assert!(matches!(conn.chunk().await, Err(ConnError::Eof)));
        conn.write([line, three, none, frame, vec![byte], rest].join(&b'|'));
        Ok(())
    };
    for server in servers("", dialogue) {
        let client = server.connect();
        client.send("hello\r\nabc\x02de!tail");
        client.shutdown_write();
        server.advance(SECOND);
        assert_eq!(client.read_text(), "hello|abc||de|!|tail");
        assert_eq!(client.status(), Status::Closed);
        assert_eq!(closes(&server, "peer_closed"), 1);
    }
}

#[test]
fn a_long_pipeline_is_answered_in_order_and_leaves_nothing() {
    let lines = |text: fn(usize) -> String| (0..5000).map(text).collect::<String>();
    for server in servers(
        "limits.write_high_water = 512\nlimits.max_frame = 100",
        lengths,
    )
    .take(8)
    {
        let client = server.connect();
        client.send(lines(|n| "x".repeat(n % 7) + "\n"));
        client.shutdown_write();
        assert_eq!(client.read_text(), lines(|n| format!("{}\n", n % 7)));
        assert_eq!(client.status(), Status::Closed);
        assert_eq!(
            metric(&server, "tasks", &[]) + metric(&server, "buffered_bytes", &[]),
            0
        );
    }
}

#[test]
fn a_cancelled_read_loses_no_input() {
    let patient = async |mut conn: AsyncConn| loop {
        match task::timeout(SECOND, conn.line(80)).await {
            Ok(line) => conn.write(line?),
            Err(_) => {
                conn.write(".");
                task::sleep(SECOND).await;
            }
        }
    };
    for server in servers("", patient) {
        let client = server.connect();
        for part in ["he", "ll", "o\nwor"] {
            client.send(part);
            server.advance(2 * SECOND);
        }
        assert_eq!(ask(&client, "ld"), "..hello.world");
    }
}

#[test]
fn a_connection_idles_only_while_its_task_waits_for_input_and_the_task_learns_why_it_ended() {
    let ends = Rc::new(RefCell::new(Vec::new()));
    let seen = ends.clone();
    let handler = async move |conn: AsyncConn| {
        let writer = conn.writer();
        let error = lengths(conn).await.unwrap_err();
        seen.borrow_mut()
            .push((error.to_string(), writer.peer().socket_addr()));
        Ok(())
    };
    for server in servers("timeouts.idle = '1m'", handler) {
        let client = server.connect();
        assert_eq!(ask(&client, "sleep"), "");
        server.advance(HOUR);
        assert_eq!(client.read_text(), "5\n");
        assert_eq!(end_after(&server, &client, MINUTE), Status::Closed);
        assert_eq!(
            ends.take(),
            [("idle for too long".into(), Some(client.address()))]
        );
    }
}

#[test]
fn frames_that_are_too_large_or_too_slow_close_with_that_reason() {
    let endless_line = async |mut conn: AsyncConn| {
        task::sleep(SECOND).await;
        Ok(conn.line(usize::MAX).await.map(drop)?)
    };
    for server in servers(
        "limits.max_frame = 100\ntimeouts.frame = '1m'",
        endless_line,
    ) {
        let (large, slow) = (server.connect(), server.connect());
        large.send([b'x'; 150]);
        large.send("\n");
        slow.send("x");
        server.advance(2 * MINUTE);
        assert_eq!(
            (
                closes(&server, "frame_too_large"),
                closes(&server, "frame_timeout")
            ),
            (1, 1)
        );
    }
    for server in servers("", lengths) {
        assert_eq!(ask(&server.connect(), &format!("a\n{:81}", "")), "1\n");
        assert_eq!(closes(&server, "frame_too_large"), 1);
    }
}

#[test]
fn an_error_or_a_panic_ends_only_its_connection_after_the_earlier_answers() {
    for server in servers("threads = 1", lengths) {
        let [other, failing, panicking] = [(); 3].map(|()| server.connect());
        assert_eq!(ask(&failing, "a\nfail\nb"), "1\n");
        assert_eq!(ask(&panicking, "a\npanic\nb"), "1\n");
        assert_eq!([failing.status(), panicking.status()], [Status::Closed; 2]);
        assert_eq!(
            (closes(&server, "failed"), closes(&server, "panicked")),
            (1, 1)
        );
        assert_eq!(
            (ask(&other, "abc"), server.take_panics()),
            ("3\n".into(), 1)
        );
    }
}

#[test]
fn send_waits_for_a_peer_that_does_not_read_and_fails_once_that_has_gone() {
    let flood = async |mut conn: AsyncConn| loop {
        conn.send([0; 1000]).await?;
    };
    let server = servers(
        "limits.write_high_water = '8KiB'",
        async move |mut conn: AsyncConn| {
            conn.line(0).await?;
            flood(conn).await
        },
    );
    for server in server {
        let client = server.connect();
        client.stop_reading();
        client.send("\n");
        assert!((1..64 << 10).contains(&metric(&server, "buffered_bytes", &[])));
        client.reset();
        server.advance(SECOND);
        assert_eq!(
            (closes(&server, "io"), metric(&server, "tasks", &[])),
            (1, 0)
        );
    }
}

#[test]
fn a_second_task_writes_while_the_first_reads_and_hears_of_the_close() {
    let with_ticks = async |conn: AsyncConn| {
        let mut writer = conn.writer();
        task::spawn(async move {
            while task::timeout(SECOND, writer.closed()).await.is_err() {
                writer.write("tick\n");
            }
        })?;
        lengths(conn).await
    };
    for server in servers("", with_ticks) {
        let client = server.connect();
        server.advance(2 * SECOND);
        assert_eq!(ask(&client, "abc"), "tick\ntick\n3\n");
        client.shutdown_write();
        assert_eq!(
            (client.status(), metric(&server, "tasks", &[])),
            (Status::Closed, 0)
        );
    }
}

#[test]
fn a_large_frame_counts_toward_max_buffered_while_its_task_holds_it() {
    let holder = async |mut conn: AsyncConn| loop {
        let frame = conn.exactly(20_000).await?;
        task::sleep(MINUTE).await;
        writeln!(conn, "{}", frame.len());
    };
    let server = servers("", holder).next().unwrap();
    let client = server.connect();
    client.send(pattern(20_000));
    assert_eq!(metric(&server, "buffered_bytes", &[]), 20_000);
    server.advance(MINUTE);
    assert_eq!(metric(&server, "buffered_bytes", &[]), 0);
}

#[test]
fn a_frame_that_has_just_been_taken_counts_once_so_its_client_is_not_reset() {
    async fn holder(mut conn: AsyncConn) -> Result {
        loop {
            let line = conn.line(1 << 20).await?;
            task::sleep(SECOND).await;
            writeln!(conn, "{}", line.len());
        }
    }
    let spawner = async |conn: AsyncConn| task::spawn(holder(conn))?.await?;
    let toml = "threads = 1\nlimits = { max_buffered = '4MiB', max_frame = '1MiB' }";
    for server in servers(toml, holder)
        .take(1)
        .chain(servers(toml, spawner).take(1))
    {
        let clients = [(); 16].map(|()| server.connect());
        for part in ("x".repeat(1_000_000) + "\n").as_bytes().chunks(50_000) {
            clients.iter().for_each(|client| client.send(part));
        }
        server.advance(15 * SECOND);
        assert_eq!(clients.map(|client| client.read_text()), ["1000000\n"; 16]);
    }
}

#[test]
fn what_a_task_says_it_has_gathered_counts_and_a_stalled_peer_loses_it() {
    let gatherer = async |mut conn: AsyncConn| {
        let mut all = Vec::new();
        while !all.ends_with(b".") {
            all.extend(conn.chunk().await?);
            conn.set_gathered(all.len());
        }
        writeln!(conn, "{}", all.len());
        Ok(())
    };
    let server = servers("threads = 1\nlimits.max_buffered = '1MiB'", gatherer)
        .next()
        .unwrap();
    let (stalled, healthy) = (server.connect(), server.connect());
    stalled.send([0; 400_000]);
    assert_eq!(metric(&server, "buffered_bytes", &[]), 400_000);
    stalled.send([0; 700_000]);
    healthy.send("a.");
    server.advance(3 * SECOND);
    assert_eq!(
        (healthy.read_text(), closes(&server, "memory_limit")),
        ("2\n".into(), 1)
    );
    assert_eq!(metric(&server, "buffered_bytes", &[]), 0);
}

#[test]
fn a_shutdown_ends_a_read_only_between_requests() {
    for server in servers("", lengths) {
        let [answered, new, unanswered, partial, delaying] = [(); 5].map(|()| server.connect());
        assert_eq!(ask(&answered, "a") + &ask(&unanswered, "silent"), "1\n");
        assert_eq!(ask(&delaying, "begin"), "5\n");
        partial.send("a\nb");
        server.shutdown();
        assert_eq!(
            (answered.status(), unanswered.status()),
            (Status::Closed, Status::Open)
        );
        assert_eq!(end_after(&server, &new, SECOND), Status::Closed);
        assert_eq!(unanswered.status(), Status::Closed);
        server.advance(5 * SECOND);
        assert_eq!(ask(&partial, "c"), "1\n2\n");
        assert_eq!(ask(&delaying, "ab") + &ask(&delaying, "end"), "2\n3\n");
        assert_eq!([partial.status(), delaying.status()], [Status::Closed; 2]);
        assert_eq!(closes(&server, "shutdown"), 5);
    }
}

#[test]
fn a_task_connects_to_a_backend_and_a_failure_there_is_no_ordinary_close() {
    let proxy = async |mut conn: AsyncConn| {
        let to = String::from_utf8(conn.line(80).await?)?.parse()?;
        let mut backend = match task::connect(&to).await {
            Ok(backend) => backend,
            Err(error) => {
                conn.write(error.to_string());
                return Ok(());
            }
        };
        backend.write("question\n");
        loop {
            conn.write(backend.line(80).await?);
        }
    };
    for server in servers("", proxy) {
        let (listener, client) = (server.listen("db:1"), server.connect());
        assert!(ask(&server.connect(), "db:2").starts_with("cannot connect to db:2"));
        assert_eq!(ask(&client, "db:1"), "");
        let backend = listener.accept().unwrap();
        assert_eq!(ask(&backend, "answer"), "question\n");
        backend.shutdown_write();
        assert_eq!(
            (client.read_text(), closes(&server, "failed")),
            ("answer".into(), 1)
        );
        assert_eq!(metric(&server, "connections", &[("direction", "out")]), 0);
    }
}

#[test]
fn tasks_subscribe_and_publish_across_workers() {
    let chat = async |mut conn: AsyncConn| {
        conn.subscribe("room")?;
        loop {
            let line = conn.line(80).await?;
            task::yield_now().await;
            task::publish("room", line).await?;
        }
    };
    for server in servers("", chat) {
        let (speaker, listener) = (server.connect(), server.connect());
        assert_eq!(ask(&speaker, "a\nb\nc"), "abc");
        assert_eq!(listener.read_text(), "abc");
    }
}

#[test]
fn a_task_publishes_frames_to_all_but_its_own_connection() {
    let chat = async |mut conn: AsyncConn| {
        conn.subscribe("room")?;
        loop {
            let line = conn.line(80).await?;
            let others = conn.publish_to_others("room", line).await?;
            conn.write_frame(LengthPrefix::new(1), others.to_string().as_bytes())?;
        }
    };
    for server in servers("", chat) {
        let (speaker, listener) = (server.connect(), server.connect());
        assert_eq!(listener.read_text(), "");
        assert_eq!(ask(&speaker, "a\nb"), "\x011\x011");
        assert_eq!(listener.read_text(), "ab");
    }
}

#[test]
fn a_task_counts_the_messages_that_its_connection_has_missed() {
    let missed = Rc::new(RefCell::new(Vec::new()));
    let log = missed.clone();
    let subscriber = async move |mut conn: AsyncConn| {
        conn.subscribe_with("room", WhenBehind::Drop)?;
        task::sleep(20 * SECOND).await;
        log.borrow_mut().push(conn.dropped_messages());
        conn.closed().await;
        assert_eq!(conn.subscribe("room"), Err(TopicError::Closed));
        log.borrow_mut().push(conn.dropped_messages());
        Ok(())
    };
    let settings = "limits.max_write_buffer = '1MiB'";
    let server = start(None, settings, |_| {
        Ok(AsyncService::new(subscriber.clone()))
    });
    let client = server.connect();
    client.stop_reading();
    for _ in 0..10 {
        server.with(0, |_, worker| {
            worker.publish("room", vec![0; 1 << 19]).unwrap()
        });
        server.advance(SECOND);
    }
    client.resume_reading();
    let received = (client.read_bytes().len() >> 19) as u64;
    server.advance(10 * SECOND);
    client.reset();
    assert!(received < 10);
    assert_eq!(*missed.borrow(), [10 - received, 0]);
}

#[test]
fn the_traits_of_tokio_and_of_futures_carry_every_byte() {
    let with_tokio = async |conn: AsyncConn| {
        let (mut reader, mut writer) = tokio::io::split(conn);
        Ok(tokio::io::copy(&mut reader, &mut writer).await.map(drop)?)
    };
    let with_futures = async |conn: AsyncConn| {
        let mut writer = conn.writer();
        Ok(futures_util::io::copy(conn, &mut writer).await.map(drop)?)
    };
    let toml = "limits.write_high_water = '4KiB'";
    for server in servers(toml, with_tokio)
        .take(6)
        .chain(servers(toml, with_futures).take(6))
    {
        let client = server.connect();
        client.send(pattern(200_000));
        client.shutdown_write();
        assert!(client.read_bytes() == pattern(200_000));
        assert_eq!(closes(&server, "peer_closed"), 1);
    }
}

#[test]
fn a_task_that_has_ended_its_output_still_gets_the_rest_of_the_input() {
    let seen = Rc::new(RefCell::new(Vec::new()));
    let log = seen.clone();
    let handler = async move |mut conn: AsyncConn| {
        conn.stream(|stream| stream.shutdown_write())?;
        let line = conn.line(80).await?;
        assert!(matches!(conn.line(80).await, Err(ConnError::Truncated)));
        task::sleep(SECOND).await;
        let rest = conn.chunk().await?;
        log.borrow_mut().extend([line, rest]);
        Ok(())
    };
    for server in servers("", handler) {
        let client = server.connect();
        client.send("one\ntail");
        client.shutdown_write();
        server.advance(SECOND);
        assert_eq!(seen.take(), [&b"one"[..], b"tail"]);
        assert_eq!(metric(&server, "connections", &[]), 0);
    }
}

#[test]
fn a_read_that_skips_lines_sees_all_of_them_after_the_end_of_the_input() {
    let handler = async |mut conn: AsyncConn| {
        assert!(matches!(conn.exactly(100).await, Err(ConnError::Truncated)));
        let is_wanted = |line: &&[u8]| !line.starts_with(b"#");
        let line = conn.read_with(|_, input| Ok(input.line(80)?.filter(is_wanted).map(Vec::from)));
        let line = line.await?;
        Ok(conn.send(line).await?)
    };
    for server in servers("", handler) {
        let client = server.connect();
        client.send("#a\n#b\nwanted\n");
        client.shutdown_write();
        assert_eq!(client.read_text(), "wanted");
    }
}

#[test]
fn a_line_beyond_max_frame_leaves_its_task_able_to_answer() {
    let handler = async |mut conn: AsyncConn| {
        let error = conn.line(1000).await.unwrap_err();
        task::sleep(SECOND).await;
        Ok(conn.send(error.to_string()).await?)
    };
    for server in servers("limits.max_frame = 100", handler) {
        let client = server.connect();
        client.send("x".repeat(300));
        server.advance(SECOND);
        assert!(client.read_text().contains("100"));
    }
}

#[test]
fn a_connection_does_not_idle_after_a_cancelled_async_read() {
    let handler = async |mut conn: AsyncConn| {
        let mut buffer = [0; 8];
        let read = futures_util::AsyncReadExt::read(&mut conn, &mut buffer);
        task::timeout(SECOND, read).await.unwrap_err();
        task::sleep(MINUTE).await;
        conn.write("late");
        let line = conn.line(80).await?;
        Ok(conn.send(line).await?)
    };
    for server in servers("timeouts.idle = '10s'", handler) {
        let client = server.connect();
        server.advance(MINUTE + SECOND);
        assert_eq!(ask(&client, "r"), "later");
    }
}
