//! The setting `spin`, and connections of high priority.

use crate::harness::*;
use coreloop::{ConnId, Priority};
use std::net::SocketAddr;

/// The normal clients that are ready before the one under test.
const CROWD: usize = 150;
/// The most normal clients that a worker with priorities serves in a turn.
const TURN: usize = 32;

fn listeners(priority: &str, more: &str) -> String {
    format!(
        "{more}\nlisten = [{{ address = '127.0.0.1:0' }}, \
         {{ name = 'control', address = '127.0.0.1:0', priority = '{priority}' }}]"
    )
}

fn control(server: &Embedded) -> SocketAddr {
    server.running.addresses()[1].socket_addr().unwrap()
}

/// Has a crowd on the blocked first worker end its input, and then the client that `late` gives.
/// Returns how many of the crowd that worker has served before this client.
fn served_before(server: &Embedded, late: impl FnOnce() -> Client) -> usize {
    let mut crowd = Vec::new();
    while crowd.len() < CROWD {
        let (client, id) = server.connect();
        match id.worker() {
            0 => crowd.push((client, id)),
            _ => server.on_conn(id, |conn| conn.abort()),
        }
    }
    server.call_log().ended.clear();
    let blocked = server.block(|_| {});
    crowd.iter().for_each(|(client, _)| client.end_output());
    let late = late();
    late.end_output();
    drop(blocked);
    wait_until("all ends", || server.call_log().ended.len() == CROWD + 1);
    let is_of_crowd = |id: &&ConnId| crowd.iter().any(|(_, member)| member == *id);
    let call_log = server.call_log();
    call_log.ended.iter().take_while(is_of_crowd).count()
}

#[test]
fn a_reload_gives_and_takes_the_priority_of_open_connections() {
    let server = Embedded::start(&listeners("normal", ""));
    let clients = [(); 2].map(|()| server.admit(|_| Client::connect(control(&server))).0);
    let [first, second] = clients;
    let reload = |priority| (server.running).reload_with(settings(&listeners(priority, "")));
    reload("high").unwrap();
    assert!(served_before(&server, || first) <= TURN);
    reload("normal").unwrap();
    assert!(served_before(&server, || second) > 2 * TURN);
}

#[test]
fn a_worker_accepts_from_a_high_listener_ahead_of_a_crowd() {
    let server = Embedded::start(&listeners("high", "dispatch = 'reuseport'"));
    assert!(served_before(&server, || Client::connect(control(&server))) <= 3 * TURN);
}

#[test]
fn a_client_of_a_high_listener_overtakes_the_posts_that_wait_for_its_worker() {
    let server = Embedded::start(&listeners("high", ""));
    let (blocked, (sender, opened)) = (server.block(|_| {}), std::sync::mpsc::channel());
    let count = move |_: &mut _, worker: &mut coreloop::Worker<_>| {
        _ = sender.send(worker.connections().len());
    };
    server.running.workers()[0].post(count).unwrap();
    let _client = Client::connect(control(&server));
    wait_until("the dispatcher", || {
        server.running.metrics().sum("coreloop_mailbox_depth", &[]) == 2.0
    });
    drop(blocked);
    assert_eq!(opened.recv_timeout(TIMEOUT), Ok(1));
}

#[test]
fn a_connections_own_priority_holds_on_the_worker_that_it_moves_to() {
    let server = Embedded::start("threads = 2\ndispatch = 'round-robin'");
    let (mut client, id) = wait_for("a client of the second worker", || {
        let (client, id) = server.connect();
        match id.worker() {
            0 => server.on_conn(id, |conn| conn.abort()),
            _ => return Some((client, id)),
        }
        None
    });
    server.on_conn(id, |conn| {
        conn.set_priority(Priority::High);
        conn.move_to(0).unwrap();
    });
    assert_eq!(client.ask("worker"), "0");
    assert!(served_before(&server, || client) <= TURN);
}

