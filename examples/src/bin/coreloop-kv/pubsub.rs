//! Channels. Each worker knows its own subscribers, and a message goes to every worker.

use crate::command::Part;
use crate::reply::{Out, Outcome, Protocol};
use crate::request::Arg;
use crate::{Client, Kv};
use coreloop::{Conn, ConnId, Worker};
use std::collections::{BTreeMap, HashMap};

#[derive(Default)]
pub(crate) struct Channels(HashMap<Vec<u8>, BTreeMap<ConnId, Protocol>>);

impl Channels {
    /// Adds a subscriber, or changes the protocol of one.
    pub(crate) fn join(&mut self, channel: &[u8], id: ConnId, protocol: Protocol) {
        let members = self.0.entry(channel.to_vec()).or_default();
        members.insert(id, protocol);
    }

    pub(crate) fn leave(&mut self, channel: &[u8], id: ConnId) {
        if self
            .0
            .get_mut(channel)
            .is_some_and(|members| members.remove(&id).is_some() && members.is_empty())
        {
            self.0.remove(channel);
        }
    }
}

/// Writing never waits. The toolkit drops a subscriber who falls too far behind.
pub(crate) fn publish(kv: &mut Kv, worker: &mut Worker<Kv>, args: &[Arg]) -> Outcome<Part> {
    let Some(members) = kv.channels.0.get(&args[1][..]) else {
        return Part::counting(0);
    };
    let encode = |protocol| {
        let mut message = Out::new(protocol);
        message.push(3);
        [b"message", &args[1][..], &args[2]]
            .iter()
            .for_each(|part| message.string(part));
        message.into_bytes()
    };
    // The message is encoded once for each protocol in use, and shared by its subscribers.
    let (mut resp2, mut resp3) = (None, None);
    for (&id, &protocol) in members {
        let message = match protocol {
            Protocol::Resp2 => &mut resp2,
            Protocol::Resp3 => &mut resp3,
        };
        if let Ok(mut stream) = worker.stream(id) {
            stream.write_shared(message.get_or_insert_with(|| encode(protocol)));
        }
    }
    Part::counting(members.len())
}

pub(crate) fn subscribe(
    kv: &mut Kv,
    conn: &mut Conn<Kv>,
    client: &mut Client,
    args: &[Arg],
    out: &mut Out,
) -> Outcome {
    for channel in &args[1..] {
        kv.channels.join(channel, conn.id(), client.protocol);
        client.channels.insert(channel.to_vec());
        confirm("subscribe", Some(channel), client, out);
    }
    Ok(())
}

pub(crate) fn unsubscribe(
    kv: &mut Kv,
    conn: &mut Conn<Kv>,
    client: &mut Client,
    args: &[Arg],
    out: &mut Out,
) -> Outcome {
    let channels: Vec<_> = match &args[1..] {
        [] => client.channels.iter().cloned().collect(),
        named => named.iter().map(|channel| channel.to_vec()).collect(),
    };
    if channels.is_empty() {
        confirm("unsubscribe", None, client, out);
    }
    for channel in &channels {
        kv.channels.leave(channel, conn.id());
        client.channels.remove(channel);
        confirm("unsubscribe", Some(channel), client, out);
    }
    Ok(())
}

/// There are no patterns to leave, but client libraries send this when they stop listening.
pub(crate) fn punsubscribe(
    _: &mut Kv,
    _: &mut Conn<Kv>,
    client: &mut Client,
    args: &[Arg],
    out: &mut Out,
) -> Outcome {
    if args.len() == 1 {
        confirm("punsubscribe", None, client, out);
    }
    for pattern in &args[1..] {
        confirm("punsubscribe", Some(pattern), client, out);
    }
    Ok(())
}

fn confirm(what: &str, channel: Option<&[u8]>, client: &Client, out: &mut Out) {
    out.push(3);
    out.string(what);
    out.string_or_nil(channel);
    out.integer(client.channels.len());
}
