//! What becomes of all that belongs to a connection that moves.

use crate::harness::*;
use coreloop::testing::{Status, TestServer};
use coreloop::{
    CannotMove, CloseReason, Conn, ConnId, Input, Missing, Reply, Result, Service, Worker,
};
use coreloop_tests::pattern;
use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;
use std::time::Duration;

#[derive(Default)]
struct Notes {
    /// Such as "leave 0": a callback, and its worker.
    calls: Vec<String>,
    /// Each id that `on_open` or `on_arrive` has had.
    ids: Vec<ConnId>,
    replies: Vec<Reply>,
    panics_in: &'static str,
}

/// Executes lines of commands, separated by `;`. A connection's session is the last id that a
/// callback had for it.
struct Mover(Rc<RefCell<Notes>>);

impl Mover {
    fn note(&self, callback: &str, id: ConnId) {
        let mut notes = self.0.borrow_mut();
        notes.calls.push(format!("{callback} {}", id.worker()));
        assert_ne!(notes.panics_in, callback);
    }
}

impl Service for Mover {
    type Session = ConnId;
    type Event = ();

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result<ConnId> {
        self.0.borrow_mut().ids.push(conn.id());
        Ok(conn.id())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut ConnId, input: &mut Input) -> Result {
        let Some(line) = input.line(80)? else {
            return Ok(());
        };
        for command in str::from_utf8(line)?.split(';') {
            match command.split_once(' ').unwrap_or((command, "")) {
                ("move", to) => conn.move_to(to.parse()?)?,
                ("where", _) => write!(conn, "{}", conn.id().worker()),
                ("fill", len) => conn.write(pattern(len.parse()?)),
                ("defer", _) => self.0.borrow_mut().replies.push(conn.defer()),
                ("pause", _) => conn.pause(),
                ("close", _) => conn.close(),
                _ => return Err("unknown command".into()),
            }
        }
        Ok(())
    }

    fn on_leave(&mut self, worker: &mut Worker<Self>, id: ConnId, known: &mut ConnId) {
        assert_eq!((id, worker.stream(id).err()), (*known, Some(Missing::Gone)));
        self.note("leave", id);
    }

    fn on_arrive(&mut self, conn: &mut Conn<Self>, known: &mut ConnId, old: ConnId) -> Result {
        assert_eq!(std::mem::replace(known, conn.id()), old);
        self.0.borrow_mut().ids.push(conn.id());
        self.note("arrive", conn.id());
        Ok(())
    }

    fn on_drain(&mut self, conn: &mut Conn<Self>, _: &mut ConnId) -> Result {
        self.note("drain", conn.id());
        conn.close_when_quiet();
        Ok(())
    }

    fn on_close(&mut self, _: &mut Worker<Self>, id: ConnId, known: ConnId, why: CloseReason) {
        assert_eq!(id, known);
        self.note(format!("{why:?}").split('(').next().unwrap(), id);
    }
}

struct Moving {
    server: TestServer<Mover>,
    notes: Rc<RefCell<Notes>>,
}

/// One server for each seed. The first client of each goes to worker 0.
fn servers(toml: &str) -> impl Iterator<Item = Moving> {
    seeds().map(move |seed| {
        let notes = Rc::<RefCell<Notes>>::default();
        let server = start(seed, toml, |_| Ok(Mover(notes.clone())));
        Moving { server, notes }
    })
}

impl Moving {
    fn notes(&self) -> std::cell::RefMut<'_, Notes> {
        self.advance(Duration::ZERO);
        self.notes.borrow_mut()
    }

    fn calls(&self) -> String {
        self.notes().calls.join(", ")
    }

    /// Runs `f` on the connection with the `n`th id, from zero.
    fn on_conn<R>(&self, n: usize, f: impl FnOnce(&mut Conn<Mover>) -> R) -> Result<R, Missing> {
        let id = self.notes().ids[n];
        self.with(id.worker(), |_, worker| worker.with(id, |conn, _| f(conn)))
    }

    fn by_worker(&self, name: &str) -> [usize; 2] {
        ["0", "1"].map(|worker| metric(self, name, &[("worker", worker)]))
    }
}

impl Deref for Moving {
    type Target = TestServer<Mover>;

    fn deref(&self) -> &Self::Target {
        &self.server
    }
}

#[test]
fn the_old_id_ends_and_input_that_was_left_is_offered_there() {
    for server in servers("") {
        let client = server.connect();
        client.send("move 1;where\nwhere;move 0\nwhere\n");
        client.shutdown_write();
        assert_eq!(client.read_text(), "010");
        assert_eq!(
            server.calls(),
            "leave 0, arrive 1, leave 1, arrive 0, PeerClosed 0"
        );
        let ids = server.notes().ids.clone();
        assert_ne!(ids[0], ids[2]);
    }
}

