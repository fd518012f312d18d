//! Requests that are forwarded to the workers which own their keys.

use crate::harness::*;
use coreloop::testing::{Peer, Status, TestServer};
use coreloop::{
    Bytes, Conn, Input, Merge, Priority, Reply, ReplyBuffer, Result, Service, Shard, Worker,
};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MIB: usize = 1 << 20;

/// Counters. The first byte of a key is the digit of its owner.
#[derive(Default)]
struct Counters {
    counts: HashMap<Vec<u8>, u64>,
    /// How many requests have run on all workers, less the posts of `Post` that have.
    ran: Arc<AtomicUsize>,
    peak: usize,
    polls: Vec<Reply>,
}

#[derive(Clone, Copy)]
enum Op {
    Add,
    Get,
    /// Answers with its arguments, of which the large ones are shared.
    Echo,
    /// Answers with 4,000 bytes.
    Fill,
    /// Starts a chain of posts.
    Post,
    Panic,
    /// Answers with a MiB, as if that were stored.
    Large,
}

impl Service for Counters {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        if input.peek().starts_with(b"ran\n") && conn.pause_until_answered() {
            return Ok(());
        }
        let Some(line) = input.line(usize::MAX)? else {
            return Ok(());
        };
        let words = Vec::from_iter(line.split(|&byte| byte == b' '));
        let (args, each) = (&words[1..], |op| {
            words[1..].chunks(1).map(move |key| (op, key))
        });
        match words[0] {
            b"add" => conn.forward(Op::Add, args),
            b"get" => conn.forward(Op::Get, args),
            b"echo" => conn.forward(Op::Echo, args),
            b"fill" => conn.forward(Op::Fill, args),
            b"post" => conn.forward(Op::Post, args),
            b"large" => conn.forward(Op::Large, args),
            b"poll" => self.polls.push(conn.defer_unordered()),
            b"cancel" => self
                .polls
                .drain(..)
                .for_each(|poll| poll.send("cancelled\n")),
            b"hold" => conn.pause(),
            b"urgent" => conn.set_priority(Priority::High),
            b"panic" => conn.forward(Op::Panic, args),
            b"add-all" => conn.forward_all(each(Op::Add), |counts, reply| {
                writeln!(reply, "{counts:?}");
                Merge::DropReplies
            }),
            b"get-all" => conn.forward_all(each(Op::Get), |counts, reply| {
                writeln!(reply, "{} follow", counts.len());
                Merge::KeepReplies
            }),
            b"bad-merge" => conn.forward_all(each(Op::Get), |_, reply| {
                reply.write("half");
                panic!("cannot merge")
            }),
            b"ran" => writeln!(conn, "{}", self.ran.load(Relaxed)),
            b"later" => {
                let reply = conn.defer();
                conn.worker().after(SECOND, |_, _| reply.send("later\n"));
            }
            b"move" => conn.move_to(usize::from(args[0][0] - b'0'))?,
            b"quit" => conn.close(),
            b"abort" => conn.abort(),
            _ => conn.write("here\n"),
        }
        Ok(())
    }

    fn on_panic(&mut self, _: &mut Worker<Self>, _: &str) -> Result {
        Ok(())
    }
}

impl Shard for Counters {
    type Request = Op;
    type Outcome = u64;

    fn owner(_: &Worker<Self>, _: &Op, key: &[u8]) -> usize {
        usize::from(key[0] - b'0')
    }

    fn reply_size(op: &Op) -> usize {
        match op {
            Op::Large => MIB,
            _ => 4096,
        }
    }

    fn on_forwarded(
        &mut self,
        worker: &mut Worker<Self>,
        op: Op,
        args: &[&[u8]],
        reply: &mut ReplyBuffer,
    ) -> u64 {
        assert_eq!(Self::owner(worker, &op, args[0]), worker.index());
        self.peak = self.peak.max(self.ran.fetch_add(1, Relaxed));
        let count = self.counts.entry(args[0].into()).or_default();
        match op {
            Op::Add => {
                *count += 1;
                writeln!(reply, "{count}");
            }
            Op::Get => writeln!(reply, "{count}"),
            Op::Echo => {
                (args.iter()).for_each(|arg| reply.write_shared(&worker.to_bytes(arg)));
                reply.write("\n");
            }
            Op::Fill => reply.write([b'x'; 4000]),
            Op::Large => reply.write_shared(&vec![b'x'; MIB].into()),
            Op::Post => post_on(worker, 20),
            Op::Panic => {
                reply.write_shared(&Bytes::from(vec![b'x'; 5000]));
                panic!("cannot run")
            }
        }
        *count
    }
}

fn post_on(worker: &mut Worker<Counters>, hops: usize) {
    let post = worker.post(hops % worker.count(), move |counters, worker| match hops {
        0 => _ = counters.ran.fetch_sub(1, Relaxed),
        _ => post_on(worker, hops - 1),
    });
    assert!(post.is_ok());
}

