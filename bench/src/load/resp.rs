//! The requests of a key-value store's clients in RESP2, and the replies that they must get.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;

use super::{Exchange, Payloads, Plan};

pub const STORE_CLIENTS: usize = 50;
pub const VALUE_SIZE: usize = 32;

const CHANNEL: &[u8] = b"news";
const MESSAGE_SIZE: usize = 64;
/// Bursts are made beforehand, and so many pass before one repeats.
const DISTINCT: usize = 7;

/// Each client first sets all its keys. Then it sends pipelines of GET and SET, half of each, on
/// keys taken at random. No other client touches these, so it knows every reply.
pub fn store(keys: usize, depth: usize) -> Plan {
    let mut owners: Vec<_> = (0..STORE_CLIENTS).map(|_| Vec::new()).collect();
    let mut payloads = Payloads::new(VALUE_SIZE);
    let (hasher, mut draws) = (BuildHasherDefault::<DefaultHasher>::default(), 0_u64);
    let share = keys / STORE_CLIENTS;

    Plan::new(STORE_CLIENTS, move |client| {
        let values: &mut Vec<&[u8]> = &mut owners[client];
        let key = |index| format!("key:{:07}", client * share + index).into_bytes();
        let mut pipeline = Pipeline::default();
        if values.is_empty() {
            values.resize_with(share, || payloads.fresh());
            for (index, value) in values.iter().enumerate() {
                pipeline.set(&key(index), value);
            }
            return pipeline.finish(share);
        }
        for _ in 0..depth {
            draws += 1;
            let draw = hasher.hash_one(draws) as usize;
            let index = draw / 2 % share;
            if draw.is_multiple_of(2) {
                values[index] = payloads.fresh();
                pipeline.set(&key(index), values[index]);
            } else {
                array(&mut pipeline.request, &[b"GET", &key(index)]);
                bulk(&mut pipeline.reply, values[index]);
            }
        }
        pipeline.finish(depth)
    })
}

/// The last client publishes, so that it is opened once all others have subscribed.
pub fn publish(subscribers: usize, burst: usize) -> Plan {
    let mut payloads = Payloads::new(MESSAGE_SIZE);
    let mut make_burst = || {
        let (mut publisher, mut subscriber) = (Pipeline::default(), Pipeline::default());
        for message in (0..burst).map(|_| payloads.fresh()) {
            array(&mut publisher.request, &[b"PUBLISH", CHANNEL, message]);
            number(&mut publisher.reply, ':', subscribers);
            array(&mut subscriber.reply, &[b"message", CHANNEL, message]);
        }
        (publisher.finish(0), subscriber.finish(burst))
    };
    let bursts: Vec<_> = (0..DISTINCT).map(|_| make_burst()).collect();

    let mut turns = vec![0; subscribers + 1];
    let script = move |client: usize| {
        turns[client] += 1;
        let (publishing, receiving) = &bursts[turns[client] % DISTINCT];
        match (turns[client], client == subscribers) {
            (1, false) => subscribe(),
            (1, true) => Exchange::new("*1\r\n$4\r\nPING\r\n", "+PONG\r\n", 0),
            (_, false) => receiving.clone(),
            (_, true) => publishing.clone(),
        }
    };
    Plan {
        lockstep: true,
        ..Plan::new(subscribers + 1, script)
    }
}

pub fn echo(text: &[u8]) -> Exchange {
    let mut pipeline = Pipeline::default();
    array(&mut pipeline.request, &[b"ECHO", text]);
    bulk(&mut pipeline.reply, text);
    pipeline.finish(1)
}

fn subscribe() -> Exchange {
    let mut pipeline = Pipeline::default();
    array(&mut pipeline.request, &[b"SUBSCRIBE", CHANNEL]);
    number(&mut pipeline.reply, '*', 3);
    bulk(&mut pipeline.reply, b"subscribe");
    bulk(&mut pipeline.reply, CHANNEL);
    number(&mut pipeline.reply, ':', 1);
    pipeline.finish(0)
}

#[derive(Default)]
struct Pipeline {
    request: Vec<u8>,
    reply: Vec<u8>,
}

impl Pipeline {
    fn set(&mut self, key: &[u8], value: &[u8]) {
        array(&mut self.request, &[b"SET", key, value]);
        self.reply.extend(b"+OK\r\n");
    }

    fn finish(self, operations: usize) -> Exchange {
        Exchange::new(self.request, self.reply, operations)
    }
}

fn array(output: &mut Vec<u8>, words: &[&[u8]]) {
    number(output, '*', words.len());
    words.iter().for_each(|word| bulk(output, word));
}

fn bulk(output: &mut Vec<u8>, word: &[u8]) {
    number(output, '$', word.len());
    output.extend(word);
    output.extend(b"\r\n");
}

fn number(output: &mut Vec<u8>, kind: char, number: usize) {
    write!(output, "{kind}{number}\r\n").expect("a Vec takes any write");
}