#[test]
fn its_timers_are_cancelled() {
    for server in servers("") {
        let _client = server.connect();
        let set = server.on_conn(0, |conn| conn.every(SECOND, |_, _, _| Err("fired".into())));
        assert!(set.is_ok());
        assert_eq!(server.on_conn(0, |conn| conn.move_to(1)), Ok(Ok(())));
        assert_eq!(metric(&server, "timers", &[]), 0);
        let _in_its_slot = server.connect();
        server.advance(HOUR);
        assert_eq!(server.calls(), "leave 0, arrive 1");
    }
}

#[test]
fn it_waits_for_its_deferred_replies_and_reads_nothing_meanwhile() {
    for server in servers("") {
        let client = server.connect();
        client.send("defer;defer;move 1\nwhere\n");
        server.notes().replies.pop().unwrap().send("b");
        server.advance(HOUR);
        assert_eq!(server.calls(), "");
        server.notes().replies.pop().unwrap().send("a");
        assert_eq!(client.read_text(), "ab1");
    }
}

#[test]
fn a_pause_goes_along_and_ends_through_the_new_id() {
    for server in servers("") {
        let client = server.connect();
        assert_eq!(ask(&client, "pause;move 1\nwhere"), "");
        assert_eq!(server.on_conn(0, |conn| conn.resume()), Err(Missing::Gone));
        server.on_conn(1, |conn| conn.resume()).unwrap();
        assert_eq!(client.read_text(), "1");
    }
}

#[test]
fn neither_end_of_a_link_moves_and_a_source_does_once_its_sink_has_ended() {
    for server in servers("dispatch = 'round-robin'") {
        let [source, _elsewhere, sink] = [(); 3].map(|()| server.connect());
        let id = server.notes().ids[2];
        server
            .on_conn(0, |conn| conn.throttle_by(Some(id)))
            .unwrap()
            .unwrap();
        for n in [0, 2] {
            assert_eq!(
                server.on_conn(n, |conn| conn.move_to(1)),
                Ok(Err(CannotMove::Linked))
            );
        }
        drop(sink);
        assert_eq!(server.on_conn(0, |conn| conn.move_to(1)), Ok(Ok(())));
        assert_eq!(ask(&source, "where"), "1");
    }
}

#[test]
fn a_link_a_close_or_naming_its_own_worker_calls_a_move_off() {
    for server in servers("dispatch = 'round-robin'") {
        let [client, _elsewhere, _sink] = [(); 3].map(|()| server.connect());
        assert_eq!(ask(&client, "move 1;move 0\nwhere"), "0");
        let sink = server.notes().ids[2];
        let linked = server.on_conn(0, |conn| (conn.move_to(1), conn.throttle_by(Some(sink))));
        assert_eq!(linked, Ok((Ok(()), Ok(()))));
        assert_eq!(ask(&client, "where"), "0");
        let closed = server.on_conn(1, |conn| (conn.move_to(0), conn.close(), conn.move_to(0)));
        assert_eq!(closed, Ok((Ok(()), (), Err(CannotMove::Closing))));
        assert_eq!(server.calls(), "Closed 1");
    }
}

#[test]
fn a_reset_while_it_waits_to_move_closes_it_where_it_is() {
    for server in servers("") {
        let client = server.connect();
        assert_eq!(ask(&client, "defer;move 1"), "");
        client.reset();
        assert_eq!(server.calls(), "Io 0");
        server.notes().replies.clear();
        assert_eq!(server.by_worker("connections"), [0, 0]);
    }
}

#[test]
fn in_a_shutdown_it_moves_and_is_drained_once() {
    for server in servers("") {
        let client = server.connect();
        client.send("mo");
        server.shutdown();
        assert_eq!(server.calls(), "drain 0");
        client.send("ve 1;pause\n");
        assert!(!server.is_stopped());
        server.on_conn(1, |conn| conn.resume()).unwrap();
        assert_eq!(server.calls(), "drain 0, leave 0, arrive 1, Shutdown 1");
        drop(client);
        assert!(server.is_stopped());
    }
}

#[test]
fn a_move_that_races_with_a_shutdown_is_drained_and_closed_once() {
    for server in servers("") {
        let client = server.connect();
        assert_eq!(ask(&client, "where"), "0");
        let moved = server.on_conn(0, |conn| (conn.worker().shutdown(), conn.move_to(1)));
        assert_eq!(moved, Ok(((), Ok(()))));
        assert_eq!(client.status(), Status::Closed);
        drop(client);
        assert!(server.is_stopped());
        let calls = server.calls();
        assert_eq!(calls.matches("drain").count(), 1);
        assert!(calls.ends_with("Shutdown 1"), "{calls}");
    }
}

