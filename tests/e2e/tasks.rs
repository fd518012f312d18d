//! Tasks on real threads and sockets, with and without tokio.

use crate::harness::*;
use coreloop::task::{self, AsyncService};
use coreloop::{Conn, Input, Interest, Result, Server, Service};
use coreloop_tests::pattern;
use std::future::poll_fn;
use std::io::{Read, Write};
use std::sync::mpsc;
use std::task::Poll;
use std::thread;

const MODES: [&str; 2] = ["tasks", "tokio"];
const STALL: &str = "a callback has run for longer than timeouts.stall worker=0";

fn serve(mode: &str, toml: &str) -> Process {
    Program::probe(mode).serve(&format!("threads = 1\n{toml}\n{ADMIN}"))
}

#[test]
fn tasks_that_are_always_ready_starve_no_socket_and_no_timer() {
    for mode in MODES {
        let mut server = serve(mode, "");
        let mut client = server.connect();
        for command in ["wake-self", "wake-each-other", "sleep 5"] {
            assert_eq!(client.ask(command), "done");
        }
        assert_eq!(server.connect().ask("echo new"), "new");
        if mode == "tokio" {
            assert_eq!(client.ask("tokio-sleep 5"), "done");
        }
        drop(client);
        assert!(!server.terminate().contains("WARN"));
    }
}

#[test]
fn a_task_that_blocks_or_panics_is_reported_by_name() {
    for mode in MODES {
        let server = serve(mode, "timeouts.stall = '40ms'");
        let name = "task=\"coreloop_tests::async_probe::commands\"";
        let mut client = server.connect();
        server.write("hold", "");
        client.say("hold hold");
        server.await_log(&format!("{STALL} callback=\"task\" {name} conn=0."));
        server.remove("hold");
        assert_eq!(client.line(), "done");
        client.say("panic");
        client.expect_end();
        server.await_log(&format!("{name} panic=\"asked for\""));
    }
}

#[test]
fn a_task_that_outlasts_the_drain_is_named_and_dropped_on_its_own_thread() {
    for mode in MODES {
        let mut server = serve(mode, "timeouts.drain = '50ms'");
        assert_eq!(server.connect().ask("endless"), "done");
        let log = server.terminate();
        assert_contains(
            &log,
            "worker-0 coreloop_tests::async_probe: the endless task is dropped",
        );
        assert_contains(&log, "names=\"coreloop_tests::async_probe::endless");
    }
}

#[test]
fn a_server_whose_tasks_wait_wakes_no_thread() {
    for mode in MODES {
        let server = serve(mode, "timeouts.stall = '100ms'");
        let mut client = server.connect();
        assert_eq!(client.ask("idle"), "done");
        client.say("sleep 3600000");
        server.await_sleep(500);
    }
}

#[test]
fn a_waker_works_on_any_thread_and_is_harmless_after_its_worker() {
    let (wakers, received) = mpsc::channel();
    let server = Server::new(settings("")).start(move |_| {
        let wakers = wakers.clone();
        Ok(AsyncService::new(async move |conn| {
            for _ in 0..10_000 {
                let mut has_waited = false;
                poll_fn(|cx| match std::mem::replace(&mut has_waited, true) {
                    true => Poll::Ready(()),
                    false => (wakers.send(cx.waker().clone()), Poll::Pending).1,
                })
                .await;
            }
            conn.write("done\n");
            Ok(())
        }))
    });
    let server = server.unwrap();
    let waking = thread::spawn(|| {
        let last = received
            .into_iter()
            .inspect(|waker| waker.wake_by_ref())
            .last();
        last.unwrap().wake();
    });
    let mut client = Client::connect(server.address().socket_addr().unwrap());
    assert_eq!(client.line(), "done");
    drop((client, server));
    waking.join().unwrap();
}

#[test]
fn tokio_without_with_tokio_says_what_to_do() {
    let server = serve("tasks", "");
    server.connect().say("tokio-sleep 1");
    server.await_log("call Server::with_tokio");
}

