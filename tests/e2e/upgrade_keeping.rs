//! Upgrades that keep connections and state, and those that fail half-way.

use crate::harness::*;
use rustix::process::{Pid, kill_process};
use std::fs;
use std::net::UdpSocket;
use std::os::unix::net::UnixStream;

/// The steps at which the program `ledger` can be held or made to fail. It saves in the old process.
const STEPS: [&str; 5] = ["main", "save", "factory", "restore", "session"];

fn journaling(toml: &str) -> Process {
    Program::new(LEDGER)
        .env("JOURNAL", "journal")
        .serve(&format!("threads = 1\n{toml}"))
}

/// A client that stays, and checks that each of its entries is the next in the journal.
fn appends(server: &Process) -> Load {
    let (mut client, mut entries) = (server.connect(), 0);
    let address = server.address();
    Load::default()
        .with(move || Client::connect(address).ping())
        .with(move || {
            entries += 1;
            assert_eq!(client.ask("append entry"), entries.to_string());
        })
}

#[test]
fn a_locked_journal_loses_no_acknowledged_entry() {
    let mut server = journaling("");
    let load = appends(&server);
    for _ in 0..3 {
        load.progress();
        server.upgrade();
    }
    load.finish();
}

#[test]
fn sessions_input_and_all_kinds_of_output_outlast_changes_of_threads() {
    let toml = |threads| {
        format!("threads = {threads}\nlisten = ['127.0.0.1:0', 'unix:app.sock']\n{ADMIN}")
    };
    let mut server = Program::new(LEDGER).config(&toml(1)).started();
    fs::write(server.path("large"), coreloop_tests::pattern(MIB)).unwrap();
    let mut clients = [(); 3].map(|()| Client::with_small_buffers(server.address()));
    let mut unix = UnixStream::connect(server.path("app.sock")).unwrap();
    let about = (clients[0].ask("about"), unix.ask("about"));
    clients
        .iter_mut()
        .for_each(|client| assert_eq!(client.ask("count"), "1"));
    clients[1].say("file large");
    clients[2].say("fill 1000000");
    for client in &mut clients[1..] {
        client.socket().peek(&mut [0]).unwrap();
    }
    clients[0].send("share 300000\ncou");
    clients[0].socket().peek(&mut [0]).unwrap();
    for threads in [3, 2, 1] {
        server.write("server.toml", &toml(threads));
        server.upgrade();
        assert_eq!(
            metric(
                server.admin(),
                r#"coreloop_upgrade_connections{outcome="kept""#
            ),
            4.0
        );
        assert!(metric(server.admin(), "coreloop_upgrade_pause_seconds") > 0.0);
    }
    assert_contains(
        &server.log(),
        "took over the connections kept=4 drained=0 pause=",
    );
    clients[1].expect_pattern(MIB);
    clients[2].expect_pattern(1_000_000);
    clients
        .iter_mut()
        .for_each(|client| client.expect_pattern(300_000));
    unix.expect_pattern(300_000);
    assert_eq!([clients[0].ask("nt"), clients[1].ask("count")], ["2", "2"]);
    assert_eq!((clients[0].ask("about"), unix.ask("about")), about);
}

#[test]
fn a_new_process_that_is_killed_at_any_step_costs_nothing() {
    let mut server = journaling("");
    let (mut client, load) = (server.connect(), appends(&server));
    for (step, count) in STEPS.into_iter().zip(1..) {
        client.send("cou");
        server.write(&format!("hold-in-{step}"), "");
        server.signal_and_await(Signal::USR2, "upgrading");
        wait_until("the step", || server.path("held").exists());
        let new = server
            .process_tree()
            .into_iter()
            .find(|&pid| pid != server.pid());
        kill_process(new.unwrap(), Signal::KILL).unwrap();
        server.await_process_tree(1);
        server.remove(&format!("hold-in-{step}"));
        server.remove("held");
        wait_until("the failure", || {
            server.lines("cannot upgrade").len() == count
        });
        assert_contains(&server.lines("cannot upgrade")[count - 1], "SIGKILL");
        assert_eq!(client.ask("nt"), count.to_string());
        load.progress();
    }
    server.upgrade();
    assert_eq!(client.ask("count"), "6");
    load.finish();
}

