//! Linked connections: a proxy that relays, and one that copies and is throttled.

use crate::harness::*;
use coreloop::{
    CloseReason, Conn, ConnId, Endpoint, Input, Result, Running, Server, Service, Worker,
};
use coreloop_tests::pattern;
use std::io::{ErrorKind, Write};
use std::net::SocketAddr;
use std::thread;

/// A proxy that buffers without bound is closed by these.
const LIMITS: &str = "[limits]\nmax_write_buffer = '2MiB'\nmax_buffered = '8MiB'";

#[derive(Clone, Copy)]
enum Way {
    Relay,
    Throttle,
}

struct Tunnel(Endpoint, Way);

impl Service for Tunnel {
    type Session = ConnId;
    type Event = ();

    fn on_open(&mut self, client: &mut Conn<Self>) -> Result<ConnId> {
        let (id, mut worker) = (client.id(), client.worker());
        let upstream = worker.connect(&self.0, id).id();
        for (source, sink) in [(id, upstream), (upstream, id)] {
            match self.1 {
                Way::Relay => worker.stream(source)?.relay_to(sink)?,
                Way::Throttle => worker.stream(source)?.throttle_by(Some(sink))?,
            }
        }
        Ok(upstream)
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, other: &mut ConnId, input: &mut Input) -> Result {
        assert!(matches!(self.1, Way::Throttle));
        conn.worker().stream(*other)?.write(input.take_all());
        Ok(())
    }

    fn on_eof(&mut self, conn: &mut Conn<Self>, other: &mut ConnId, _: &mut Input) -> Result {
        conn.worker().stream(*other)?.shutdown_write();
        Ok(())
    }

    fn on_close(&mut self, worker: &mut Worker<Self>, _: ConnId, other: ConnId, _: CloseReason) {
        let _ = worker.stream(other).map(|mut other| other.close());
    }
}

fn tunnel(listener: &str, to: Endpoint, way: Way) -> (Running<Tunnel>, SocketAddr) {
    let server = Server::new(settings(&format!("{listener}\n{LIMITS}")));
    let running = server.start(move |_| Ok(Tunnel(to.clone(), way))).unwrap();
    let address = running.address().socket_addr().unwrap();
    (running, address)
}

fn each_way(test: impl Fn(Client, Client)) {
    for way in [Way::Relay, Way::Throttle] {
        let upstream = Upstream::new();
        let (_running, address) = tunnel("", upstream.endpoint(), way);
        test(Client::connect(address), upstream.accept());
    }
}

#[test]
fn both_ends_send_64_mib_at_once() {
    each_way(|client, peer| {
        thread::scope(|scope| {
            for mut end in [client, peer] {
                let writer = end.writer();
                scope.spawn(move || {
                    writer.send(pattern(64 * MIB));
                    writer.end_output();
                });
                scope.spawn(move || {
                    end.expect_pattern(64 * MIB);
                    end.expect_end();
                });
            }
        });
    });
}

#[test]
fn a_reply_follows_a_half_close() {
    each_way(|mut client, mut peer| {
        client.say("request");
        client.end_output();
        assert_eq!(peer.line(), "request");
        peer.expect_end();
        thread::scope(|scope| {
            scope.spawn(move || peer.send(pattern(8 * MIB)));
            client.expect_pattern(8 * MIB);
            client.expect_end();
        });
    });
}

/// Sends until the way is full, and returns how much that was.
fn fill(end: &Client) -> usize {
    let (bytes, mut sent) = (pattern(64 * MIB), 0);
    end.socket().set_write_timeout(Some(millis(100))).unwrap();
    loop {
        match end.socket().write(&bytes[sent..]) {
            Ok(n @ 1..) => sent += n,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return sent,
            other => panic!("nothing held the sender back: {other:?}"),
        }
    }
}

#[test]
fn a_slow_reader_holds_back_its_sender_but_not_the_other_direction() {
    each_way(|mut client, mut peer| {
        let sent = fill(&peer);
        client.say("other way");
        assert_eq!(peer.line(), "other way");
        peer.end_output();
        client.expect_pattern(sent);
        client.expect_end();
    });
}

#[test]
fn a_sender_that_is_held_back_learns_that_its_reader_has_gone() {
    each_way(|client, mut peer| {
        fill(&peer);
        client.reset();
        peer.expect_end();
    });
}

#[test]
fn a_client_is_closed_when_the_upstream_refuses() {
    let upstream = Upstream::refusing();
    let (_running, address) = tunnel("", upstream.endpoint(), Way::Relay);
    let mut client = Client::connect(address);
    client.say("hello");
    client.expect_end();
}

#[test]
fn either_side_may_have_tls() {
    let (authority, len) = (Authority::new(), 8 * MIB);
    let upstream = Upstream::new();
    let (_back, address) = tunnel(&authority.listener(""), upstream.endpoint(), Way::Relay);
    let back = address.to_string().parse::<Endpoint>().unwrap();
    let (_front, address) = tunnel("", back.tls(&authority.outbound()).unwrap(), Way::Relay);
    let client = Client::with_small_buffers(address);
    let peer = upstream.accept();
    let transfer = |from: &Client, to: &mut Client| {
        thread::scope(|scope| {
            scope.spawn(|| {
                from.send(pattern(len));
                from.end_output();
            });
            to.expect_pattern(len);
            to.expect_end();
        });
    };
    transfer(&client, &mut peer.writer());
    transfer(&peer, &mut client.writer());
}

#[test]
fn a_relay_begins_with_the_input_behind_the_frame_that_asked_for_it() {
    let server = Embedded::start("");
    let ((mut source, from), (mut sink, to)) = (server.connect(), server.connect());
    assert_eq!(source.ask("pause;echo paused\nrelayed"), "paused");
    server.on_conn(from, move |conn| {
        conn.relay_to(to).unwrap();
        conn.resume();
    });
    assert_eq!(sink.line(), "relayed");
    server.on_conn(from, |conn| conn.throttle_by(None)).unwrap();
    source.ping();
}

#[test]
fn short_messages_and_those_behind_urgent_data_pass_between_large_ones() {
    each_way(|client, mut peer| {
        for short_messages in 0..8 {
            thread::scope(|scope| {
                let writer = client.writer();
                scope.spawn(move || writer.send(pattern(MIB)));
                peer.expect_pattern(MIB);
            });
            for _ in 0..short_messages {
                client.say("short");
                assert_eq!(peer.line(), "short");
            }
            let socket = socket2::SockRef::from(client.socket());
            socket.send_out_of_band(b"!").unwrap();
            client.say("behind");
            assert_eq!(peer.line(), "behind");
        }
        client.end_output();
        peer.expect_end();
    });
}
