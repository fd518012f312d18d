//! Workers hand connections over when, and only when, that evens out their load.

use crate::harness::*;
use coreloop::{Conn, ConnId, Input, Rebalance, Reply, Result, Running, Server, Service, TimerId};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

/// All clients have one address, so this puts them on one worker.
const SKEWED: &str = "ip-hash";
const EVEN: &str = "round-robin";
/// Several times what a worker needs to decide on a move.
const A_WHILE: Duration = millis(600);

/// What keeps a connection in place until the test lets go.
#[derive(Clone, Copy)]
enum Tie {
    Timer,
    Reply,
    Pause,
    Link,
    /// This one is for good.
    Placed,
}

#[derive(Default)]
struct Shared {
    is_let_go: AtomicBool,
    is_over: AtomicBool,
    /// By each worker.
    served: [AtomicUsize; 2],
    most_moves_of_one: AtomicUsize,
}

/// Spends CPU time on each byte.
struct Burner {
    shared: Arc<Shared>,
    /// The connection that sends nothing, for others to be linked to.
    sink: Option<ConnId>,
}

#[derive(Default)]
struct Session {
    timer: Option<TimerId>,
    reply: Option<Reply>,
    moves: usize,
}

fn burn(micros: u64) {
    let end = Instant::now() + Duration::from_micros(micros);
    while Instant::now() < end {}
}

impl Burner {
    fn tie(&self, conn: &mut Conn<Self>, session: &mut Session, tie: u8) -> Result {
        let id = conn.id();
        if tie == Tie::Timer as u8 && session.timer.is_none() {
            session.timer = Some(conn.after(Duration::from_secs(3600), |_, _, _| Ok(())));
        } else if tie == Tie::Reply as u8 && session.reply.is_none() {
            session.reply = Some(conn.defer_unordered());
        } else if tie == Tie::Link as u8 {
            conn.throttle_by(self.sink)?;
        } else if tie == Tie::Placed as u8 {
            conn.move_to(id.worker())?;
        } else if tie == Tie::Pause as u8 {
            burn(5000); // It gets one byte a turn, and the others a thousand.
            conn.pause();
            conn.worker().after(Duration::ZERO, move |_, worker| {
                let _ = worker.with(id, |conn, _| conn.resume());
            });
        }
        Ok(())
    }
}

impl Service for Burner {
    type Session = Session;
    type Event = ();
    const REBALANCE: Rebalance<Self> = Rebalance::ON;

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result<Session> {
        self.sink.get_or_insert(conn.id());
        Ok(Session::default())
    }

    fn on_data(
        &mut self,
        conn: &mut Conn<Self>,
        session: &mut Session,
        input: &mut Input,
    ) -> Result {
        if self.shared.is_over.load(SeqCst) {
            conn.abort();
        }
        let tie = input.take(1).unwrap()[0];
        burn(5);
        self.shared.served[conn.id().worker()].fetch_add(1, SeqCst);
        if !self.shared.is_let_go.load(SeqCst) {
            return self.tie(conn, session, tie);
        }
        if let Some(timer) = session.timer.take() {
            conn.worker().cancel(timer);
        }
        if let Some(reply) = session.reply.take() {
            reply.send("");
        }
        Ok(conn.throttle_by(None)?)
    }

    fn on_arrive(&mut self, _: &mut Conn<Self>, session: &mut Session, _: ConnId) -> Result {
        session.moves += 1;
        self.shared
            .most_moves_of_one
            .fetch_max(session.moves, SeqCst);
        Ok(())
    }

    fn on_drain(&mut self, _: &mut Conn<Self>, _: &mut Session) -> Result {
        self.shared.is_let_go.store(true, SeqCst);
        Ok(())
    }
}

/// A server whose clients keep seconds of work waiting in the kernel, so that its load doesn't
/// depend on when they are scheduled.
struct Loaded {
    running: Running<Burner>,
    shared: Arc<Shared>,
    clients: Vec<Client>,
}

