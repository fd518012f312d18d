//! Tasks: spawning, time, limits, panics, the shutdown, and mixing them with callbacks.

use crate::harness::*;
use coreloop::task::{self, AsyncService, SpawnError};
use coreloop::testing::{Status, TestServer};
use coreloop::{Conn, Dropped, Input, Result, SerialQueue, Server, Service, Worker};
use futures_util::{FutureExt, StreamExt, future::join4, stream::FuturesUnordered};
use std::cell::{Cell, RefCell};
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::task::Poll;
use tokio::sync::oneshot;

/// Answers each line with its length, and has notes for tasks to add to.
#[derive(Default)]
struct Notes(Vec<String>);

impl Service for Notes {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        match input.line(80)? {
            Some(b"later") => {
                let reply = conn.defer();
                conn.worker().spawn(async {
                    task::sleep(MINUTE).await;
                    reply.send("now\n");
                })?;
            }
            Some(b"task") => conn.hand_to_task(async |mut conn| {
                let line = conn.line(80).await?;
                writeln!(conn, "the task got {}", line.escape_ascii());
                conn.hand_to::<Self>(())
            })?,
            Some(line) => writeln!(conn, "{}", line.len()),
            None => {}
        }
        Ok(())
    }

    fn on_panic(&mut self, _: &mut Worker<Self>, message: &str) -> Result {
        self.0.push(format!("panic: {message}"));
        Ok(())
    }
}

fn servers(toml: &str) -> impl Iterator<Item = TestServer<Notes>> {
    seeds().map(move |seed| start(seed, toml, |_| Ok(Notes::default())))
}

fn server(toml: &str) -> TestServer<Notes> {
    start(None, toml, |_| Ok(Notes::default()))
}

fn spawn(server: &TestServer<Notes>, future: impl Future<Output = ()> + 'static) {
    server.with(0, |_, worker| worker.spawn(future).map(drop).unwrap());
}

fn note(text: impl ToString) {
    task::with_service(|notes: &mut Notes, _| notes.0.push(text.to_string())).unwrap();
}

fn notes(server: &TestServer<Notes>) -> Vec<String> {
    server.with(0, |notes, _| std::mem::take(&mut notes.0))
}

/// Counts how often it is dropped.
struct CountDrop(Rc<Cell<u32>>);

impl Drop for CountDrop {
    fn drop(&mut self) {
        self.0.set(self.0.get() + 1);
    }
}

#[test]
fn sleep_and_timeout_end_at_their_moment_and_leave_no_timer() {
    let server = server("");
    let timers = metric(&server, "timers", &[]);
    spawn(&server, async {
        note(task::timeout(HOUR, task::sleep(MINUTE)).await.is_ok());
        note(task::timeout(SECOND, task::sleep(HOUR)).await.is_ok());
    });
    for (wait, outcome) in [(MINUTE, "true"), (SECOND, "false")] {
        server.advance(wait - MOMENT);
        assert!(notes(&server).is_empty());
        server.advance(MOMENT);
        assert_eq!(notes(&server), [outcome]);
    }
    assert_eq!(metric(&server, "timers", &[]), timers);
    assert_eq!(metric(&server, "tasks", &[]), 0);
}

#[test]
fn a_sleep_that_moves_to_another_task_wakes_that_task_at_its_first_deadline() {
    let server = server("");
    spawn(&server, async {
        let mut sleep = task::sleep(MINUTE);
        assert!(task::timeout(SECOND, &mut sleep).await.is_err());
        note(task::spawn(sleep).unwrap().await.is_ok());
    });
    server.advance(MINUTE - MOMENT);
    assert!(notes(&server).is_empty());
    server.advance(MOMENT);
    assert_eq!(notes(&server), ["true"]);
}

#[test]
fn sleeps_of_one_task_end_each_at_its_moment_whichever_began_or_was_dropped_first() {
    let server = server("");
    spawn(&server, async {
        let (start, mut sleeps) = (task::worker(|w| w.now()), FuturesUnordered::new());
        let sleep = async |seconds| {
            task::sleep(seconds * SECOND).await;
            note((task::worker(|w| w.now()) - start).as_secs());
        };
        task::timeout(SECOND, task::yield_now()).await.unwrap();
        sleeps.extend([6, 3].map(sleep));
        join4(sleep(5), sleep(2), sleep(4), sleeps.count()).await;
    });
    server.advance(HOUR);
    assert_eq!(notes(&server), ["2", "3", "4", "5", "6"]);
}

#[test]
fn an_interval_keeps_its_beat_and_merges_missed_ticks() {
    let server = server("");
    spawn(&server, async {
        let (mut ticks, start) = (task::interval(10 * SECOND), task::worker(|w| w.now()));
        for work in [3, 25, 0, 0] {
            ticks.tick().await;
            note((task::worker(|w| w.now()) - start).as_secs());
            task::sleep(work * SECOND).await;
        }
    });
    server.advance(HOUR);
    assert_eq!(notes(&server), ["10", "20", "45", "50"]);
}

