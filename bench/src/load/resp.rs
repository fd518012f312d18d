//! The requests of a key-value store's clients in RESP2, and the replies that they must get.

use std::io::Write;

use super::{Exchange, Payloads, Plan};

pub const STORE_CLIENTS: usize = 50;
pub const VALUE_SIZE: usize = 32;

const LARGE_KEYS: usize = 16;
const OK: &[u8] = b"+OK\r\n";
const CHANNEL: &[u8] = b"news";
const MESSAGE_SIZE: usize = 64;
/// Bursts are made beforehand, and so many pass before one repeats.
const DISTINCT: usize = 7;

/// Each client first sets all its keys. Then it sends pipelines of GET and SET, half of each, on
/// keys taken at random. No other client touches these, so it knows every reply.
pub fn store(keys: usize, depth: usize) -> Plan {
    on_own_keys(keys, depth, |pipeline, keys| {
        let index = keys.pick();
        if keys.random.bool() {
            pipeline.set(&keys.name(index), keys.renew(index));
        } else {
            pipeline.get(&keys.name(index), keys.values[index]);
        }
    })
}

/// Like [`store`], but each command is an MSET of `pairs` keys.
pub fn mset(keys: usize, depth: usize, pairs: usize) -> Plan {
    on_own_keys(keys, depth, move |pipeline, keys| {
        number(&mut pipeline.request, '*', 1 + 2 * pairs);
        bulk(&mut pipeline.request, b"MSET");
        for _ in 0..pairs {
            let index = keys.pick();
            bulk(&mut pipeline.request, &keys.name(index));
            bulk(&mut pipeline.request, keys.renew(index));
        }
        pipeline.reply.extend(OK);
    })
}

/// After setting all its keys, each client sends pipelines of `depth` commands that `add` makes.
fn on_own_keys(
    keys: usize,
    depth: usize,
    add: impl Fn(&mut Pipeline, &mut OwnKeys) + 'static,
) -> Plan {
    let share = keys / STORE_CLIENTS;
    let own_keys = |client| OwnKeys {
        first: client * share,
        values: Vec::new(),
        payloads: Payloads::new(VALUE_SIZE).shifted(client * share),
        random: fastrand::Rng::with_seed(client as u64),
    };
    let mut owners = Vec::from_iter((0..STORE_CLIENTS).map(own_keys));

    Plan::new(STORE_CLIENTS, move |client| {
        let (keys, mut pipeline) = (&mut owners[client], Pipeline::default());
        if keys.values.is_empty() {
            keys.values.resize(share, &[]);
            (0..share).for_each(|index| pipeline.set(&keys.name(index), keys.renew(index)));
            return pipeline.finish(share);
        }
        (0..depth).for_each(|_| add(&mut pipeline, keys));
        pipeline.finish(depth)
    })
}

/// The keys that only one client touches, and their present values.
struct OwnKeys {
    first: usize,
    values: Vec<&'static [u8]>,
    payloads: Payloads,
    random: fastrand::Rng,
}

impl OwnKeys {
    fn pick(&mut self) -> usize {
        self.random.usize(..self.values.len())
    }

    /// Formats by hand, since the generator must keep up with a store that takes ten keys at once.
    fn name(&self, index: usize) -> [u8; 11] {
        let (mut name, mut number) = (*b"key:0000000", self.first + index);
        for digit in name[4..].iter_mut().rev() {
            *digit += (number % 10) as u8;
            number /= 10;
        }
        name
    }

    fn renew(&mut self, index: usize) -> &'static [u8] {
        self.values[index] = self.payloads.fresh();
        self.values[index]
    }
}

#[derive(Clone, Copy)]
pub enum Access {
    Set,
    Get,
}