#[test]
fn an_outbound_connection_can_have_high_priority() {
    let (server, upstream) = (Embedded::start(""), Upstream::new());
    let (id, mut peer) = (server.dial(&upstream.endpoint(), ""), upstream.accept());
    peer.ping();
    server.on_conn(id, |conn| conn.set_priority(Priority::High));
    assert!(served_before(&server, || peer) <= TURN);
}

#[test]
fn output_of_high_priority_leaves_before_that_of_a_broadcast_which_still_reaches_everybody() {
    let server = Embedded::start(&listeners("high", ""));
    let mut members = Vec::from_iter((0..CROWD).map(|_| server.connect()));
    members.push(server.admit(|_| Client::connect(control(&server))));
    let ids = Vec::from_iter(members.iter().map(|&(_, id)| id));
    let (first, high) = (ids[0], ids[CROWD]);
    server.on_worker(0, move |_, worker| {
        for id in ids {
            let mut stream = worker.stream(id).unwrap();
            stream.write("bye\n");
            stream.close();
        }
    });
    for (mut client, _) in members {
        assert_eq!(client.line(), "bye");
    }
    server.close_reason(first);
    assert_eq!(server.call_log().closed[0].0, high);
}

/// A server without tokio and one with it.
fn both_kinds(toml: &str) -> [Process; 2] {
    ["tasks", "tokio"].map(|mode| Program::probe(mode).serve(&format!("threads = 2\n{toml}")))
}

#[test]
fn a_silent_server_sleeps_though_it_spins_after_work() {
    for server in both_kinds("spin = '5ms'") {
        let mut client = server.connect();
        (0..100).for_each(|_| client.ping());
        server.await_sleep(100);
        client.ping();
    }
}

#[test]
fn a_reload_turns_spinning_on_and_off() {
    for server in both_kinds("") {
        let toml = server.read("server.toml");
        let mut client = server.connect();
        server.reload(&format!("spin = '1h'\n{toml}"));
        // A worker whose core is contended sleeps at times, so this needs several tries.
        wait_until("a worker to spin", || {
            client.ping();
            let is_running = |(name, state): &(String, String)| {
                name.starts_with("worker-") && state.starts_with('R')
            };
            (0..3).all(|_| server.threads("status", "State").iter().any(is_running))
        });
        server.reload(&toml);
        server.await_sleep(100);
    }
}

#[test]
fn spinning_is_not_busy_time() {
    let server = Embedded::start("threads = 1\nspin = '1h'");
    let (mut client, _) = server.connect();
    let busy = || {
        server
            .running
            .metrics()
            .sum("coreloop_busy_seconds_total", &[])
    };
    // A worker that the scheduler interrupts in a turn is busy meanwhile, so this may need several tries.
    wait_until("a spin that doesn't count", || {
        let before = busy();
        client.ping();
        std::thread::sleep(millis(200));
        (0..2).for_each(|_| client.ping());
        busy() - before < 0.05
    });
    assert!(busy() > 0.0);
}

#[test]
fn a_spinning_worker_hands_its_log_lines_over_and_stops() {
    let mut server = Process::probe("spin = '1h'\nlog.max_delay = '1h'");
    server.connect().execute("log 1");
    server.await_log("numbered");
    server.terminate();
}

#[test]
fn a_worker_that_hosts_tokio_serves_a_high_listener() {
    let toml =
        "threads = 1\nspin = '1ms'\nlisten = [{ address = '127.0.0.1:0', priority = 'high' }]";
    let server = Program::probe("tokio").config(toml).started();
    let mut clients = Vec::from_iter((0..CROWD).map(|_| server.connect()));
    clients.iter_mut().for_each(Client::ping);
    server.freeze();
    clients.iter().for_each(|client| client.say("echo again"));
    server.signal(Signal::CONT);
    for client in &mut clients {
        assert_eq!(client.line(), "again");
    }
}
