//! The example programs, their flags and their errors.

use crate::harness::*;
use coreloop::Config;
use coreloop::config::Threads;
use coreloop_tests::pattern;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::{fs, thread};

const HTTP: &str = env!("CARGO_BIN_EXE_tested-http");
const PROXY: &str = env!("CARGO_BIN_EXE_tested-proxy");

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

/// Expects `--check` to print no settings, and the one-line error that start-up gives.
#[track_caller]
fn assert_check_fails_like_start_up(program: impl Fn() -> Program, part: &str) {
    let mut check = program().args(&["--check"]).spawn();
    assert_eq!(check.exit_code(), Some(1), "{part}");
    assert_eq!(check.read("stdout"), "");
    let message = check.read("stderr");
    assert_contains(&message, part);

    let mut server = program().spawn();
    assert_eq!(server.exit_code(), Some(1), "{part}");
    let cause = message.trim_start_matches("Error: ").trim_end();
    assert_contains(&server.read("stderr"), cause);
}

#[test]
fn check_refuses_certificates_that_start_up_refuses() {
    let authority = Authority::new();
    authority.issue("other");
    let good = authority.listener("");
    for (toml, part) in [
        (good.replace("localhost.pem", "absent.pem"), "absent.pem"),
        (good.replace("localhost.key", "other.key"), "other.key"),
        (authority.listener("client_ca = '$/no-ca.pem'"), "no-ca.pem"),
        (
            authority.listener("sni = [{ cert = '$/other.pem', key = '$/absent.key' }]"),
            "absent.key",
        ),
    ] {
        assert_check_fails_like_start_up(|| Program::new(ECHO).config(&toml), part);
    }
}

#[test]
fn check_refuses_a_log_file_that_cannot_be_opened() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::create_dir(at("folder")).unwrap();
    fs::write(at("file"), "").unwrap();
    symlink("absent/log", at("dangling")).unwrap();
    symlink("loop", at("loop")).unwrap();
    for name in ["absent/log", "folder", "file/log", "dangling", "loop"] {
        let toml = format!("log.file = {:?}", at(name));
        assert_check_fails_like_start_up(|| Program::new(ECHO).listening(&toml), name);
    }
}

#[test]
fn check_refuses_a_core_that_the_kernel_refuses() {
    let program = || Program::new(ECHO).listening("pin = [1023]");
    assert_check_fails_like_start_up(program, "core 1023");
}

#[test]
fn check_refuses_an_app_table_that_the_program_refuses() {
    for (path, toml, part) in [
        (PROXY, "app.upstream = []", "at least one upstream"),
        (PROXY, "app.check_interval = '0s'", "check_interval"),
        (HTTP, "app.root = '/dev/null/www'", "/dev/null/www"),
    ] {
        assert_check_fails_like_start_up(|| Program::new(path).listening(toml), part);
    }
}

#[test]
fn check_creates_no_file_and_binds_no_address() {
    let (authority, taken) = (Authority::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let toml = format!(
        "pin = true\nlog.file = 'server.log'\nadmin.address = 'unix:admin.sock'\n{}",
        authority.listener("")
    );
    let address = taken.local_addr().unwrap().to_string();
    let program = Program::new(ECHO).config(&toml);
    let mut check = program.args(&["--check", "--listen", &address]).spawn();
    assert_eq!(check.exit_code(), Some(0));
    assert_contains(&check.read("stdout"), &address);
    assert!(!check.path("server.log").exists() && !check.path("admin.sock").exists());
}

#[test]
fn check_accepts_any_log_that_can_be_opened_and_leaves_it_alone() {
    for script in [
        "echo old >log",
        "echo old >real && ln -s real log",
        "ln -s real log",
        "mkfifo log",
        "ln -s /dev/null log",
    ] {
        let program = Program::after_script(script, ECHO).config("log.file = 'log'");
        let mut check = program.args(&["--check"]).spawn();
        assert_eq!(check.exit_code(), Some(0), "{script}");
        if script.starts_with("echo") {
            assert_eq!(check.read("log"), "old\n");
        } else {
            assert!(!check.path("real").exists());
        }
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