#[test]
fn a_connection_works_inside_a_task_of_tokio() {
    let server = serve("tokio", "");
    let mut client = server.connect();
    client.say("tokio-echo");
    let writer = client.writer();
    let sending = thread::spawn(move || (writer.send(pattern(8 * MIB)), writer.end_output()));
    client.expect_pattern(8 * MIB);
    client.expect_end();
    sending.join().unwrap();
}

#[test]
fn the_logs_panics_and_stalls_of_tokios_tasks_are_reported() {
    let server = serve("tokio", "timeouts.stall = '40ms'\nlog.max_delay = '1h'");
    let mut client = server.connect();
    assert_eq!(client.ask("tokio-log"), "done");
    server.await_log("from a task of tokio");
    assert_eq!(client.ask("tokio-panic"), "done");
    server.await_log("task=\"a task of tokio\" panic=\"asked of tokio\"");
    server.write("hold", "");
    client.say("tokio-hold hold");
    server.await_log(&format!("{STALL} callback=\"a task of tokio\""));
    server.remove("hold");
    assert_eq!(client.line(), "done");
}

#[test]
fn while_tokios_tasks_are_busy_the_worker_is_busy_but_neither_idle_nor_stalled() {
    let server = serve("tokio", "timeouts.stall = '1s'");
    let (mut client, mut other) = (server.connect(), server.connect());
    server.write("busy", "");
    assert_eq!(client.ask("tokio-busy busy"), "done");
    client.say("idle");
    wait_until("the busy time to pass the stall timeout", || {
        metric(server.admin(), "coreloop_busy_seconds_total") > 1.1
    });
    assert_eq!(other.ask("sleep 1"), "done");
    client.expect_silence();
    assert_eq!(metric(server.admin(), "coreloop_stalls_total"), 0.0);
    server.remove("busy");
    assert_eq!(client.line(), "done");
}

#[test]
fn tokios_blocking_threads_are_not_pinned() {
    let cores = rustix::thread::sched_getaffinity(None).unwrap().count();
    let server = serve("tokio", "pin = true");
    assert_eq!(server.connect().ask("tokio-cores"), format!("1 {cores}"));
}

/// Has tokio answer each line.
struct Delegating;

impl Service for Delegating {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        if input.line(80)?.is_some() {
            let (reply, own) = (conn.defer(), thread::current().id());
            tokio::spawn(async move {
                tokio::time::sleep(millis(1)).await;
                let index = task::worker(|worker| worker.index());
                reply.send(format!("{index} {}\n", thread::current().id() == own));
            });
        }
        Ok(())
    }

    fn on_stop(self, worker: &mut coreloop::Worker<Self>) -> Result {
        worker.block_on(tokio::time::sleep(millis(1)))
    }
}

#[test]
fn callbacks_use_tokio_and_a_descriptor_that_stays_ready_is_served_to_its_end() {
    let (pipe, mut feed) = std::io::pipe().unwrap();
    let (bytes, received) = mpsc::channel();
    let server = Server::new(settings("")).with_tokio().start(move |worker| {
        let count = tokio::spawn(async { task::worker(|worker| worker.count()) });
        assert_eq!(worker.block_on(count)??, worker.count());
        let bytes = bytes.clone();
        worker.watch(pipe.try_clone()?, Interest::READ, move |_, _, pipe, _| {
            Ok(bytes.send(pipe.read(&mut [0])?)?)
        })?;
        Ok(Delegating)
    });
    let server = server.unwrap();
    feed.write_all(&[0; 100]).unwrap();
    (0..100).for_each(|_| assert_eq!(received.recv_timeout(TIMEOUT), Ok(1)));
    let address = server.address().socket_addr().unwrap();
    let mut clients = Vec::from_iter((0..300).map(|_| Client::connect(address)));
    clients
        .iter()
        .for_each(|client| client.say("which thread?"));
    clients
        .drain(..)
        .for_each(|mut client| assert_eq!(client.line(), "0 true"));
    server.shutdown();
    server.join().unwrap();
}
