//! Channels, as topics. A message looks different in RESP2 and RESP3, so each channel has a topic for each.

use crate::reply::{Out, Outcome, Protocol};
use crate::request::Arg;
use crate::{Client, Kv};
use coreloop::{Bytes, Conn, TopicError};
use smallvec::SmallVec;

fn topic(channel: &[u8], protocol: Protocol) -> SmallVec<[u8; 64]> {
    let mut topic = SmallVec::from_slice(&[protocol as u8]);
    topic.extend_from_slice(channel);
    topic
}

fn channels(conn: &Conn<Kv>) -> Vec<Vec<u8>> {
    conn.subscriptions()
        .map(|topic| topic[1..].to_vec())
        .collect()
}

pub(crate) fn publish(conn: &mut Conn<Kv>, _: &mut Client, args: &[Arg], out: &mut Out) -> Outcome {
    let mut receivers = 0;
    for protocol in [Protocol::Resp2, Protocol::Resp3] {
        let topic = topic(&args[1], protocol);
        if conn.worker().subscriber_count(&topic) > 0 {
            let mut message = Out::new(Vec::new(), protocol);
            message.push(3);
            [b"message", &args[1][..], &args[2]]
                .iter()
                .for_each(|part| message.string(part));
            let message = Bytes::from(message.into_inner().into_boxed_slice());
            // As in Redis, a client gets its own message before the reply.
            if conn.is_subscribed(&topic) {
                conn.write_shared(&message);
                receivers += 1;
            }
            receivers += conn
                .publish_to_others(topic, message)
                .map_err(|why| why.to_string())?;
        }
    }
    out.integer(receivers);
    Ok(())
}

pub(crate) fn subscribe(
    conn: &mut Conn<Kv>,
    client: &mut Client,
    args: &[Arg],
    out: &mut Out,
) -> Outcome {
    for channel in &args[1..] {
        let is_new = conn.subscribe(topic(channel, client.protocol));
        client.channels += usize::from(is_new.map_err(|why| why.to_string())?);
        confirm("subscribe", Some(channel), client, out);
    }
    Ok(())
}

pub(crate) fn unsubscribe(
    conn: &mut Conn<Kv>,
    client: &mut Client,
    args: &[Arg],
    out: &mut Out,
) -> Outcome {
    let channels: Vec<_> = match &args[1..] {
        [] => channels(conn),
        named => named.iter().map(|channel| channel.to_vec()).collect(),
    };
    if channels.is_empty() {
        confirm("unsubscribe", None, client, out);
    }
    for channel in &channels {
        client.channels -= usize::from(conn.unsubscribe(topic(channel, client.protocol)));
        confirm("unsubscribe", Some(channel), client, out);
    }
    Ok(())
}

/// Moves a client's subscriptions to the topics of another protocol.
pub(crate) fn change_protocol(
    conn: &mut Conn<Kv>,
    old: Protocol,
    new: Protocol,
) -> Result<(), TopicError> {
    for channel in channels(conn).iter().filter(|_| old != new) {
        conn.unsubscribe(topic(channel, old));
        conn.subscribe(topic(channel, new))?;
    }
    Ok(())
}

/// There are no patterns to leave, but client libraries send this when they stop listening.
pub(crate) fn punsubscribe(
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
    out.integer(client.channels);
}
