//! No client can take the memory, descriptors or threads that the others need.

use crate::harness::web::{HTTP, head};
use crate::harness::*;
use coreloop::{Conn, Input, Result, Running, Server, Service, Worker};
use coreloop_tests::Hub;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::{fs, thread};

fn hub(toml: &str) -> (Running<Hub>, Hub) {
    let (hub, server) = (Hub::default(), Server::new(settings(toml)));
    let template = hub.clone();
    (server.start(move |_| Ok(template.clone())).unwrap(), hub)
}

fn address<S>(server: &Running<S>) -> SocketAddr {
    server.address().socket_addr().unwrap()
}

fn resident(server: &Process) -> usize {
    let status = fs::read_to_string(server.proc("status")).unwrap();
    let line = status
        .lines()
        .find(|line| line.starts_with("RssAnon:"))
        .unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<usize>()
        .unwrap()
        << 10
}

#[test]
fn a_burst_to_a_large_room_stays_within_the_limit_and_reaches_everybody() {
    let server = Program::new(CHAT).serve("threads = 2\nlimits.max_buffered = '16MiB'");
    let mut members =
        Vec::from_iter((0..200).map(|_| Client::with_small_buffers(server.address())));
    members
        .iter_mut()
        .for_each(|member| _ = member.ask("/nick"));
    let (base, speaker) = (server.peak_memory(), server.connect());
    speaker.send(format!(
        "/nick s\n{}",
        format!("{}\n", "x".repeat(896)).repeat(500)
    ));
    for member in &mut members {
        assert!(
            member
                .take(450_000)
                .chunks(900)
                .all(|line| line.starts_with(b"s: x"))
        );
    }
    assert!(server.peak_memory() - base < 20 * MIB);
}

#[test]
fn memory_goes_back_to_the_system_after_a_burst_though_some_connections_stay() {
    let server = Process::probe(&format!("threads = 2\n{ADMIN}"));
    let before = resident(&server);
    let mut clients = Vec::from_iter((0..600).map(|_| server.connect()));
    clients
        .iter()
        .for_each(|client| client.send(vec![b'x'; 60_000]));
    wait_until("the frames to be read", || {
        metric(server.admin(), "coreloop_buffered_bytes") >= 36e6
    });
    let burst = resident(&server) - before;
    let mut numbers = 0..;
    clients.retain(|_| numbers.next().unwrap() % 100 == 99);
    wait_until("the memory to go back", || {
        resident(&server) < before + burst / 4
    });
}

#[test]
fn buffers_that_grow_and_are_freed_leave_the_process_within_its_limit() {
    for (count, size) in [(12, 8 * MIB), (60, MIB)] {
        let limits = "limits = { max_buffered = '32MiB', max_frame = '8MiB' }";
        let server = Process::probe(&format!("threads = 2\ndispatch = 'round-robin'\n{limits}"));
        let (base, frame) = (server.peak_memory(), vec![b'x'; size - 1]);
        let clients = Vec::from_iter((0..count).map(|_| server.connect()));
        thread::scope(|scope| {
            for client in &clients {
                // The server resets a client whose frame stays unfinished while others wait.
                scope.spawn(|| client.socket().write_all(&frame));
            }
        });
        server.await_log("max_buffered");
        let growth = (server.peak_memory() - base) / MIB;
        assert!(growth < 40, "frames of {size} bytes took {growth} MiB");
    }
}

#[test]
fn workers_that_take_turns_with_large_frames_do_not_each_keep_the_memory() {
    for (limit, most) in [("64MiB", 80 * MIB), ("4GiB", usize::MAX)] {
        let toml = format!(
            "threads = 12\npin = false\ndispatch = 'round-robin'\nlimits.max_buffered = '{limit}'"
        );
        let server = Program::new(env!("CARGO_BIN_EXE_tested-kv")).serve(&toml);
        let mut clients = [(); 12].map(|()| server.connect());
        let (before, base) = (resident(&server), server.peak_memory());
        let exists = resp::request(&[&b"exists"[..], &vec![b'x'; 12 * MIB]]);
        for client in &mut clients {
            client.send(&exists);
            assert_eq!(client.reply(), ":0");
        }
        assert!(server.peak_memory() - base < most);
        wait_until("the memory to go back", || {
            resident(&server) < before + 8 * MIB
        });
    }
}

