//! Which failure a connection ends with, and whom it affects.

use crate::harness::*;
use coreloop::testing::Status;
use coreloop::{CloseReason, Conn, ConnId, Input, Result, Service, Worker};
use std::cell::RefCell;
use std::rc::Rc;

#[test]
fn the_first_failure_stays_the_reason_when_the_output_cannot_be_sent() {
    for server in probes("") {
        let client = server.connect();
        client.stop_reading();
        client.send("fill 500000;fail\n");
        server.advance(2 * MINUTE);
        assert_eq!(client.status(), Status::Reset);
        assert_eq!(server.closes(), [r#"Failed("told to fail")"#]);
    }
}

#[test]
fn a_panic_inside_with_closes_only_the_connection_that_it_was_given() {
    for server in probes("threads = 1") {
        let [caller, other] = [(); 2].map(|()| server.connect());
        let id = server.call_log().opened[1].0;
        server.on_conn(0, |conn| {
            conn.after(MOMENT, move |_, conn, _| {
                let result = conn.worker().with(id, |other, _| {
                    other.write("half");
                    panic!("inside with");
                });
                writeln!(conn, "{}", result.is_err());
                Ok(())
            })
        });
        server.advance(MOMENT);
        assert_eq!(caller.read_text(), "true\n");
        assert_eq!(
            (other.read_text(), other.status()),
            ("".into(), Status::Closed)
        );
        ping(&caller);
        assert_eq!(server.call_log().panics, ["inside with"]);
        assert_eq!(
            (server.closes(), server.take_panics()),
            (vec!["Panicked".into()], 1)
        );
    }
}

#[test]
fn a_paused_connection_that_breaks_keeps_its_input_but_not_for_ever() {
    for server in probes("threads = 1") {
        let [resumed, forgotten] = [(); 2].map(|()| server.connect());
        for client in [&resumed, &forgotten] {
            assert_eq!(ask(client, "pause\ndefer"), "");
            client.reset();
        }
        server.on_conn(0, |conn| conn.resume());
        assert_eq!(
            (server.closes().len(), server.call_log().replies.len()),
            (1, 1)
        );
        server.advance(5 * SECOND);
        assert_eq!(
            (server.closes().len(), server.call_log().replies.len()),
            (2, 1)
        );
        assert!(
            server
                .closes()
                .iter()
                .all(|why| why.contains("ConnectionReset"))
        );
    }
}

/// Moves a connection to worker 1 on its first byte, and counts the sessions that have not closed.
struct Mover(Rc<RefCell<usize>>);

impl Service for Mover {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        *self.0.borrow_mut() += 1;
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        input.take_all();
        Ok(conn.move_to(1)?)
    }

    fn on_event(&mut self, _: &mut Worker<Self>, _: ()) {
        panic!("worker 1 fails");
    }

    fn on_panic(&mut self, _: &mut Worker<Self>, message: &str) -> Result {
        Err(message.into())
    }

    fn on_close(&mut self, _: &mut Worker<Self>, _: ConnId, _: (), _: CloseReason) {
        *self.0.borrow_mut() -= 1;
    }
}

#[test]
fn a_connection_that_moves_to_a_failed_worker_gets_its_on_close() {
    for seed in seeds() {
        let sessions = Rc::default();
        let server = start(seed, "", |_| Ok(Mover(Rc::clone(&sessions))));
        let client = server.connect();
        server.send(1, ());
        client.send("move");
        assert!(server.stop().is_err());
        assert_eq!((*sessions.borrow(), server.take_panics()), (0, 1));
    }
}

#[test]
fn connections_that_are_dropped_together_all_return_after_the_first_wait() {
    for server in probes("threads = 1") {
        let backend = server.listen("db:1");
        server.with(0, |probe, worker| {
            let to = probe.reconnect_to.insert("db:1".parse().unwrap());
            (0..12).for_each(|_| _ = worker.connect(to, Default::default()));
        });
        let accept_all = || Vec::from_iter(std::iter::from_fn(|| backend.accept()));
        let peers = accept_all();
        assert_eq!(peers.len(), 12);
        drop(peers);
        server.advance(SECOND / 10);
        assert_eq!(accept_all().len(), 12);
    }
}