#[test]
fn an_error_at_any_step_is_logged_and_costs_nothing() {
    let server = journaling("");
    let (files, load) = (server.open_files(), appends(&server));
    load.progress();
    for step in &STEPS[1..] {
        server.write(&format!("fail-in-{step}"), "");
        assert_contains(&server.fail_to_upgrade(), &format!("failed in {step}"));
        server.remove(&format!("fail-in-{step}"));
        load.progress();
    }
    load.finish();
    assert_eq!(server.process_tree(), [server.pid()]);
    wait_until("descriptors to close", || server.open_files() == files);
}

#[test]
fn a_new_process_that_hangs_with_the_journals_lock_is_killed() {
    let server = journaling("timeouts.upgrade = '1s'");
    let load = appends(&server);
    load.progress();
    server.write("hold-in-restore", "");
    assert_contains(
        &server.fail_to_upgrade(),
        "not ready within timeouts.upgrade",
    );
    load.finish();
}

#[test]
fn a_service_that_cannot_resume_stops_the_server() {
    let mut server = journaling("");
    server.write("fail-in-restore", "");
    server.write("fail-in-resume", "");
    server.signal(Signal::USR2);
    assert_eq!(server.exit_code(), Some(1));
    assert_contains(&server.log(), "cannot resume after a failed upgrade");
}

#[test]
fn a_shutdown_in_the_pause_ends_both_processes_and_answers_the_clients() {
    let mut server = journaling("");
    let mut client = server.connect();
    client.ping();
    server.write("hold-in-restore", "");
    server.signal(Signal::USR2);
    wait_until("the step", || server.path("held").exists());
    let new = Pid::from_raw(server.read("held").parse().unwrap()).unwrap();
    assert_ne!(new, server.pid());
    client.say("count");
    server.signal(Signal::TERM);
    assert_eq!(client.line(), "1");
    client.expect_end();
    drop(client);
    assert_eq!(server.exit_code(), Some(0));
    assert_eq!(server.process_tree(), []);
}

#[test]
fn a_session_loses_and_gains_fields_between_two_builds() {
    let mut server = Program::linked(LEDGER).serve("threads = 1");
    let mut client = server.connect();
    client.ask("name ann");
    client.send("hel");
    server.deploy(env!("CARGO_BIN_EXE_later-ledger"));
    server.upgrade();
    assert_eq!(client.ask("lo"), "ann 1: hello");
    server.deploy(LEDGER);
    assert_contains(&server.fail_to_upgrade(), "missing field `count`");
    assert_eq!(client.ask("again"), "ann 2: again");
}

#[test]
fn udp_listeners_lose_no_datagram_and_an_outbound_socket_keeps_its_port() {
    let mut server = Program::new(LEDGER)
        .config("threads = 2\nlisten = ['127.0.0.1:0', 'udp:127.0.0.1:0']")
        .started();
    let udp = server
        .announced("listen")
        .split_once("udp:")
        .unwrap()
        .1
        .to_owned();
    let [backend, pinger] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    [&backend, &pinger]
        .map(|socket| socket.set_read_timeout(Some(TIMEOUT)))
        .into_iter()
        .for_each(Result::unwrap);
    let load = Load::default().with(move || {
        pinger.send_to(b"ping", &udp).unwrap();
        assert_eq!(pinger.recv(&mut [0; 8]).unwrap(), 4);
    });
    let mut client = server.connect();
    client.say(&format!(
        "udp {}\ndatagram hi",
        backend.local_addr().unwrap()
    ));
    let (_, from) = backend.recv_from(&mut [0; 8]).unwrap();
    for _ in 0..2 {
        server.upgrade();
        backend.send_to(b"answer\n", from).unwrap();
        assert_eq!(client.line(), "answer");
        client.say("datagram again");
        assert_eq!(backend.recv_from(&mut [0; 8]).unwrap(), (5, from));
    }
    load.finish();
}

#[test]
fn posts_that_never_end_call_the_upgrade_off() {
    let server = journaling("timeouts.drain = '0s'");
    let mut client = server.connect();
    assert_eq!(client.ask("post-forever\ncount"), "1");
    server.signal_and_await(Signal::USR2, "the workers never stop posting");
    assert_eq!(client.ask("count"), "2");
}
