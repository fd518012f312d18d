//! Upgrades that fail, hang or are called off.

use crate::harness::*;
use std::os::unix::net::UnixStream;

const HELD: [&str; 2] = ["held-in-main", "held-in-factory"];

fn pings(server: &Process) -> Load {
    let address = server.address();
    Load::default().with(move || Client::connect(address).ping())
}

#[test]
fn a_missing_or_failing_program_leaves_the_old_one_serving() {
    let mut server = Program::linked(PROBE).serve("threads = 1");
    let (files, load) = (server.open_files(), pings(&server));
    for (program, why) in [
        ("missing", "No such file"),
        ("server.toml", "Permission denied"),
        ("/bin/false", "ended before it was ready (exit status: 1)"),
        ("/bin/true", "ended before it was ready (exit status: 0)"),
    ] {
        server.deploy(program);
        assert_contains(&server.fail_to_upgrade(), why);
        load.progress();
    }
    load.finish();
    wait_until("descriptors to close", || server.open_files() == files);
    server.deploy(PROBE);
    server.upgrade();
    server.connect().ping();
}

#[test]
fn settings_that_cannot_be_used_get_one_error_and_leave_the_sockets() {
    let toml = |more: &str| {
        format!(
            "threads = 2\ndispatch = 'reuseport'\nlisten = [{{ address = '127.0.0.1:0' }}, {{ address = 'unix:app.sock' }}, {more}]"
        )
    };
    let (server, taken) = (
        Program::new(PROBE).config(&toml("")).started(),
        Upstream::new(),
    );
    let load = pings(&server);
    for (more, why) in [
        (
            format!("{{ address = '{}' }}", taken.address()),
            "cannot listen on",
        ),
        (
            "{ address = 'unix:tls.sock', tls = { cert = 'no.pem', key = 'no.key' } }".into(),
            "no.pem",
        ),
        ("7000".into(), "server.toml:3"),
    ] {
        server.write("server.toml", &toml(&more));
        assert_contains(&server.fail_to_upgrade(), why);
        UnixStream::connect(server.path("app.sock")).unwrap().ping();
    }
    load.finish();
    assert_eq!(server.lines("ERROR").len(), 3);
    assert_eq!(server.process_tree(), [server.pid()]);
}

#[test]
fn a_program_that_hangs_is_killed() {
    for mode in HELD {
        let server = Program::probe(mode)
            .serve("threads = 2\ndispatch = 'reuseport'\n[timeouts]\nupgrade = '200ms'");
        let load = pings(&server);
        server.write("hold", "");
        assert_contains(
            &server.fail_to_upgrade(),
            "not ready within timeouts.upgrade",
        );
        assert_eq!(server.process_tree(), [server.pid()]);
        load.finish();
    }
}

#[test]
fn a_second_signal_starts_no_second_upgrade() {
    let mut server = Program::probe(HELD[0]).serve("threads = 1");
    server.write("hold", "");
    server.signal_and_await(Signal::USR2, "upgrading");
    assert_contains(&server.fail_to_upgrade(), "an upgrade is under way");
    server.await_process_tree(2);
    server.remove("hold");
    assert_eq!(server.exit_code(), Some(0));
    server.connect().ping();
    assert_eq!(server.process_tree().len(), 1);
}

#[test]
fn a_shutdown_during_an_upgrade_ends_both_processes() {
    for mode in HELD {
        let mut server = Program::probe(mode).serve("threads = 1");
        server.write("hold", "");
        server.signal_and_await(Signal::USR2, "upgrading");
        server.await_process_tree(2);
        server.terminate();
        assert_eq!(server.process_tree(), []);
    }
}

#[test]
fn a_shutdown_at_any_moment_of_an_upgrade_leaves_no_server_that_nobody_knows() {
    for delay in 0..12 {
        let mut server = Process::probe("threads = 1");
        server.signal_and_await(Signal::USR2, "upgrading");
        std::thread::sleep(millis(delay) / 2);
        server.signal(Signal::TERM);
        let code = server.exit_code();
        let has_handed_over = server.log().contains("the new process is serving");
        // Once `run` has returned, the signal has its default action again.
        assert!(
            code == Some(0) || code.is_none() && has_handed_over,
            "{code:?}"
        );
        server.await_process_tree(has_handed_over.into());
    }
}

#[test]
fn a_server_that_drains_does_not_upgrade() {
    let server = Process::probe("threads = 1");
    let mut client = server.connect();
    client.send("echo one\necho unfinished");
    assert_eq!(client.line(), "one");
    server.signal_and_await(Signal::TERM, "shutting down");
    assert_contains(&server.fail_to_upgrade(), "starting or stopping");
}