/// Commands on a few keys with values of `size` bytes, which all clients take in turn. Each key has
/// a value of its own, always the same, and a client begins by setting one and reading it back.
pub fn large_values(access: Access, size: usize) -> Plan {
    let mut payloads = Payloads::new(size);
    let exchanges_for = |index| {
        let (key, value) = (format!("key:{index:07}").into_bytes(), payloads.fresh());
        let [mut first, mut later] = <[Pipeline; 2]>::default();
        first.set(&key, value);
        first.get(&key, value);
        match access {
            Access::Set => later.set(&key, value),
            Access::Get => later.get(&key, value),
        }
        [first.finish(2), later.finish(1)]
    };
    let exchanges = Vec::from_iter((0..LARGE_KEYS).map(exchanges_for));
    let mut turns = [0; STORE_CLIENTS];
    Plan::new(STORE_CLIENTS, move |client| {
        let turn = turns[client];
        turns[client] += 1;
        exchanges[(client + turn) % LARGE_KEYS][turn.min(1)].clone()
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
            (1, false) => subscribe([CHANNEL.into()], 0),
            (1, true) => ping(),
            (_, false) => receiving.clone(),
            (_, true) => publishing.clone(),
        }
    };
    Plan {
        lockstep: true,
        ..Plan::new(subscribers + 1, script)
    }
}

/// Subscribers, and how many topics each has.
#[derive(Clone, Copy)]
pub struct Subscriptions {
    pub subscribers: usize,
    /// Each subscriber has `batches` times `per_batch` topics.
    pub batches: usize,
    pub per_batch: usize,
    /// All subscribers have the same topics. Otherwise each has its own.
    pub is_shared: bool,
}

/// After a PING, each subscriber has one exchange per batch in which it subscribes, and then one
/// per batch in which the last client publishes once to each topic.
pub fn topics(shape: Subscriptions) -> Plan {
    const MESSAGE: &[u8] = &[b'm'; MESSAGE_SIZE];
    let (subscribers, batches) = (shape.subscribers, shape.batches);
    let owners = if shape.is_shared { 1 } else { subscribers };
    let names = move |client: usize, batch: usize| {
        let first = (client % owners * batches + batch) * shape.per_batch;
        (first..first + shape.per_batch).map(|index| format!("topic:{index:07}").into_bytes())
    };
    let mut turns = vec![0_usize; subscribers + 1];
    Plan::new(subscribers + 1, move |client| {
        turns[client] += 1;
        let Some(step) = turns[client].checked_sub(2) else {
            return ping();
        };
        let (batch, mut pipeline) = (step % batches, Pipeline::default());
        match (step < batches, client < subscribers) {
            (true, true) => return subscribe(names(client, batch), batch * shape.per_batch),
            (true, false) => return ping(),
            (false, true) => names(client, batch)
                .for_each(|name| array(&mut pipeline.reply, &[b"message", &name, MESSAGE])),
            (false, false) => {
                for name in (0..owners).flat_map(|owner| names(owner, batch)) {
                    array(&mut pipeline.request, &[b"PUBLISH", &name, MESSAGE]);
                    number(&mut pipeline.reply, ':', subscribers / owners);
                }
            }
        }
        pipeline.finish(0)
    })
}

pub fn command(words: &[&[u8]]) -> Vec<u8> {
    let mut request = Vec::new();
    array(&mut request, words);
    request
}

pub fn echo(text: &[u8]) -> Exchange {
    let mut pipeline = Pipeline::default();
    array(&mut pipeline.request, &[b"ECHO", text]);
    bulk(&mut pipeline.reply, text);
    pipeline.finish(1)
}

fn ping() -> Exchange {
    Exchange::new(command(&[b"PING"]), "+PONG\r\n", 0)
}

/// For a client that has `earlier` subscriptions already.
fn subscribe(channels: impl IntoIterator<Item = Vec<u8>>, earlier: usize) -> Exchange {
    let mut pipeline = Pipeline::default();
    for (channel, count) in channels.into_iter().zip(earlier + 1..) {
        array(&mut pipeline.request, &[b"SUBSCRIBE", &channel]);
        number(&mut pipeline.reply, '*', 3);
        bulk(&mut pipeline.reply, b"subscribe");
        bulk(&mut pipeline.reply, &channel);
        number(&mut pipeline.reply, ':', count);
    }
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
        self.reply.extend(OK);
    }

    fn get(&mut self, key: &[u8], value: &[u8]) {
        array(&mut self.request, &[b"GET", key]);
        bulk(&mut self.reply, value);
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