/// Passes each line from worker 0 over `hops` workers to one that is blocked.
struct Chain(Arc<AtomicUsize>);

fn pass_on(worker: &mut Worker<Chain>, hops: usize, line: Vec<u8>) {
    let next = if hops == 1 { 2 } else { hops % 2 };
    match hops {
        0 => drop(line),
        _ => assert!(
            worker
                .post(next, move |_, worker| pass_on(worker, hops - 1, line))
                .is_ok()
        ),
    }
}

impl Service for Chain {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        match input.line(MIB)? {
            Some(b"ping") => conn.write("pong\n"),
            Some(line) => {
                self.0.fetch_add(line.len() + 1, SeqCst);
                pass_on(&mut conn.worker(), 6, line.into());
            }
            None => {}
        }
        Ok(())
    }
}

#[test]
fn a_client_whose_posts_pile_up_six_hops_away_is_paused_and_no_other() {
    for (size, most) in [(8, MIB), (100_000, 9 * MIB)] {
        let taken = Arc::<AtomicUsize>::default();
        let (server, count) = (
            Server::new(settings("threads = 3\npin = false")),
            taken.clone(),
        );
        let server = server.start(move |_| Ok(Chain(count.clone()))).unwrap();
        let (source, mut other) = (
            Client::connect(address(&server)),
            Client::connect(address(&server)),
        );
        assert_eq!(other.ask("ping"), "pong");
        let (release, blocked) = mpsc::channel::<()>();
        assert!(
            server.workers()[2]
                .post(move |_, _| _ = blocked.recv())
                .is_ok()
        );

        let lines = format!("{}\n", "x".repeat(size - 1)).repeat(32 * MIB / size);
        let sent = source.offer(lines.as_bytes());
        assert!(
            sent < lines.len() && taken.load(SeqCst) < most,
            "{sent} {taken:?}"
        );
        assert_eq!(other.ask("ping"), "pong");
        let before = taken.load(SeqCst);
        drop(release);
        wait_until("the source to go on", || taken.load(SeqCst) > before);
        source.reset();
    }
}

#[test]
fn connections_take_turns_in_the_pool_and_only_unwanted_replies_are_skipped() {
    let (server, hub) = hub("threads = 1\nlimits.blocking_threads = 1");
    let (release, blocked) = mpsc::channel::<()>();
    let block = |_: &mut Hub, worker: &mut Worker<Hub>| {
        worker.spawn_blocking(move || _ = blocked.recv(), |_, _, _| ())
    };
    assert!(server.workers()[0].post(block).is_ok());
    let [greedy, gone, mut modest] = [(); 3].map(|()| Client::connect(address(&server)));
    for (client, name, count, total) in [
        (&greedy, "greedy", 30, 30),
        (&gone, "gone", 30, 60),
        (&modest, "modest", 2, 62),
    ] {
        client.send(format!("job {name}\n").repeat(count));
        wait_until("the jobs to be queued", || {
            hub.record.lock().unwrap().commands == total
        });
    }
    gone.reset();
    wait_until("the reset to be noticed", || {
        !hub.record.lock().unwrap().closes.is_empty()
    });
    drop(release);
    assert_eq!([modest.line(), modest.line()], ["done"; 2]);
    wait_until("all jobs to run", || {
        hub.record.lock().unwrap().jobs.len() == 32
    });
    let jobs = &hub.record.lock().unwrap().jobs;
    assert_eq!(jobs[..4], ["greedy", "modest", "greedy", "modest"]);
    assert!(jobs[4..].iter().all(|job| job == "greedy"));
}

