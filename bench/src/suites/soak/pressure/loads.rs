//! The loads that press on each example's limits.

use super::LIMIT;
use super::crowd::Afterwards::{Close, Repeat, Reset, Stay};
use super::crowd::Crowd;
use super::crowd::Reading::{Fast, Slowly};
use super::gauges::Evidence::{self, Counter, Descriptors, Memory};
use crate::load::resp::command;
use crate::load::{Content, Exchange, KIB, MIB, websocket};
use crate::suites::soak::example::{Example, frames, post_echo};

/// The number of files that [`queued_files`] asks for, each named by its index.
pub const FILES: usize = 64;
pub const FILE_SIZE: u64 = 32 * KIB as u64;
/// Nearly `limits.max_frame`.
const LARGE: usize = 15 * MIB;

pub struct Load {
    pub example: Example,
    pub name: &'static str,
    /// The crowds connect in this order.
    pub crowds: Vec<Crowd>,
    pub evidence: Evidence,
    pub is_tls: bool,
    /// The bytes that the crowds have the service store, which no limit covers.
    pub stored: usize,
    pub deletes_keys: bool,
}

impl Load {
    fn new(
        example: Example,
        name: &'static str,
        evidence: Evidence,
        crowds: impl Into<Vec<Crowd>>,
    ) -> Self {
        Self {
            example,
            name,
            crowds: crowds.into(),
            evidence,
            is_tls: false,
            stored: 0,
            deletes_keys: false,
        }
    }
}

pub fn all() -> Vec<Load> {
    use Example::*;
    let text = "x".repeat(LARGE);
    let post =
        format!("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {LARGE}\r\n\r\n{text}");
    vec![
        never_read(Echo, 100),
        Load {
            name: "never-read-tls",
            is_tls: true,
            ..never_read(Echo, 100)
        },
        unfinished(Chat, 1200, text[..60 * KIB].into()),
        burst(),
        fast_speaker(),
        unfinished(Rpc, 40, frames(&[&text])),
        never_read(Rpc, 100),
        blocking_jobs(),
        late_replies(),
        unfinished(Kv, 40, command(&[b"ECHO", text.as_bytes()])),
        large_message(text.as_bytes()),
        large_value(text.as_bytes()),
        flushall(),
        unfinished(Http, 40, post.into()),
        queued_files(),
        never_read(Proxy, 600),
        Load {
            name: "unfinished-heads",
            ..unfinished(Api, 1200, format!("GET /{}", &text[..60 * KIB]).into())
        },
        unfinished(Api, 40, post_echo(text.clone().into()).request.into()),
        never_read(Api, 100),
        unfinished(
            Ws,
            40,
            [websocket::request("/echo").into(), message(text.as_bytes())].concat(),
        ),
        websockets_never_read(),
        websocket_burst(),
    ]
}

fn message(payload: &[u8]) -> Vec<u8> {
    let [from_client, _] = websocket::frames(payload, true);
    from_client
}

fn websockets_never_read() -> Load {
    let crowd = Crowd::of(100).greeting(websocket::request("/echo"));
    let crowd = crowd.sending(message(&[b'x'; 64 * KIB]), Repeat);
    Load::new(Example::Ws, "never-read", Memory, [crowd])
}

fn websocket_burst() -> Load {
    let members = |count| Crowd::of(count).greeting(websocket::request("/room/busy"));
    let messages = message(&[b'x'; 100]).repeat(MIB / 100);
    let crowds = [
        members(1000),
        members(4).reading(Slowly),
        members(8).reading(Fast(MIB)),
        members(1).sending(messages, Repeat).reading(Fast(0)),
    ];
    Load::new(Example::Ws, "burst", Memory, crowds)
}

fn never_read(example: Example, clients: usize) -> Load {
    let crowd = Crowd::of(clients).sending(example.bulk_requests(), Repeat);
    Load::new(example, "never-read", Memory, [crowd])
}

