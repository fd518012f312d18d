//! Whose lines reach the log: by target, through the `log` crate, and before `run`.

use crate::harness::*;
use serde_json::{Value, json};
use std::fs;
use std::io::Read;

const FILE: &str = "threads = 1\nlog.file = 'server.log'\n";

/// The targets of the text lines whose message is `text`.
fn targets<'a>(log: &'a str, text: &str) -> Vec<&'a str> {
    let ending = format!(": {text}");
    let starts = log.lines().filter_map(|line| line.strip_suffix(&ending));
    starts
        .filter_map(|start| start.rsplit(' ').next())
        .collect()
}

#[test]
fn records_of_the_log_crate_keep_their_target() {
    for mode in ["libraries", "own-subscriber-and-libraries"] {
        let mut server = Program::probe(mode).serve("log.format = 'json'");
        server.connect().ask("hello");
        let log = server.terminate();
        let lines = log.lines().map(|line| serde_json::from_str(line).unwrap());
        let lines = lines.filter(|line: &Value| line["fields"] == json!({"message": "hello"}));
        let targets: Vec<_> = lines.map(|line| line["target"].clone()).collect();
        assert_eq!(targets, ["db::pool", "cache::disk"], "{log}");
    }
}

#[test]
fn the_longest_matching_target_sets_the_level() {
    for mode in ["libraries", "own-subscriber-and-libraries"] {
        let mut server = Program::probe(mode)
            .serve("log.level = 'info,db::pool=warn,db=debug,cache=debug,cache::disk=off'");
        server.connect().ask("hello");
        let log = server.terminate();
        assert_eq!(targets(&log, "hello"), ["db", "cache"]);
        assert!(!log.contains(" opened "));
    }
}

#[test]
fn a_reload_changes_the_levels_of_targets() {
    let mut server = Program::probe("libraries").serve("");
    let mut client = server.connect();
    // The reply is the level beyond which the `log` crate's macros do nothing.
    assert_eq!(client.ask("first"), "INFO");
    server.reload("log.level = 'info,db=debug,cache=debug'");
    assert_eq!(client.ask("second"), "DEBUG");
    server.reload("log.level = 'info,db=off'");
    assert_eq!(client.ask("third"), "INFO");
    drop(client);
    let log = server.terminate();
    assert_eq!(targets(&log, "first"), ["db::pool", "cache::disk"]);
    assert_eq!(
        targets(&log, "second"),
        ["db", "db::pool", "cache", "cache::disk"]
    );
    assert_eq!(targets(&log, "third"), ["cache::disk"]);
}

#[test]
fn rust_log_applies_unless_the_settings_have_a_level() {
    for (toml, expected) in [
        ("", &["cache", "cache::disk"][..]),
        ("log.level = 'info'", &["db::pool", "cache::disk"]),
    ] {
        let program = Program::probe("libraries").env("RUST_LOG", "info,db=off,cache=debug");
        let mut server = program.serve(toml);
        server.connect().ask("hello");
        assert_eq!(targets(&server.terminate(), "hello"), expected);
    }
}

#[test]
fn rustls_is_heard_but_clients_cannot_flood_the_log_through_it() {
    const SERVER_HELLO_DONE: [u8; 9] = [22, 3, 3, 0, 4, 14, 0, 0, 0];
    let authority = Authority::new();
    let mut server = Program::new(PROBE)
        .config(&authority.listener(""))
        .started();
    for _ in 0..200 {
        let mut client = server.connect();
        client.send(SERVER_HELLO_DONE);
        let _alert = client.reader().read_to_end(&mut Vec::new());
    }
    let log = server.terminate();
    assert!(
        (1..=50).contains(&log.matches(" rustls::").count()),
        "{log}"
    );
}

#[test]
fn a_line_before_run_is_written_without_waiting_for_run() {
    let program = Program::probe("logs-early").listening(FILE);
    fs::write(program.path("hold"), "").unwrap();
    let mut server = program.spawn();
    server.await_log(" INFO main setup: before run\n");
    server.remove("hold");
    server.await_log(": serving ");
    let log = server.terminate();
    assert_eq!(log.matches(" setup: ").count(), 1, "{log}");
    assert_eq!(server.read("stderr"), "");
}

#[test]
fn a_log_installed_before_run_hears_all_threads_and_the_log_crate() {
    let mut server = Program::probe("installs-log").serve(FILE);
    server.reload(&format!("{FILE}log.level = 'debug'"));
    server.connect().ping();
    let log = server.terminate();
    assert_eq!(targets(&log, "before run"), ["setup"]);
    assert_contains(&log, " opened ");
}

#[test]
fn a_program_that_never_gets_to_run_leaves_its_lines() {
    let mut program = Program::probe("logs-and-gives-up").listening(FILE).spawn();
    assert_eq!(program.exit_code(), Some(1));
    assert_contains(
        &program.read("server.log"),
        "ERROR main setup: before run\n",
    );
}

#[test]
fn a_subscriber_installed_after_loading_gets_all_later_lines() {
    for mode in ["subscribes-late", "subscribes-on-a-thread"] {
        let mut server = Program::probe(mode)
            .env("NO_COLOR", "1")
            .listening(FILE)
            .spawn();
        server.await_output("serving");
        let (ours, theirs) = (server.terminate(), server.read("stdout"));
        assert_contains(&ours, "before the subscriber");
        assert_eq!(ours.lines().count(), 1, "{ours}");
        assert_contains(&theirs, "setup: probe: after the subscriber");
    }
}

#[test]
fn an_embedded_server_opens_no_log() {
    let mut program = Program::probe("starts").listening(FILE).spawn();
    assert_eq!(program.exit_code(), Some(0));
    assert!(!program.path("server.log").exists());
}
