//! Promises, `gather`, the blocking pool, and threads and children of a pinned worker.

use crate::harness::*;
use coreloop::{Config, Dropped, Promise, unpinned};
use rustix::thread::sched_getaffinity;
use std::collections::HashSet;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Barrier};
use std::thread;

/// With the index of the worker that got it.
type Outcome = (usize, Result<u8, Dropped>);

fn promise(server: &Embedded) -> (Promise<u8>, Receiver<Outcome>) {
    let (sender, outcome) = mpsc::channel();
    let promise = server.on_worker(1, |_, worker| {
        worker.promise(move |_, worker, value| sender.send((worker.index(), value)).unwrap())
    });
    (promise, outcome)
}

#[track_caller]
fn next<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(TIMEOUT).unwrap()
}

#[test]
fn a_promise_brings_its_value_or_its_loss_to_its_worker() {
    let server = Embedded::start("threads = 2");
    let (kept, outcome) = promise(&server);
    kept.send(7);
    assert_eq!(next(&outcome), (1, Ok(7)));
    let (_, outcome) = promise(&server);
    assert_eq!(next(&outcome), (1, Err(Dropped::Abandoned)));
}

#[test]
fn a_shutdown_waits_for_a_promise() {
    let server = Embedded::start("threads = 2\ntimeouts.drain = '60s'");
    let (late, outcome) = promise(&server);
    let (mut quiet, _) = server.connect();
    quiet.ping();
    server.running.shutdown();
    quiet.expect_end();
    drop(quiet);
    assert!(outcome.recv_timeout(millis(100)).is_err());
    late.send(7);
    server.stop().unwrap();
    assert_eq!(next(&outcome), (1, Ok(7)));
}

#[test]
fn a_promise_that_outlasts_the_drain_is_broken_once() {
    let server = Embedded::start("threads = 2");
    let (late, outcome) = promise(&server);
    server.stop().unwrap();
    late.send(7);
    assert_eq!(Vec::from_iter(outcome), [(1, Err(Dropped::Abandoned))]);
}

#[test]
fn gather_has_the_answers_by_index_or_says_that_one_panicked() {
    let server = Embedded::start("threads = 3");
    let gather = |panicking: Option<usize>| {
        let (sender, outcome) = mpsc::channel();
        server.on_worker(1, move |_, worker| {
            worker.gather(
                move |_, worker| {
                    assert_ne!(Some(worker.index()), panicking);
                    worker.index() * 10
                },
                move |_, _, answers| sender.send(answers).unwrap(),
            );
        });
        next(&outcome)
    };
    assert_eq!(gather(None), Ok(vec![0, 10, 20]));
    for index in 0..3 {
        assert_eq!(gather(Some(index)), Err(Dropped::Panicked));
    }
}

#[test]
fn the_pool_starts_no_more_threads_than_allowed_and_survives_a_panic() {
    let server = Embedded::start("limits.blocking_threads = 2");
    let (sender, results) = mpsc::channel();
    let pair = Arc::new(Barrier::new(2));
    server.on_worker(0, move |_, worker| {
        for n in 0..21 {
            let (sender, pair, home) = (sender.clone(), pair.clone(), thread::current().id());
            let work = move || {
                assert_ne!(n, 0);
                pair.wait();
                thread::current().id()
            };
            worker.spawn_blocking(work, move |_, _, result| {
                assert_eq!(thread::current().id(), home);
                sender.send(result).unwrap();
            });
        }
    });
    let (threads, failures): (Vec<_>, Vec<_>) =
        (0..21).map(|_| next(&results)).partition(Result::is_ok);
    assert_eq!(failures, [Err(Dropped::Panicked)]);
    assert_eq!(
        HashSet::<_>::from_iter(threads.into_iter().flatten()).len(),
        2
    );
}

#[test]
fn a_full_pool_refuses_work_while_the_worker_goes_on() {
    let server = Embedded::start("limits.blocking_threads = 1");
    let (release, held) = mpsc::channel::<()>();
    let (sender, results) = mpsc::channel();
    server.on_worker(0, move |_, worker| {
        worker.spawn_blocking(move || _ = held.recv(), |_, _, _| {});
        for n in 0..=65_536 {
            let sender = sender.clone();
            worker.spawn_blocking(|| (), move |_, _, result| _ = sender.send((n, result)));
        }
    });
    assert_eq!(next(&results), (65_536, Err(Dropped::Refused)));
    server.connect().0.ping();
    drop(release);
    assert!((0..65_536).all(|n| next(&results) == (n, Ok(()))));
}

#[test]
fn threads_and_children_get_the_original_mask_and_no_sockets() {
    let mask = || sched_getaffinity(None).unwrap();
    let child = || {
        let script = "grep Cpus_allowed: /proc/self/status; ls -l /proc/self/fd | grep -c socket:";
        Command::new("/bin/sh")
            .args(["-c", script])
            .output()
            .unwrap()
            .stdout
    };
    let before = (mask(), child());
    let mut config = settings("listen = ['127.0.0.1:0', 'udp:127.0.0.1:0']");
    config.pin = "pin = true".parse::<Config>().unwrap().pin;
    let server = Embedded::with(config);
    let (_client, upstream) = (server.connect(), Upstream::new());
    server.dial(&upstream.endpoint(), "");
    let _outbound = upstream.accept();
    let (sender, of_pool) = mpsc::channel();
    let (after, own) = server.on_worker(0, move |_, worker| {
        worker.spawn_blocking(mask, move |_, _, mask| sender.send(mask).unwrap());
        let thread = unpinned(|| thread::spawn(mask));
        ((thread.join().unwrap(), unpinned(child)), mask())
    });
    assert_eq!(after, before);
    assert_eq!(next(&of_pool), Ok(before.0));
    assert_eq!(own.count(), 1);
}