#[test]
fn an_outbound_connection_moves_once_it_is_established() {
    for server in servers("") {
        let (backend, _client) = (server.listen("db:1"), server.connect());
        let moved = server.on_conn(0, |conn| {
            let (any, mut worker) = (conn.id(), conn.worker());
            let id = worker.connect(&"db:1".parse().unwrap(), any).id();
            worker.with(id, |conn, known| {
                *known = id;
                conn.move_to(1)
            })
        });
        assert_eq!(moved, Ok(Ok(Ok(()))));
        let upstream = backend.accept().unwrap();
        assert_eq!(ask(&upstream, "where"), "1");
        assert_eq!(
            metric(
                &server,
                "connections",
                &[("direction", "out"), ("worker", "1")]
            ),
            1
        );
        assert_eq!(server.by_worker("connections"), [1, 1]);
    }
}

#[test]
fn its_timeouts_run_on_as_if_it_had_stayed() {
    for (toml, sent) in [
        ("timeouts.idle = '1h'", ""),
        ("timeouts.frame = '1h'", "half"),
    ] {
        for server in servers(toml) {
            let client = server.connect();
            client.send(sent);
            server.advance(20 * MINUTE);
            assert_eq!(server.on_conn(0, |conn| conn.move_to(1)), Ok(Ok(())));
            assert_eq!(end_after(&server, &client, 40 * MINUTE), Status::Closed);
        }
    }
}

#[test]
fn stalled_output_meets_the_write_timeout_there() {
    for server in servers("timeouts.write = '1m'") {
        let client = server.connect();
        client.stop_reading();
        client.send("fill 300000\n");
        server.advance(MINUTE / 2);
        assert_eq!(server.on_conn(0, |conn| conn.move_to(1)), Ok(Ok(())));
        server.advance(MINUTE / 2 + SECOND);
        assert_eq!(server.calls(), "leave 0, arrive 1, WriteTimeout 1");
    }
}

#[test]
fn a_panic_in_on_leave_or_on_arrive_closes_only_that_connection() {
    for callback in ["leave", "arrive"] {
        for server in servers("") {
            let [client, other] = [server.connect(), server.connect()];
            server.notes().panics_in = callback;
            assert_eq!(ask(&client, "where;move 1\nwhere"), "0");
            assert_eq!(client.status(), Status::Closed);
            assert_eq!(server.calls(), "leave 0, arrive 1, Panicked 1");
            assert_eq!(ask(&other, "where"), "1");
            drop(client);
            assert_eq!(server.by_worker("connections"), [0, 1]);
            assert_eq!(server.take_panics(), 1);
        }
    }
}

#[test]
fn a_moved_connection_and_its_memory_count_toward_its_new_worker() {
    for server in servers("limits.max_connections = 3") {
        let client = server.connect();
        client.stop_reading();
        client.send("fill 300000;move 1\n");
        assert!(matches!(
            server.by_worker("buffered_bytes"),
            [0, (30_000..)]
        ));
        assert_eq!(server.by_worker("connections"), [0, 1]);
        assert_eq!(server.by_worker("moves_total"), [1, 0]);
        let [second, _third, waiting] = [(); 3].map(|()| server.connect());
        assert_eq!([ask(&second, "where"), ask(&waiting, "where")], ["0", ""]);
        client.resume_reading();
        assert!(client.read_bytes() == pattern(300_000));
        assert_eq!(server.by_worker("buffered_bytes"), [0, 0]);
        drop(client);
        assert_ne!(waiting.read_text(), "");
    }
}

#[test]
fn the_memory_limit_finds_it_on_its_new_worker() {
    for server in servers("") {
        let client = server.connect();
        client.stop_reading();
        client.send("fill 2000000;move 1\n");
        assert_eq!(server.calls(), "leave 0, arrive 1");
        server
            .reload_with("limits.max_buffered = '1MiB'".parse().unwrap())
            .unwrap();
        server.advance(2 * SECOND);
        assert_eq!(server.calls(), "leave 0, arrive 1, MemoryLimit 1");
        assert_eq!(server.by_worker("buffered_bytes"), [0, 0]);
    }
}

#[test]
fn it_counts_once_toward_the_limit_of_its_address() {
    for server in servers("limits.max_connections_per_ip = 1") {
        let connect = || server.connect_to("main", "192.0.2.1:9".parse().ok());
        let client = connect();
        assert_eq!(ask(&client, "move 1\nmove 0\nmove 1\nwhere"), "1");
        assert_eq!(connect().status(), Status::Reset);
        drop(client);
        let [next, refused] = [connect(), connect()];
        assert_eq!(
            [next.status(), refused.status()],
            [Status::Open, Status::Reset]
        );
    }
}
