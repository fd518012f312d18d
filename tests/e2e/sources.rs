//! What a worker waits for besides connections: descriptors, signals, children and the wall clock.

use crate::harness::*;
use coreloop::{Interest, SerialQueue, Worker, signal};
use coreloop_tests::Probe;
use std::io::{self, PipeReader, Read, Write};
use std::net::UdpSocket;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, thread};

/// Adds an event with the length of each read.
fn count_reads(worker: &mut Worker<Probe>, pipe: PipeReader) -> coreloop::SourceId {
    let watched = worker.watch(pipe, Interest::READ, |probe, _, pipe, _| {
        let mut buffer = [0; 4];
        let len = pipe.read(&mut buffer)?;
        probe.events.push(len as u64);
        assert_ne!(&buffer, b"boom", "told to panic");
        Ok(())
    });
    watched.unwrap()
}

#[test]
fn a_pipe_is_read_to_its_end_and_then_let_go() {
    let (server, (reader, mut writer)) = (Embedded::start(""), io::pipe().unwrap());
    let id = server.on_worker(0, |_, worker| count_reads(worker, reader));
    writer.write_all(b"abcdef").unwrap();
    drop(writer);
    assert_eq!(server.events(0, 3), [4, 2, 0]);
    assert!(!server.on_worker(0, move |_, worker| worker.cancel_source(id)));
}

#[test]
fn a_source_that_is_cancelled_or_panics_closes_its_descriptor_and_nothing_else() {
    let server = Embedded::start("");
    let (mut client, _) = server.connect();
    let [(first, mut cancelled), (second, mut panicking)] = [(); 2].map(|()| io::pipe().unwrap());
    server.on_worker(0, |_, worker| {
        let id = count_reads(worker, first);
        assert!(worker.cancel_source(id));
        count_reads(worker, second)
    });
    panicking.write_all(b"boom").unwrap();
    assert_eq!(server.events(0, 1), [4]);
    // A child that another test is starting may hold the other end for a moment.
    wait_until("the pipes to close", || {
        cancelled.write(b"x").is_err() && panicking.write(b"x").is_err()
    });
    client.ping();
    assert_eq!(server.call_log().panics.len(), 1);
}

#[test]
fn a_source_can_change_its_interest_and_cancel_itself() {
    let (server, (ours, mut theirs)) = (Embedded::start(""), UnixStream::pair().unwrap());
    server.on_worker(0, |_, worker| {
        let id = std::rc::Rc::new(std::cell::OnceCell::new());
        let own = id.clone();
        let watched = worker.watch(
            ours,
            Interest::WRITE,
            move |probe, worker, socket, ready| {
                let own = *own.get().unwrap();
                match ready.is_writable() {
                    true => probe
                        .events
                        .push(worker.set_interest(own, Interest::READ).into()),
                    false => probe.events.push(10 + u64::from(worker.cancel_source(own))),
                }
                Ok(socket.write_all(b"x")?)
            },
        );
        id.set(watched.unwrap()).unwrap();
    });
    theirs.read_exact(&mut [0]).unwrap();
    theirs.write_all(b"y").unwrap();
    assert_eq!(server.events(0, 2), [1, 11]);
}

#[test]
fn a_regular_file_and_a_descriptor_that_is_watched_are_refused_by_name() {
    let (server, file) = (Embedded::start(""), tempfile::NamedTempFile::new().unwrap());
    let (path, pipe) = (
        format!("{:?}", file.path()),
        Arc::new(io::pipe().unwrap().0),
    );
    let [regular, twice] = server.on_worker(0, move |_, worker| {
        let regular = worker.watch(file, Interest::READ, |_, _, _, _| Ok(()));
        let [first, second] =
            [(); 2].map(|()| worker.watch(pipe.clone(), Interest::READ, |_, _, _, _| Ok(())));
        first.unwrap();
        [regular, second].map(|refused| refused.unwrap_err().to_string())
    });
    assert_contains(&regular, &format!("{path} is a regular file"));
    assert_contains(&twice, "this worker watches it already");
}

#[test]
fn a_signal_reaches_its_source_and_a_claimed_sigusr1_leaves_the_log_alone() {
    let server = Process::probe("threads = 1\nlog.file = 'server.log'");
    let mut client = server.connect();
    assert_eq!(
        client.ask(&format!("on-signal {}", signal::SIGUSR1)),
        "waiting"
    );
    let threads = server.threads("status", "Name").len();
    fs::rename(server.path("server.log"), server.path("old.log")).unwrap();
    for _ in 0..2 {
        server.signal(Signal::USR1);
        assert_eq!(client.line(), "signal");
    }
    client.execute("log 1");
    wait_until("the line", || server.read("old.log").contains("numbered"));
    assert!(!server.path("server.log").exists());
    assert_eq!(server.threads("status", "Name").len(), threads);
}

#[test]
fn a_signal_that_the_server_owns_or_that_cannot_be_caught_is_refused_by_name() {
    let server = Process::probe("threads = 1");
    let mut client = server.connect();
    for (number, error) in [
        (
            signal::SIGTERM,
            "SIGTERM: the server shuts down on it; use on_drain_start",
        ),
        (
            signal::SIGHUP,
            "SIGHUP: the server reloads on it; use on_reload",
        ),
        (
            signal::SIGUSR2,
            "SIGUSR2: the server upgrades on it; use on_drain_start",
        ),
        (signal::SIGKILL, "SIGKILL: a program cannot go on after it"),
        (999, "signal 999: there is no such signal"),
    ] {
        assert_eq!(
            client.ask(&format!("on-signal {number}")),
            format!("cannot wait for {error}")
        );
    }
}