impl Loaded {
    fn start(dispatch: &str, ties: &[Tie]) -> Self {
        let shared = Arc::<Shared>::default();
        let theirs = shared.clone();
        let toml = format!("threads = 2\ndispatch = '{dispatch}'\ntimeouts.drain = '60s'");
        let running = Server::new(settings(&toml))
            .start(move |_| {
                Ok(Burner {
                    shared: theirs.clone(),
                    sink: None,
                })
            })
            .unwrap();
        let address = running.address().socket_addr().unwrap();
        let mut clients = vec![Client::connect(address)];
        for &tie in ties {
            let client = Client::connect(address);
            let mut socket = client.socket().try_clone().unwrap();
            thread::spawn(move || while socket.write_all(&[tie as u8; 1 << 16]).is_ok() {});
            clients.push(client);
        }
        let this = Self {
            running,
            shared,
            clients,
        };
        wait_until("all clients", || {
            this.sum("coreloop_connections", &[]) == ties.len() + 1
        });
        wait_until("the load", || this.served() != [0, 0]);
        this
    }

    fn sum(&self, name: &str, labels: &[(&str, &str)]) -> usize {
        self.running.workers()[0].metrics().sum(name, labels) as usize
    }

    fn moves(&self) -> usize {
        self.sum("coreloop_moves_total", &[("by", "rebalancing")])
    }

    fn served(&self) -> [usize; 2] {
        self.shared.served.each_ref().map(|n| n.load(SeqCst))
    }

    fn let_go(&self) {
        self.shared.is_let_go.store(true, SeqCst);
    }

    #[track_caller]
    fn await_work_on_both(&self) {
        let [a, b] = self.served();
        wait_until(
            "work on both workers",
            || matches!(self.served(), [c, d] if c > a + 10_000 && d > b + 10_000),
        );
    }

    #[track_caller]
    fn expect_no_move(&self) {
        thread::sleep(A_WHILE);
        assert_eq!(self.sum("coreloop_moves_total", &[]), 0);
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        self.shared.is_over.store(true, SeqCst);
        self.clients.clear();
        self.running.shutdown();
    }
}

#[test]
fn a_skewed_load_spreads_to_both_workers_and_nothing_moves_back() {
    let server = Loaded::start(SKEWED, &[Tie::Timer; 4]);
    assert!(server.served().contains(&0));
    let start = Instant::now();
    server.let_go();
    server.await_work_on_both();
    thread::sleep(A_WHILE);
    server.await_work_on_both();
    for worker in ["0", "1"] {
        assert!(server.sum("coreloop_connections", &[("worker", worker)]) > 0);
    }
    assert!(server.moves() > 0);
    let most_moves = server.shared.most_moves_of_one.load(SeqCst);
    assert!(most_moves as u64 <= 1 + start.elapsed().as_secs() / 10);
}

#[test]
fn an_even_load_moves_nothing() {
    let server = Loaded::start(EVEN, &[Tie::Timer; 4]);
    server.await_work_on_both();
    // Until no worker remembers a window from before the other had begun.
    thread::sleep(A_WHILE / 2);
    server.let_go();
    server.expect_no_move();
}

#[test]
fn a_single_heavy_connection_stays() {
    let server = Loaded::start(SKEWED, &[Tie::Timer]);
    server.let_go();
    server.expect_no_move();
}

#[test]
fn a_timer_a_reply_a_pause_or_a_link_holds_a_connection_while_it_lasts() {
    let server = Loaded::start(SKEWED, &[Tie::Timer, Tie::Reply, Tie::Pause, Tie::Link]);
    server.expect_no_move();
    server.let_go();
    wait_until("a move", || server.moves() > 0);
}

#[test]
fn connections_that_the_service_has_placed_stay() {
    Loaded::start(SKEWED, &[Tie::Placed; 4]).expect_no_move();
}

#[test]
fn nothing_is_rebalanced_in_a_shutdown() {
    let server = Loaded::start(SKEWED, &[Tie::Timer; 4]);
    server.running.shutdown();
    wait_until("on_drain", || server.shared.is_let_go.load(SeqCst));
    server.expect_no_move();
}
