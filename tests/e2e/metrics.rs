//! The figures, against the traffic that made them.

use crate::harness::*;
use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, UdpSocket};
use std::ops::ControlFlow;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

const HOSTILE: [&str; 8] = [
    "\"} 1\nforged 2",
    "back\\slash\\",
    "\r\0\x1b[2J",
    "naïve ☃",
    "\x01",
    "\\u0001",
    "{a=\"b\",}",
    "",
];

fn admin(server: &Embedded) -> SocketAddr {
    server
        .running
        .admin_address()
        .unwrap()
        .socket_addr()
        .unwrap()
}

#[track_caller]
fn expect(server: &Embedded, name: &str, labels: &[(&str, &str)], value: usize) {
    let name = format!("coreloop_{name}");
    wait_until(&format!("{name} {labels:?} to be {value}"), || {
        server.running.metrics().sum(&name, labels) == value as f64
    });
}

#[test]
fn counters_match_the_traffic() {
    let server = Embedded::start(&format!("threads = 2\ndispatch = 'round-robin'\n{ADMIN}"));
    let mut clients = Vec::from_iter((0..6).map(|_| server.connect().0));
    for client in &mut clients {
        client.ping();
        client.say("fill 300000");
        client.expect_pattern(300_000);
    }
    for worker in ["0", "1"].map(|index| [("worker", index)]) {
        expect(&server, "accepts_total", &worker, 3);
        expect(&server, "connections", &worker, 3);
        expect(&server, "received_bytes_total", &worker, 3 * 22);
        expect(&server, "sent_bytes_total", &worker, 3 * 300_005);
    }
    assert_eq!(
        metric(admin(&server), "coreloop_sent_bytes_total"),
        6.0 * 300_005.0
    );
    for (command, reason) in [
        ("panic", "panicked"),
        ("fail", "failed"),
        ("abort", "aborted"),
    ] {
        let client = clients.pop().unwrap();
        client.say(command);
        expect(&server, "closes_total", &[("reason", reason)], 1);
    }
    clients.clear();
    expect(&server, "closes_total", &[("reason", "peer_closed")], 3);
    expect(&server, "closes_total", &[], 6);
    expect(&server, "panics_total", &[], 1);
    expect(&server, "connections", &[], 0);
    expect(&server, "buffered_bytes", &[], 0);
    expect(&server, "accepts_total", &[], 6);
    expect(&server, "log_dropped_lines_total", &[("worker", "0")], 0);
}

#[test]
fn bytes_are_counted_without_tls_and_with_files() {
    let authority = Authority::new();
    let server = Embedded::start(&(authority.listener("") + "[[listen]]\naddress = '127.0.0.1:0'"));
    let mut secure = authority.connect(server.address());
    secure.ping();
    expect(&server, "received_bytes_total", &[], 10);
    expect(&server, "sent_bytes_total", &[], 5);
    let file = authority.path("data");
    std::fs::write(&file, coreloop_tests::pattern(200_000)).unwrap();
    let command = format!("file 200000 {}", file.display());
    let mut plain = Client::connect(server.running.addresses()[1].socket_addr().unwrap());
    plain.say(&command);
    plain.expect_pattern(200_000);
    secure.say(&command);
    secure.expect_pattern(200_000);
    expect(&server, "sent_bytes_total", &[], 400_005);
}

#[test]
fn datagrams_and_outbound_connections_are_counted() {
    let (server, upstream) = (
        Embedded::start("listen = ['udp:127.0.0.1:0']"),
        Upstream::new(),
    );
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    (0..3).for_each(|_| _ = socket.send_to(b"hello", server.address()).unwrap());
    expect(&server, "datagrams_total", &[], 3);
    server.dial(&upstream.endpoint(), "hello\n");
    let served = upstream.accept();
    expect(&server, "connections", &[("direction", "out")], 1);
    drop(served);
    expect(&server, "connections", &[], 0);
    expect(&server, "accepts_total", &[], 0);
}

#[test]
fn gauges_follow_buffers_timers_and_the_mailbox() {
    let server = Embedded::start("");
    let sum = |name| server.running.metrics().sum(name, &[]);
    let (mut client, _) = server.connect();
    client.execute("block 20");
    wait_until("the busy time", || {
        sum("coreloop_busy_seconds_total") >= 0.02
    });
    let within = |le| {
        server
            .running
            .metrics()
            .sum("coreloop_loop_lag_seconds_bucket", &[("le", le)])
    };
    wait_until("a long turn", || within("0.01") < within("+Inf"));
    client.send(vec![b'x'; MIB]);
    wait_until("the buffer", || {
        sum("coreloop_buffered_bytes") >= MIB as f64
    });
    drop(client);
    expect(&server, "buffered_bytes", &[], 0);

    let server = Embedded::start("");
    let timer = server.on_worker(0, |_, worker| {
        worker.after(Duration::from_secs(3600), |_, _| {})
    });
    expect(&server, "timers", &[], 1);
    server.on_worker(0, move |_, worker| worker.cancel(timer));
    expect(&server, "timers", &[], 0);

    let (handle, (release, released), (enter, entered)) = (
        &server.running.workers()[0],
        mpsc::channel::<()>(),
        mpsc::channel(),
    );
    handle
        .post(move |_, _| _ = (enter.send(()), released.recv()))
        .unwrap();
    entered.recv().unwrap();
    (0..5).for_each(|event| handle.send(event).unwrap());
    wait_until("the posts", || {
        server.running.metrics().sum("coreloop_mailbox_depth", &[]) >= 5.0
    });
    drop(release);
    expect(&server, "mailbox_depth", &[], 0);
}

