//! What the log says, and how.

use crate::harness::*;
use serde_json::{Value, json};

const HOSTILE: &str = "a\" admin=true \\ \u{1b}[2J\r\u{202e}\u{85}é\0<LF>2027-01-01 ERROR forged}";

fn assert_no_control_characters(log: &str) {
    assert!(
        !log.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'),
        "{log:?}"
    );
}

#[test]
fn a_text_line_has_time_level_thread_spans_and_fields() {
    let mut server = Process::probe("threads = 1");
    server.connect().execute("quote hi");
    let log = server.terminate();
    let (time, rest) = log.lines().nth(1).unwrap().split_once(' ').unwrap();
    assert_eq!(
        time.replace(|c: char| c.is_ascii_digit(), "0"),
        "0000-00-00T00:00:00.000000Z"
    );
    assert_eq!(
        rest,
        r#"INFO worker-0 coreloop_tests: outer{id=7}: inner{text="hi"}: quote hi plain="hi" shown=hi yes=true half=0.5"#
    );
}

#[test]
fn hostile_text_stays_inside_its_line_and_field() {
    let mut server = Process::probe("threads = 1");
    server.connect().execute(&format!("quote {HOSTILE}"));
    let log = server.terminate();
    assert_no_control_characters(&log);
    let lines: Vec<_> = log.lines().filter(|line| line.contains("forged")).collect();
    assert_eq!(lines.len(), 1);
    for key in ["{text=", " plain=", " shown="] {
        let value = lines[0].split_once(key).unwrap().1;
        let parsed = serde_json::Deserializer::from_str(value)
            .into_iter::<String>()
            .next();
        assert_eq!(parsed.unwrap().unwrap(), HOSTILE.replace("<LF>", "\n"));
    }
}

#[test]
fn every_json_line_parses_and_keeps_its_values() {
    let mut server = Process::probe("threads = 1\nlog.format = 'json'\nlog.level = 'debug'");
    server.connect().execute(&format!("quote {HOSTILE}"));
    server.connect().say("panic");
    server.await_log("told to panic");
    let log = server.terminate();
    assert_no_control_characters(&log);
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let line = lines.iter().find(|line| line["spans"].is_array()).unwrap();
    let text = HOSTILE.replace("<LF>", "\n");
    let expected = json!({
        "time": line["time"].as_str().unwrap(),
        "level": "INFO",
        "thread": "worker-0",
        "target": "coreloop_tests",
        "spans": [{"name": "outer", "fields": {"id": 7}}, {"name": "inner", "fields": {"text": text}}],
        "fields": {"message": format!("quote {text}"), "plain": text, "shown": text, "yes": true, "half": 0.5},
    });
    assert_eq!(line, &expected);
}

#[test]
fn opens_and_closes_are_logged_with_the_peer_at_debug_level_only() {
    for (level, count) in [("debug", 1), ("info", 0)] {
        let mut server = Process::probe(&format!("threads = 1\nlog.level = '{level}'"));
        let mut client = server.connect();
        client.ping();
        let peer = format!("peer={}", client.address());
        drop(client);
        let log = server.terminate();
        for event in [" opened ", " closed "] {
            let lines = log.lines().filter(|line| {
                [" DEBUG ", event, &peer]
                    .iter()
                    .all(|part| line.contains(part))
            });
            assert_eq!(lines.count(), count, "{log}");
        }
    }
}

#[test]
fn clients_cannot_flood_the_log_with_warnings_or_panics() {
    let mut server = Process::probe("threads = 1");
    for command in ["fail", "panic"].repeat(150) {
        let mut client = server.connect();
        client.say(command);
        client.expect_end();
    }
    let log = server.terminate();
    for text in ["told to fail", "told to panic"] {
        assert!((1..=50).contains(&log.matches(text).count()), "{log}");
    }
    assert_contains(&log, "src/lib.rs:");
}

#[test]
fn the_layer_works_beside_a_users_own() {
    let mut server = Program::probe("own-subscriber")
        .serve("threads = 1\nlog.file = 'server.log'\nlog.max_delay = '60s'");
    server.connect().execute("log 1");
    server.await_log("numbered");
    let (ours, theirs) = (server.terminate(), server.read("stdout"));
    assert_eq!(
        [&ours, &theirs].map(|log| log.matches("numbered").count()),
        [1, 1]
    );
    // `log.level` governs only the toolkit's layer.
    assert!(theirs.contains("opened") && !ours.contains("opened"));
}