fn counters(seed: Option<u64>, toml: &str) -> TestServer<Counters> {
    let ran = Arc::<AtomicUsize>::default();
    start(seed, &format!("threads = 3\n{toml}"), |_| {
        let ran = ran.clone();
        Ok(Counters {
            ran,
            ..Counters::default()
        })
    })
}

fn servers() -> impl Iterator<Item = TestServer<Counters>> {
    seeds().map(|seed| counters(seed, ""))
}

#[test]
fn replies_keep_their_order_among_writes_and_deferred_replies() {
    for server in servers() {
        let peer = server.connect();
        peer.send("add 1\nadd 2\nping\nadd 1\nadd 0\nlater\nget 1\nping\nadd 2\n");
        assert_eq!(peer.read_text(), "1\n1\nhere\n2\n1\n");
        server.advance(SECOND);
        assert_eq!(peer.read_text(), "later\n2\nhere\n2\n");
    }
}

#[test]
fn arguments_of_any_size_and_number_arrive_whole() {
    for server in servers().take(4) {
        let peer = server.connect();
        let sizes = [0, 1, 1023, 1024, 4095, 4096, 65_535, 65_536, MIB, 7];
        let args = Vec::from_iter(
            sizes
                .iter()
                .zip('a'..)
                .map(|(&len, letter)| letter.to_string().repeat(len)),
        );
        let (mut sent, mut expected) = (String::new(), String::new());
        for (count, owner) in (0..=args.len()).rev().zip((0..3).cycle()) {
            sent += &format!("echo {owner} {}\nping\n", args[..count].join(" "));
            expected += &format!("{owner}{}\nhere\n", args[..count].concat());
        }
        peer.send(format!("later\n{sent}"));
        server.advance(SECOND);
        assert!(peer.read_text() == format!("later\n{expected}"));
        assert_eq!(metric(&server, "buffered_bytes", &[]), 0);
    }
}

#[test]
fn a_merge_replaces_or_introduces_the_single_replies() {
    for server in servers() {
        let peer = server.connect();
        peer.send("add 2\nadd-all 2 0 2 1\nget-all 1 2\nadd-all\nget 0\n");
        assert_eq!(peer.read_text(), "1\n[2, 1, 3, 1]\n2 follow\n1\n3\n[]\n1\n");
        assert_eq!(ask(&peer, "get-all"), "0 follow\n");
    }
}

#[test]
fn nobody_sees_a_later_request_without_an_earlier_one_or_half_of_a_group() {
    for server in servers() {
        let peers = [(); 6].map(|()| server.connect());
        let (writers, readers) = peers.split_at(3);
        writers[0].send("add 0a\nadd 1a\nadd 2a\n".repeat(700));
        (writers[1..].iter()).for_each(|peer| peer.send("add-all 0b 1b 2b\n".repeat(700)));
        let reads = "get 2a\nget 1a\nget 0a\nget-all 0b 1b 2b\n".repeat(700);
        readers.iter().for_each(|peer| peer.send(&reads));
        for reader in readers {
            let counts = Vec::from_iter(reader.read_text().lines().flat_map(str::parse::<u64>));
            assert_eq!(counts.len(), 6 * 700);
            for seen in counts.chunks(6) {
                let is_whole = seen[3] == seen[4] && seen[4] == seen[5];
                assert!(seen[..3].is_sorted() && is_whole, "{seen:?}");
            }
        }
    }
}

#[test]
fn a_request_can_wait_for_the_earlier_ones() {
    for server in servers() {
        let peer = server.connect();
        peer.send("add 0\nadd 1\nadd 2\nran\nadd 1\nlater\nran\n");
        server.advance(SECOND);
        assert_eq!(peer.read_text(), "1\n1\n1\n3\n2\nlater\n4\n");
    }
}

#[test]
fn a_panic_closes_only_its_connection_behind_the_earlier_replies() {
    for (server, bad) in servers().zip(["panic 0", "panic 1", "bad-merge 0 1"].iter().cycle()) {
        let [peer, other] = [(); 2].map(|()| server.connect());
        peer.send(format!("add 1\nadd 2\n{bad}\nadd 1\nping\nget 1\n"));
        other.send("add 0x\nadd 1x\nadd 1x\n");
        assert_eq!(peer.read_text(), "1\n1\n");
        assert_ne!(peer.status(), Status::Open);
        assert_eq!(other.read_text(), "1\n1\n2\n");
        assert_eq!(server.take_panics(), 1);
    }
}

#[test]
fn requests_run_and_are_answered_however_their_connection_ends() {
    let ends: [fn(&Peer); 3] = [
        |peer| peer.send("quit\n"),
        Peer::shutdown_write,
        |peer| peer.send("abort\n"),
    ];
    for (server, which) in servers().zip((0..3).cycle()) {
        let peer = server.connect();
        ping_here(&peer);
        peer.send("add 1\nadd 2\n".repeat(1500));
        ends[which](&peer);
        server.advance(MINUTE);
        if which < 2 {
            assert_eq!(peer.read_text().lines().count(), 3000);
        }
        assert_eq!(ask(&server.connect(), "get 1\nget 2"), "1500\n1500\n");
    }
}