/// With each kind of instrument, on two workers.
fn with_own_metrics() -> Embedded {
    let server = Embedded::start(&format!("threads = 2\n{ADMIN}"));
    for index in 0..2 {
        server.on_worker(index, |_, worker| {
            let metrics = worker.registrar();
            for text in HOSTILE {
                metrics
                    .counter("jobs_total", "Jobs\n# \\ \"done\".", &[("queue", text)])
                    .unwrap()
                    .add(2);
            }
            metrics.counter("jobs_total", "Jobs.", &[]).unwrap().add(1);
            metrics
                .gauge("balance", "What is left.", &[])
                .unwrap()
                .set(-3);
            let waits = metrics
                .histogram("wait_seconds", "Waits.", &[], &[0.5, 1.0])
                .unwrap();
            [0.5, 0.75, 8.0, f64::NAN]
                .into_iter()
                .for_each(|value| waits.observe(value));
        });
    }
    server
}

#[test]
fn a_service_adds_its_own_and_no_label_can_forge_or_repeat_a_line() {
    let server = with_own_metrics();
    let page = fetch(admin(&server), "/metrics");
    let mut series = HashSet::new();
    for line in page.text().lines().filter(|line| !line.starts_with("# ")) {
        assert!(
            line.contains("worker=\"") && !line.contains(char::is_control),
            "{line:?}"
        );
        // To Prometheus, an empty label is a missing one.
        let name = line.rsplit_once(' ').unwrap().0.replace("queue=\"\",", "");
        assert!(series.insert(name), "{line:?} is repeated");
    }
    for line in [
        r#"jobs_total{queue="\"} 1\nforged 2",worker="1"} 2"#,
        r#"balance{worker="0"} -3"#,
        r#"wait_seconds_bucket{worker="0",le="0.5"} 1"#,
        r#"wait_seconds_bucket{worker="0",le="+Inf"} 3"#,
        r#"wait_seconds_sum{worker="1"} 9.25"#,
    ] {
        assert_contains(page.text(), line);
    }
    assert_eq!(server.running.metrics().sum("jobs_total", &[]), 34.0);
}

#[test]
fn promtool_accepts_the_page() {
    let Some(promtool) = external_program("promtool") else {
        return;
    };
    let server = with_own_metrics();
    server.connect().0.ping();
    promtool
        .args(&["check", "metrics"])
        .output(fetch(admin(&server), "/metrics").text());
}

#[test]
fn a_metric_that_would_spoil_the_page_is_refused() {
    let accepted = Embedded::start("").on_worker(0, |_, worker| {
        let metrics = worker.registrar();
        [
            metrics.gauge("size", "Size.", &[]).is_ok(),
            metrics.histogram("size", "Size.", &[], &[1.0]).is_ok(),
            metrics.histogram("wait", "Wait.", &[], &[2.0, 1.0]).is_ok(),
            metrics.counter("jobs", "Jobs.", &[]).is_ok(),
            metrics.gauge("a b", "Text.", &[]).is_ok(),
            metrics.gauge("coreloop_timers", "Text.", &[]).is_ok(),
            metrics.gauge("a", " ", &[]).is_ok(),
            metrics.gauge("a", "Text.", &[("worker", "7")]).is_ok(),
            metrics.gauge("a", "Text.", &[("b\"", "c")]).is_ok(),
        ]
    });
    assert!(
        accepted[0] && !accepted[1..].contains(&true),
        "{accepted:?}"
    );
}

#[test]
fn idle_runs_are_counted() {
    let server = Embedded::start("");
    server.on_worker(0, |_, worker| {
        worker.idle(coreloop::Idle::forever(), |_, _| ControlFlow::Break(()))
    });
    expect(&server, "idle_runs_total", &[], 1);
}

#[test]
fn lines_that_a_stuck_log_drops_are_counted() {
    let mut program = Program::new(PROBE).listening(&format!("threads = 1\n{ADMIN}"));
    program.command.stderr(Stdio::piped());
    let mut server = program.spawn();
    let (mut pipe, mut line) = (
        BufReader::new(server.child.stderr.take().unwrap()),
        String::new(),
    );
    pipe.read_line(&mut line).unwrap();
    server.write("stderr", &line);
    assert!(server.learn_address(&line));
    let mut client = server.connect();
    (0..24).for_each(|_| client.execute("log 100 30000"));
    let dropped = metric(
        server.admin(),
        "coreloop_log_dropped_lines_total{worker=\"0\"}",
    );
    assert!((1.0..=2400.0).contains(&dropped), "{dropped}");
}
