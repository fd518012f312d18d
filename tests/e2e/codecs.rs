//! The ready-made decoders, on a real connection.

use crate::harness::*;
use coreloop::codec::{Delimiter, Fixed, LengthPrefix, Varint};
use coreloop::{CloseReason, Conn, ConnId, Running, Worker};
use coreloop::{Input, Result, Server, Service, Stream};
use std::sync::mpsc::{self, Receiver, Sender};

type Protocol = fn(&mut Stream, &mut Input) -> Result;

#[derive(Debug, PartialEq)]
enum Step {
    Waits,
    Closed(String),
}

struct Framed(Protocol, Sender<Step>);

impl Service for Framed {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        self.0(conn, input)?;
        Ok(self.1.send(Step::Waits)?)
    }

    fn on_close(&mut self, _: &mut Worker<Self>, _: ConnId, _: (), why: CloseReason) {
        let _ = self.1.send(Step::Closed(format!("{why:?}")));
    }
}

fn start(protocol: Protocol) -> (Running<Framed>, Client, Receiver<Step>) {
    let (sender, steps) = mpsc::channel();
    let server = Server::new(settings("limits.max_frame = 1000"));
    let running = server
        .start(move |_| Ok(Framed(protocol, sender.clone())))
        .unwrap();
    let client = Client::connect(running.address().socket_addr().unwrap());
    (running, client, steps)
}

/// Sends each frame back, in the same framing.
macro_rules! echo {
    ($codec:expr) => {
        (|stream, input| match input.frame($codec)? {
            Some(frame) => stream.write_frame($codec, frame),
            None => Ok(()),
        }) as Protocol
    };
}

#[test]
fn frames_that_come_a_byte_at_a_time_are_whole() {
    let long = [&[0x82, 1][..], &[7; 130], b"\0"].concat();
    for (protocol, bytes) in [
        (echo!(Delimiter::new(b"\r\n")), &b"a\rb\r\r\n\r\n"[..]),
        (echo!(Fixed::new(3)), b"abcdef"),
        (echo!(LengthPrefix::new(3)), b"\0\0\x02hi\0\0\0"),
        (
            echo!(LengthPrefix::new(8).little_endian()),
            b"\x02\0\0\0\0\0\0\0hi",
        ),
        (echo!(Varint::new()), &long),
    ] {
        let (_running, mut client, steps) = start(protocol);
        for &byte in bytes {
            client.send([byte]);
            assert_eq!(steps.recv_timeout(TIMEOUT), Ok(Step::Waits));
        }
        assert_eq!(client.take(bytes.len()), bytes);
    }
}

#[test]
fn a_bad_frame_closes_only_its_connection_with_the_reason() {
    for (protocol, good, bad, reason) in [
        (
            echo!(LengthPrefix::new(2)),
            &b"\0\x01a"[..],
            &b"\xff\xff"[..],
            "FrameTooLarge",
        ),
        (
            echo!(Delimiter::new(b";")),
            b"a;",
            &[b'a'; 1001],
            "FrameTooLarge",
        ),
        (echo!(Varint::new()), b"\x01a", b"\xff\x7f", "FrameTooLarge"),
        (echo!(Varint::new()), b"\x01a", &[0x80; 11], "Failed"),
    ] {
        let (running, mut client, steps) = start(protocol);
        let mut other = Client::connect(running.address().socket_addr().unwrap());
        client.send([good, bad].concat());
        assert_eq!(client.take(good.len()), good);
        client.expect_end();
        let why = steps.iter().find(|step| *step != Step::Waits);
        assert!(
            matches!(&why, Some(Step::Closed(why)) if why.starts_with(reason)),
            "{why:?}"
        );
        other.send(good);
        assert_eq!(other.take(good.len()), good);
    }
}