fn ping_here(peer: &Peer) {
    assert_eq!(ask(peer, "ping"), "here\n");
}

#[test]
fn a_shutdown_waits_for_requests_under_way() {
    for server in servers() {
        let peer = server.connect();
        ping_here(&peer);
        peer.send("add 1\nadd 2\n".repeat(1500));
        server.shutdown();
        assert_eq!(peer.read_text().lines().count(), 3000);
        peer.shutdown_write();
        server.advance(5 * SECOND);
        assert!(server.is_stopped());
    }
}

#[test]
fn a_connection_that_moves_keeps_the_order_of_its_requests() {
    for server in servers() {
        let peer = server.connect();
        peer.send("add 1\nmove 1\nadd 1\nmove 2\nadd 1\nmove 0\nadd 1\n");
        assert_eq!(peer.read_text(), "1\n2\n3\n4\n");
    }
}

#[test]
fn clients_that_never_read_stay_within_the_limit_and_others_are_served() {
    for seed in seeds().take(4) {
        let server = counters(seed, "limits.max_buffered = '16MiB'");
        let healthy = server.connect();
        ping_here(&healthy);
        let stalled = [(); 60].map(|()| server.connect());
        for peer in &stalled {
            peer.stop_reading();
            peer.send("fill 0\nfill 1\nfill 2\n".repeat(2000));
        }
        for count in 1..=20 {
            healthy.send("add 1h\n");
            server.advance(SECOND);
            assert_eq!(healthy.read_text(), format!("{count}\n"));
            assert!(metric(&server, "buffered_bytes", &[]) <= 20 * MIB);
        }
    }
}

#[test]
fn all_who_wait_for_the_budget_get_their_turn() {
    for seed in seeds().take(4) {
        let server = counters(seed, "limits.max_buffered = '8MiB'");
        let peers = [(); 90].map(|()| server.connect());
        for (n, peer) in peers.iter().enumerate() {
            peer.send(format!("add {}-{n}\n", n % 3).repeat(300));
        }
        let expected = String::from_iter((1..=300).map(|count| format!("{count}\n")));
        peers
            .iter()
            .for_each(|peer| assert_eq!(peer.read_text(), expected));
    }
}

#[test]
fn work_that_requests_cause_on_their_owner_slows_their_connection() {
    let server = counters(None, "");
    let peer = server.connect();
    peer.send("post 1\n".repeat(40_000) + "add 1\n");
    assert_eq!(peer.read_text(), "1\n");
    // Each chain takes twenty turns, in which an unchecked client would start 20,000 more.
    let peak = server.with(1, |counters, _| counters.peak);
    assert!(peak < 12_000, "{peak}");
}

#[test]
fn a_pipeline_of_large_replies_is_slowed_and_not_reset() {
    let server = counters(None, "limits.max_buffered = '32MiB'");
    let peer = server.connect();
    peer.send("large 1\n".repeat(100));
    let received = (0..100).map(|_| peer.read_bytes().len());
    assert_eq!(received.sum::<usize>(), 100 * MIB);
}

#[test]
fn a_reset_ends_a_connection_that_pauses_until_answered() {
    let server = counters(None, "");
    let peer = server.connect();
    assert_eq!(ask(&peer, "poll\nran"), "");
    peer.reset();
    server.advance(2 * SECOND);
    assert_eq!(metric(&server, "closes_total", &[]), 1);
}

#[test]
fn a_shortage_leaves_no_pause_on_a_connection_with_a_long_poll() {
    let server = counters(None, "limits.max_buffered = '16MiB'");
    let [peer, hog] = [(); 2].map(|()| server.connect());
    assert_eq!(ask(&peer, "poll\nping"), "here\n");
    hog.send(vec![b'x'; 11 * MIB]);
    assert!(metric(&server, "buffered_bytes", &[]) > 10 * MIB);
    assert_eq!(ask(&peer, "add 0\nadd 0\nadd 0"), "1\n2\n3\n");
    hog.reset();
    assert_eq!(ask(&peer, "cancel"), "cancelled\n");
}

#[test]
fn a_connection_of_high_priority_does_not_queue_for_the_budget() {
    let server = counters(None, "dispatch = 'round-robin'");
    let peers = [(); 300].map(|()| server.connect());
    let (urgent, crowd) = peers.split_first().unwrap();
    urgent.send("urgent\nhold\nget 1\nran\nget 1\n");
    for peer in crowd {
        peer.send("hold\n".to_owned() + &"add 1\n".repeat(1000));
    }
    server.with(0, |_, worker| {
        for id in worker.connections() {
            worker.stream(id).unwrap().resume();
        }
    });
    // Of the 99,000 requests on this worker, only a few rounds go ahead of the last one.
    let replies = urgent.read_text();
    let seen: usize = replies.lines().nth(2).unwrap().parse().unwrap();
    assert!((1..15_000).contains(&seen), "{seen}");
}