#[test]
fn a_unix_client_that_closes_gives_up_its_place_and_one_that_half_closes_gets_its_reply() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut config) = (folder.path().join("hub"), settings(""));
    config.listen[0].address = format!("unix:{}", path.display());
    let hub = Hub::default();
    let template = hub.clone();
    let _server = Server::new(config)
        .start(move |_| Ok(template.clone()))
        .unwrap();
    let [mut waiting, closing] = [1, 2].map(|count| {
        let mut client = UnixStream::connect(&path).unwrap();
        client.write_all(b"keep\n").unwrap();
        client.shutdown(std::net::Shutdown::Write).unwrap();
        wait_until("the request", || {
            hub.record.lock().unwrap().replies.len() == count
        });
        client
    });
    drop(closing);
    wait_until("the close to be noticed", || {
        hub.record.lock().unwrap().closes.len() == 1
    });
    let replies = std::mem::take(&mut hub.record.lock().unwrap().replies);
    assert_eq!(
        [replies[0].is_wanted(), replies[1].is_wanted()],
        [true, false]
    );
    replies.into_iter().for_each(|reply| reply.send("late"));
    let mut reply = String::new();
    waiting.read_to_string(&mut reply).unwrap();
    assert_eq!(reply, "late");
}

#[test]
fn clients_that_queue_files_and_never_read_leave_descriptors_for_the_others() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("f"), [b'x'; 200_000]).unwrap();
    let settings = format!("threads = 2\napp.root = {:?}\n{ADMIN}", root.path());
    let server = Program::after_script("ulimit -n 400", HTTP).serve(&settings);
    let _hogs = Vec::from_iter((0..40).map(|_| {
        let mut hog = Client::with_small_buffers(server.address());
        hog.send(head("GET /f", "").repeat(100));
        assert_eq!(hog.response_head().status, 200);
        hog
    }));
    assert_eq!(server.connect().get("/f", "").status, 200);
    assert_eq!(fetch(server.admin(), "/healthz").status, 200);
    assert!(server.open_files() < 300, "{}", server.open_files());
}

#[test]
fn a_waiting_handle_is_paced_by_a_slow_subscriber() {
    let (server, _) = hub("limits.max_write_buffer = '12MiB'\ntopics.max_pause = '1m'");
    let mut subscriber = Client::with_small_buffers(address(&server));
    assert_eq!(subscriber.ask("sub a\necho ok"), "ok");
    let handle = server.workers()[0].waiting();
    let publisher =
        thread::spawn(move || (0..4096).all(|_| handle.publish("a", vec![1; 8192]) == Ok(1)));
    (0..32).for_each(|_| _ = subscriber.take(MIB));
    assert!(publisher.join().unwrap());
}

/// Writes a step in each call, for ever, until it gets a line.
struct Steps(Arc<AtomicUsize>);

impl Service for Steps {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result {
        conn.set_reads_while_congested(true);
        conn.request_on_data();
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        self.0.store(input.peek().len(), SeqCst);
        match input.line(80)? {
            Some(_) => conn.close(),
            None => conn.request_on_data(),
        }
        conn.write(".");
        Ok(())
    }
}

#[test]
fn endless_requests_for_on_data_neither_stop_the_reading_nor_keep_a_dead_connection() {
    let seen = Arc::<AtomicUsize>::default();
    let (server, shown) = (Server::new(settings("threads = 1")), seen.clone());
    let server = server.start(move |_| Ok(Steps(shown.clone()))).unwrap();
    let mut client = Client::connect(address(&server));
    client.send("st");
    wait_until("the first part", || seen.load(SeqCst) == 2);
    client.send("op\n");
    client.reader().read_to_end(&mut Vec::new()).unwrap();

    let mut dead = Client::connect(address(&server));
    dead.end_output();
    dead.take(1);
    drop((client, dead));
    wait_until("both to be gone", || {
        server.workers()[0].connection_count() == 0
    });
}

#[test]
fn small_grants_on_several_workers_leave_room_for_the_largest_frame() {
    // This is the least limit that the manual allows for such frames, workers and clients.
    let (server, _) = hub("threads = 2\nlimits = { max_buffered = '2MiB', max_frame = '512KiB' }");
    let clients = Vec::from_iter((0..128).map(|_| Client::connect(address(&server))));
    let frame = &format!("echo whole {}\n", "x".repeat(500_000));
    thread::scope(|scope| {
        for mut client in clients {
            scope.spawn(move || {
                client.send(frame);
                assert_eq!(client.line(), "whole");
            });
        }
    });
}