#[test]
fn a_handle_gives_the_result_or_says_why_there_is_none() {
    let server = server("");
    spawn(&server, async {
        let endless = task::spawn(pending::<u8>()).unwrap();
        let handles = [
            task::spawn(async { 7 }),
            task::spawn(async { panic!("oh") }),
        ];
        task::yield_now().await;
        endless.abort();
        for handle in handles.into_iter().flatten().chain([endless]) {
            note(format!("{:?}", handle.await));
        }
    });
    let expected = ["panic: oh", "Ok(7)", "Err(Panicked)", "Err(Aborted)"];
    assert_eq!(notes(&server), expected);
    assert_eq!(server.take_panics(), 1);
    assert_eq!(metric(&server, "tasks", &[]), 0);
}

#[test]
fn a_panic_while_a_future_is_dropped_is_contained_too() {
    struct PanicOnDrop;

    impl Drop for PanicOnDrop {
        fn drop(&mut self) {
            panic!("in drop");
        }
    }

    let server = server("");
    let guard = PanicOnDrop;
    let future = poll_fn(move |_| (&guard, Poll::<()>::Pending).1);
    let handle = server.with(0, |_, worker| worker.spawn(future).unwrap());
    handle.abort();
    assert_eq!(notes(&server), ["panic: in drop"]);
    assert_eq!((server.take_panics(), handle.is_finished()), (1, true));
}

#[test]
fn a_callback_gets_a_result_or_a_reply_from_a_task() {
    for server in servers("") {
        let client = server.connect();
        assert_eq!(ask(&client, "later\nabc"), "");
        server.with(0, |_, worker| {
            let then = |notes: &mut Notes, _: &mut Worker<Notes>, result: Result<(), Dropped>| {
                notes.0.push(format!("{result:?}"));
            };
            worker.spawn_then(task::sleep(MINUTE), then).unwrap();
        });
        server.advance(MINUTE);
        assert_eq!(client.read_text(), "now\n3\n");
        assert_eq!(notes(&server), ["Ok(())"]);
    }
}

#[test]
fn a_connection_passes_to_a_task_and_back_with_its_input() {
    for server in servers("") {
        let client = server.connect();
        client.send("a\ntask\nbb\nccc\n");
        client.shutdown_write();
        assert_eq!(client.read_text(), "1\nthe task got bb\n3\n");
        assert_eq!(client.status(), Status::Closed);
        assert_eq!(metric(&server, "tasks", &[]), 0);
    }
}

#[test]
fn a_task_awaits_other_workers_and_the_blocking_pool() {
    for server in servers("threads = 3") {
        spawn(&server, async {
            note(
                task::ask(2, |_: &mut Notes, worker| worker.index())
                    .await
                    .unwrap(),
            );
            note(task::spawn_blocking(|| 6 * 7).await.unwrap());
            let queue = SerialQueue::new(String::new());
            let jobs = ["a", "b"].map(|part| {
                task::spawn_serial(&queue, move |text| (text.push_str(part), text.clone()).1)
            });
            for job in jobs {
                note(job.await.unwrap());
            }
            let failed: Result = task::ask(1, |_: &mut Notes, _| panic!("there")).await;
            note(failed.expect_err("the closure has panicked"));
            note(task::ask(3, |_: &mut Notes, _| ()).await.unwrap_err());
        });
        let errors = [
            "the work panicked",
            "there is no worker 3: the server has 3",
        ];
        assert_eq!(
            notes(&server),
            [&["2", "42", "a", "ab"][..], &errors].concat()
        );
        assert_eq!(server.take_panics(), 1);
    }
}

#[test]
fn a_channel_wakes_a_task_from_the_test_and_from_another_worker() {
    for server in servers("") {
        let ((start, started), (pass, passed)) = (oneshot::channel(), oneshot::channel::<u8>());
        spawn(&server, async { note(passed.await.unwrap()) });
        let relay = async { pass.send(started.await.unwrap()) };
        server.with(1, |_, worker| worker.spawn(relay).map(drop).unwrap());
        assert!(notes(&server).is_empty());
        start.send(5).unwrap();
        assert_eq!(notes(&server), ["5"]);
    }
}

#[test]
fn idle_waits_until_no_task_is_ready() {
    let server = server("");
    spawn(&server, async {
        task::spawn(async {
            task::idle().await;
            note("idle");
        })
        .unwrap();
        for _ in 0..100 {
            task::yield_now().await;
        }
        note("busy");
    });
    assert_eq!(notes(&server), ["busy", "idle"]);
}

