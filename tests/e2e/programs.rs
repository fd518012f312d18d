//! The example programs, their flags and their errors.

use crate::harness::*;
use coreloop::Config;
use coreloop::config::Threads;
use coreloop_tests::pattern;
use std::thread;

#[test]
fn echo_returns_any_bytes() {
    let mut server = Program::new(ECHO).serve("");
    for len in [1, 4096, 20 * MIB] {
        let mut client = server.connect();
        let writer = client.writer();
        let sender = thread::spawn(move || {
            writer.send(pattern(len));
            writer.end_output();
        });
        client.expect_pattern(len);
        client.expect_end();
        sender.join().unwrap();
    }
    server.terminate();
}

#[test]
fn flags_override_the_file() {
    for path in [ECHO, CHAT] {
        let mut server = Program::new(path)
            .args(&["--threads", "3"])
            .serve("threads = 1\nlisten = ['127.0.0.2:0']");
        assert_contains(&server.terminate(), "workers=3 ");
    }
}

#[test]
fn check_prints_the_effective_settings_and_exits() {
    for path in [ECHO, CHAT] {
        let program = Program::new(path).listening("timeouts.idle = '5s'");
        let mut check = program.args(&["--threads", "3", "--check"]).spawn();
        assert_eq!(check.exit_code(), Some(0));
        let config: Config = check.read("stdout").parse().unwrap();
        assert_eq!(
            (config.threads, config.timeouts.idle),
            (Threads::Count(3), Some(millis(5000)))
        );
        assert_eq!(config.listen[0].address, "127.0.0.1:0");
    }
}

#[test]
fn a_wrong_setting_stops_start_up_with_its_place_and_cure() {
    for path in [ECHO, CHAT] {
        for (toml, parts) in [
            (
                "# mine\n\nthraeds = 4",
                [
                    "server.toml:3: ",
                    r#""thraeds""#,
                    r#"did you mean "threads"?"#,
                ],
            ),
            (
                "\ndispatch = 'round-robbin'",
                ["server.toml:2: ", "dispatch", r#""round-robin""#],
            ),
            (
                "[timeouts]\nidle = 30",
                ["server.toml:2: ", "idle", r#""30s""#],
            ),
        ] {
            let mut server = Program::new(path).listening(toml).spawn();
            assert!(matches!(server.exit_code(), Some(1 | 2)));
            let message = server.read("stderr");
            assert_eq!(message.lines().count(), 1, "{message}");
            parts
                .iter()
                .for_each(|part| assert_contains(&message, part));
        }
    }
}

#[test]
fn a_wrong_flag_or_a_missing_file_is_named() {
    for (program, part) in [
        (
            Program::new(ECHO).args(&["--config", "absent.toml"]),
            "absent.toml",
        ),
        (Program::new(ECHO).args(&["--threads", "0"]), "--threads"),
        (Program::new(ECHO).args(&["--listen", "7000"]), "--listen"),
        (
            Program::new(ECHO).listening("log.file = 'absent/server.log'"),
            "absent/server.log",
        ),
    ] {
        let mut server = program.spawn();
        assert!(matches!(server.exit_code(), Some(1 | 2)));
        assert_contains(&server.read("stderr"), part);
    }
}

#[test]
fn the_timers_example_is_driven_from_another_thread() {
    let mut program = Program::new(env!("CARGO_BIN_EXE_tested-timers")).spawn();
    assert_eq!(program.exit_code(), Some(0));
    // A busy machine may skip ticks.
    let output = program.read("stdout");
    assert_eq!(output.replace("tick\n", ""), "the sum is 5050\n");
    assert!(
        (1..=3).contains(&output.matches("tick").count()),
        "{output}"
    );
}

#[test]
fn the_idle_example_finishes_its_job() {
    let mut program = Program::new(env!("CARGO_BIN_EXE_tested-idle")).spawn();
    assert_eq!(program.exit_code(), Some(0));
    assert_contains(&program.read("stdout"), "78498 primes below 1000000\n");
}