#[test]
fn a_childs_exit_is_reported_whenever_it_comes_and_a_cancelled_one_leaves_no_zombie() {
    let server = Embedded::start("");
    let spawn = |script| {
        Command::new("/bin/sh")
            .args(["-c", script])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let [mut waited, mut running, mut cancelled] =
        ["exit 3", "read x; exit 4", "read x"].map(spawn);
    waited.wait().unwrap();
    let inputs = [running.stdin.take(), cancelled.stdin.take()];
    let zombie = format!("/proc/{}", cancelled.id());
    server.on_worker(0, |_, worker| {
        let ids = [waited, running, cancelled].map(|child| {
            let note = |probe: &mut Probe,
                        _: &mut Worker<_>,
                        status: io::Result<std::process::ExitStatus>| {
                probe.events.push(status.unwrap().code().unwrap() as u64)
            };
            worker.watch_child(child, note).unwrap()
        });
        assert!(worker.cancel_source(ids[2]));
    });
    assert_eq!(server.events(0, 1), [3]);
    drop(inputs);
    wait_until("the child to be reaped", || fs::metadata(&zombie).is_err());
    assert_eq!(server.events(0, 1), [4]);
}

#[test]
fn dates_on_the_real_clock_fire_in_order_and_never_early() {
    let server = Embedded::start("");
    server.on_worker(0, |_, worker| {
        let now = worker.wall_clock();
        let dates = [now + millis(40), SystemTime::UNIX_EPOCH, now + millis(20)];
        for (date, n) in dates.into_iter().zip([2, 0, 1]) {
            let note = move |probe: &mut Probe, _: &mut Worker<_>| {
                probe
                    .events
                    .push(n + 10 * u64::from(SystemTime::now() < date))
            };
            worker.at(date, note).unwrap();
        }
    });
    assert_eq!(server.events(0, 3), [0, 1, 2]);
}

#[test]
fn an_outbound_udp_socket_hears_only_its_peer_and_works_only_on_its_worker() {
    let server = Embedded::start("threads = 2");
    let [backend, stranger] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    backend.set_read_timeout(Some(TIMEOUT)).unwrap();
    let address = backend.local_addr().unwrap();
    let peer = server.on_worker(1, move |_, worker| {
        let peer = worker.connect_udp(address).unwrap();
        worker.send_to(&peer, "question").map(|()| peer).unwrap()
    });
    let mut buffer = [0; 16];
    let (len, from) = backend.recv_from(&mut buffer).unwrap();
    assert_eq!(&buffer[..len], b"question");
    stranger.send_to(b"forged", from).unwrap();
    backend.send_to(b"answer", from).unwrap();
    assert_eq!(
        backend.recv(&mut buffer).map(|len| &buffer[..len]).unwrap(),
        b"answer"
    );
    assert_eq!(server.call_log().datagrams, [(1, peer)]);
    assert!(server.on_worker(0, move |_, worker| worker.send_to(&peer, "").is_err()));
    assert!(server.on_worker(1, move |_, worker| worker.close_udp(&peer)
        && !worker.close_udp(&peer)));
}

#[test]
fn the_jobs_of_a_serial_queue_never_overlap_though_two_workers_share_it() {
    let (server, queue) = (Embedded::start("threads = 2"), SerialQueue::new(0));
    for index in 0..2 {
        let queue = queue.clone();
        server.on_worker(index, move |_, worker| {
            for _ in 0..500 {
                let count = |count: &mut u64| {
                    let before = *count;
                    thread::yield_now();
                    std::mem::replace(count, before + 1)
                };
                worker.spawn_serial(&queue, count, |probe, _, count| {
                    probe.events.push(count.unwrap())
                });
            }
        });
    }
    let by_worker = [0, 1].map(|index| server.events(index, 500));
    assert!(by_worker.iter().all(|counts| counts.is_sorted()));
    let mut all = by_worker.concat();
    all.sort_unstable();
    assert!(all.into_iter().eq(0..1000));
}

#[test]
fn a_half_closed_socket_is_watched_until_its_output_is_written() {
    let (server, (ours, mut theirs)) = (Embedded::start(""), UnixStream::pair().unwrap());
    ours.set_nonblocking(true).unwrap();
    theirs.shutdown(std::net::Shutdown::Write).unwrap();
    let mut left = 4 * MIB;
    server.on_worker(0, move |_, worker| {
        let both = Interest::READ | Interest::WRITE;
        let watched = worker.watch(ours, both, move |_, _, socket, _| {
            left -= socket.write(&[0; 65_536][..left.min(65_536)]).unwrap_or(0);
            if left == 0 {
                socket.shutdown(std::net::Shutdown::Write)?;
            }
            Ok(())
        });
        watched.unwrap()
    });
    assert_eq!(theirs.read_to_end(&mut Vec::new()).unwrap(), 4 * MIB);
}

#[test]
fn a_callback_can_give_its_descriptor_to_a_new_source() {
    let (server, (ours, mut theirs)) = (Embedded::start(""), UnixStream::pair().unwrap());
    server.on_worker(0, |_, worker| {
        let id = std::rc::Rc::new(std::cell::OnceCell::new());
        let own = id.clone();
        let first = worker.watch(
            Arc::new(ours),
            Interest::READ,
            move |_, worker, socket, _| {
                assert!(worker.cancel_source(*own.get().unwrap()));
                worker.watch(socket.clone(), Interest::READ, |probe, _, socket, _| {
                    probe.events.push((&**socket).read(&mut [0; 9])? as u64);
                    Ok(())
                })?;
                Ok(())
            },
        );
        id.set(first.unwrap()).unwrap();
    });
    theirs.write_all(b"abc").unwrap();
    assert_eq!(server.events(0, 1), [3]);
}