fn unfinished(example: Example, clients: usize, mut frame: Vec<u8>) -> Load {
    frame.pop();
    Load::new(
        example,
        "unfinished",
        Memory,
        [Crowd::of(clients).sending(frame, Stay)],
    )
}

/// A chat room in which one member says lines of this length without a pause.
fn room(stalled: usize, line: usize) -> [Crowd; 4] {
    let members = |count| Crowd::of(count).greeting(Example::Chat.probe().request);
    let lines = format!("{}\n", "x".repeat(line)).repeat(MIB / line);
    [
        members(stalled),
        members(4).reading(Slowly),
        members(8).reading(Fast(MIB)),
        members(1).sending(lines, Repeat).reading(Fast(0)),
    ]
}

fn burst() -> Load {
    Load::new(Example::Chat, "burst", Memory, room(1000, 100))
}

/// Long lines are stored once, so the members who fall behind are closed before memory is short.
fn fast_speaker() -> Load {
    let evidence = Counter("slow_consumer", 4);
    Load::new(Example::Chat, "fast-speaker", evidence, room(4, 60 * KIB))
}

fn blocking_jobs() -> Load {
    let jobs = frames(&["primes 50000"; 1024]);
    let evidence = Counter("closes_total", 20);
    Load::new(
        Example::Rpc,
        "blocking-jobs",
        evidence,
        [Crowd::of(2).sending(jobs, Reset)],
    )
}

fn late_replies() -> Load {
    let sleeps = frames(&["sleep 60000"; 1024]);
    let crowds = [
        Crowd::of(1500).sending(sleeps.clone(), Close),
        Crowd::of(10).sending(sleeps, Reset),
    ];
    Load::new(Example::Rpc, "late-replies", Memory, crowds)
}

fn large_message(message: &[u8]) -> Load {
    let subscribers = |count| Crowd::of(count).greeting(command(&[b"SUBSCRIBE", b"news"]));
    let publish = command(&[b"PUBLISH", b"news", message]);
    let crowds = [
        subscribers(500),
        subscribers(20).reading(Fast(message.len())),
        Crowd::of(1).sending(publish, Stay).reading(Fast(1)),
    ];
    Load::new(
        Example::Kv,
        "large-message",
        Counter("sent_bytes_total", 4 * LIMIT),
        crowds,
    )
}

fn large_value(value: &[u8]) -> Load {
    let gets = command(&[b"GET", b"large"]).repeat(64);
    let crowds = [
        Crowd::of(1).greeting(command(&[b"SET", b"large", value])),
        Crowd::of(200).sending(gets.clone(), Stay),
        Crowd::of(2).sending(gets, Stay).reading(Fast(LIMIT)),
    ];
    let evidence = Counter("sent_bytes_total", 2 * LIMIT);
    Load {
        stored: value.len(),
        ..Load::new(Example::Kv, "large-value", evidence, crowds)
    }
}

fn flushall() -> Load {
    let crowd = Crowd::of(2).sending(command(&[b"FLUSHALL"]).repeat(4096), Repeat);
    let (evidence, crowds) = (
        Counter("received_bytes_total", 256 * KIB),
        [crowd.reading(Fast(16 * KIB))],
    );
    Load {
        deletes_keys: true,
        ..Load::new(Example::Kv, "flushall", evidence, crowds)
    }
}

fn queued_files() -> Load {
    let get = |file| Exchange::get(&format!("/{file}"), 1, Content::exactly("")).request;
    // Each crowd begins with another file, since simultaneous requests for one file share a descriptor.
    let crowd = |first| {
        let files = (first..FILES).chain(0..first);
        Crowd::of(3).sending(Vec::from_iter(files.flat_map(get)), Repeat)
    };
    Load::new(
        Example::Http,
        "queued-files",
        Descriptors,
        Vec::from_iter((0..FILES).map(crowd)),
    )
}
