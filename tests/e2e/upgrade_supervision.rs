//! What a supervisor, an operator and the program's own children see of an upgrade.

use crate::harness::*;
use rustix::process::{Pid, kill_process};
use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

/// A client in the middle of a line, for which the old process has to wait.
fn unfinished(server: &Process) -> Client {
    let mut client = server.connect();
    client.send("echo one\necho unfinished");
    assert_eq!(client.line(), "one");
    client
}

#[test]
fn a_reload_during_or_after_an_upgrade_reaches_the_process_that_serves() {
    let mut server = Program::probe("held-in-factory").serve("threads = 1");
    let (old, _client) = (server.pid(), unfinished(&server));
    server.write("hold", "");
    server.signal_and_await(Signal::USR2, "upgrading");
    server.reload("threads = 1\nlimits.max_frame = 4096");
    server.remove("hold");
    server.follow_upgrade(0);
    wait_until("the new process to reload", || {
        server.lines(": reloaded").len() == 2
    });
    kill_process(old, Signal::HUP).unwrap();
    wait_until("another reload", || server.lines(": reloaded").len() == 3);
}

#[test]
fn the_supervisor_hears_at_once_when_the_new_process_dies() {
    let mut server = Process::probe("threads = 1\ntimeouts.drain = '1h'");
    let _client = unfinished(&server);
    let old = server.hand_over();
    server.signal(Signal::KILL);
    assert_eq!(server.exit_code_of(old), Some(0));
    assert_eq!(server.exit_code(), None);
    assert_contains(&server.log(), "the new process has failed");
}

/// Runs the probe in a PID namespace of its own, under this many `shells`. Returns it with the id
/// that it has outside.
fn contained(shells: usize) -> Option<(Process, Pid)> {
    let unshare = [
        "--user",
        "--map-root-user",
        "--pid",
        "--fork",
        "--kill-child",
    ];
    let works = Command::new("/usr/bin/unshare")
        .args(unshare)
        .arg("true")
        .output();
    if !works.is_ok_and(|output| output.status.success()) {
        skip(
            "an upgrade in a container",
            "unshare cannot make a PID namespace",
        );
        return None;
    }
    let server = Program::new("/usr/bin/unshare")
        .args(&unshare)
        .args(&["/bin/sh", "-c", r#""$@"; exit $?"#, "-"].repeat(shells))
        .args(&[PROBE])
        .serve("threads = 1");
    let first = (0..=shells).fold(server.pid(), |pid, _| {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", pid.as_raw_pid()));
        Pid::from_raw(children.unwrap().trim().parse().unwrap()).unwrap()
    });
    Some((server, first))
}

#[test]
fn a_container_outlasts_upgrades_and_ends_with_the_status_of_the_process_that_serves() {
    for (shells, crashes) in [(0, false), (0, true), (1, false), (2, true)] {
        let Some((mut server, first)) = contained(shells) else {
            return;
        };
        for round in 1..=3 {
            kill_process(first, Signal::USR2).unwrap();
            wait_until("the upgrade", || {
                server.lines("the new process is serving").len() == round
            });
            // These are `unshare`, the shells, the parent and the process that serves.
            server.await_process_tree(shells + 3);
            server.connect().ping();
        }
        kill_process(first, Signal::HUP).unwrap();
        server.await_log(": reloaded");
        let is_probe = |pid: &Pid| {
            fs::read_to_string(format!("/proc/{}/comm", pid.as_raw_pid())).unwrap() == "probe\n"
        };
        let serving =
            (server.process_tree().into_iter()).find(|pid| *pid != first && is_probe(pid));
        match crashes {
            true => kill_process(serving.unwrap(), Signal::KILL).unwrap(),
            false => kill_process(first, Signal::TERM).unwrap(),
        }
        assert_eq!(server.exit_code(), Some(if crashes { 137 } else { 0 }));
    }
}

#[test]
fn a_child_that_main_starts_inherits_nothing_from_an_upgrade() {
    let mut server = Program::probe("starts-a-child").serve("threads = 1");
    let fresh = server.read("stdout");
    assert_contains(&fresh, "PROBE=");
    server.upgrade();
    assert_eq!(server.read("stdout"), fresh.repeat(2));
}

#[test]
fn a_listener_moves_to_an_overlapping_address_and_back() {
    let toml = |host: &str, port| {
        format!("threads = 2\ndispatch = 'reuseport'\nlisten = ['{host}:{port}']")
    };
    let mut server = Program::new(PROBE).config(&toml("127.0.0.1", 0)).started();
    let address = server.address();
    let other = SocketAddr::from(([127, 0, 0, 2], address.port()));
    let load = Load::default().with(move || Client::connect(address).ping());
    for host in ["0.0.0.0", "0.0.0.0", "127.0.0.1", "0.0.0.0", "127.0.0.1"] {
        load.progress();
        server.write("server.toml", &toml(host, address.port()));
        server.upgrade();
        match host {
            "0.0.0.0" => Client::connect(other).ping(),
            _ => assert!(TcpStream::connect(other).is_err()),
        }
    }
    load.finish();
}