#[test]
fn spawn_fails_at_max_tasks_until_a_task_ends_or_a_reload_raises_it() {
    let server = server("threads = 1\nlimits.max_tasks = 2");
    let try_spawn = || server.with(0, |_, worker| worker.spawn_daemon(pending::<()>()));
    let (first, _second) = (try_spawn().unwrap(), try_spawn().unwrap());
    assert_eq!(try_spawn().unwrap_err(), SpawnError::TooManyTasks);
    first.abort();
    assert!(try_spawn().is_ok() && try_spawn().is_err());
    let raised = "threads = 1\nlimits.max_tasks = 3".parse().unwrap();
    server.reload_with(raised).unwrap();
    assert!(try_spawn().is_ok() && try_spawn().is_err());
}

#[test]
fn large_futures_count_toward_max_buffered_and_may_take_half() {
    let server = server("threads = 1\nlimits.max_buffered = '1MiB'");
    let large = || {
        let buffer = [0u8; 100 << 10];
        poll_fn(move |_| (&buffer, Poll::<()>::Pending).1)
    };
    let try_spawn = || server.with(0, |_, worker| worker.spawn(large()));
    let handles = [(); 5].map(|()| try_spawn().unwrap());
    assert_eq!(try_spawn().unwrap_err(), SpawnError::TooMuchMemory);
    assert_eq!(metric(&server, "buffered_bytes", &[]) >> 10, 500);
    handles.iter().for_each(|handle| handle.abort());
    assert_eq!(metric(&server, "buffered_bytes", &[]), 0);
}

#[test]
fn a_shutdown_waits_for_tasks_but_not_for_daemons() {
    for server in servers("") {
        let (drops, done) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(false)));
        let (guard, finish) = (CountDrop(drops.clone()), done.clone());
        server.with(1, |_, worker| {
            let daemon = async move { (pending::<()>().await, guard) };
            worker.spawn_daemon(daemon).map(drop).unwrap();
        });
        spawn(&server, async move {
            task::draining().await;
            task::sleep(3 * SECOND).await;
            finish.set(true);
        });
        server.advance(HOUR);
        server.stop().unwrap();
        assert_eq!(server.elapsed(), HOUR + 3 * SECOND);
        assert_eq!((done.get(), drops.get()), (true, 1));
    }
}

#[test]
fn the_end_of_the_drain_drops_tasks_and_tells_their_continuations() {
    let server = server("timeouts.drain = '1m'");
    let outcomes = Rc::new(RefCell::new(Vec::new()));
    let seen = outcomes.clone();
    server.with(0, |_, worker| {
        let then = move |_: &mut Notes, worker: &mut Worker<Notes>, result: Result<(), _>| {
            let again = worker.spawn(async {}).map(drop);
            seen.borrow_mut().push((result, again));
        };
        worker.spawn_then(task::sleep(HOUR), then).unwrap();
    });
    server.stop().unwrap();
    assert_eq!(server.elapsed(), MINUTE);
    assert_eq!(
        outcomes.take(),
        [(Err(Dropped::Abandoned), Err(SpawnError::Stopped))]
    );
}

#[test]
fn a_future_that_is_dropped_outside_its_task_frees_its_timer() {
    let server = server("");
    let (timers, escaped) = (metric(&server, "timers", &[]), Rc::new(Cell::new(None)));
    let out = escaped.clone();
    spawn(&server, async move {
        let mut sleep = task::sleep(HOUR);
        // With a waker that is not the task's own, a sleep has a timer to itself.
        assert!((&mut sleep).now_or_never().is_none());
        out.set(Some(sleep));
    });
    server.advance(SECOND);
    assert_eq!(metric(&server, "timers", &[]), timers + 1);
    let sleep = escaped.take().unwrap();
    std::thread::spawn(|| drop(sleep)).join().unwrap();
    assert_eq!(metric(&server, "timers", &[]), timers);
}

#[test]
fn a_call_in_the_wrong_place_says_what_to_do() {
    let off_worker = std::panic::catch_unwind(|| task::spawn(async {}).is_ok()).unwrap_err();
    assert!(
        off_worker
            .downcast_ref::<&str>()
            .unwrap()
            .contains("Worker::spawn")
    );

    let server = server("");
    spawn(&server, async { task::worker(|_| note("nested")) });
    spawn(&server, async { drop(tokio::spawn(async {})) });
    let notes = notes(&server);
    assert!(
        notes[0].contains("use that closure's arguments"),
        "{notes:?}"
    );
    assert!(notes[1].contains("call Server::with_tokio"), "{notes:?}");
    assert_eq!(server.take_panics(), 2);
    let refused = server.with(0, |_, worker| worker.block_on(async {}));
    assert!(
        refused
            .unwrap_err()
            .to_string()
            .contains("only in a factory")
    );

    let hosting = Server::new(Default::default()).with_tokio();
    let hosting = hosting.on("main", |_| Ok(AsyncService::new(async |_| Ok(()))));
    let refused = TestServer::from_server(hosting, None).unwrap_err();
    assert!(refused.to_string().contains("Server::start"), "{refused}");
}
