//! Subscribing and publishing, and taking a connection's subscriptions along when it moves.

use super::fan_out;
use super::state::{WorkerContext, WorkerState};
use super::subscriptions::{Subscriber, WhenBehind};
use crate::conn::{Connection, Flags, FollowUp};
use crate::shared::topics::{InTransit, MAX_NAME, Message, Name, Shard, TopicError};
use bytes::Bytes;
use std::sync::Arc;

/// Each connection can have subscriptions of this many bytes, however many the others have.
const GUARANTEED_BYTES: usize = 1 << 10;

/// False if the connection subscribes already, in which case only `when_behind` changes.
pub(crate) fn subscribe(
    w: &mut WorkerContext,
    index: usize,
    name: &[u8],
    when_behind: WhenBehind,
) -> Result<bool, TopicError> {
    check_name(name)?;
    let shared = w.state.shared.clone();
    let mut shard = shared.status.topics().shard(name);
    let key = shard.key(name, w.state.index);
    if let Some(present) = key.and_then(|key| w.state.subscriptions.find(index, key)) {
        present.when_behind = when_behind;
        return Ok(false);
    }
    // One connection can take no more than it leaves for the others.
    let bytes = w.state.subscriptions.bytes_with(index, name);
    if bytes > GUARANTEED_BYTES && bytes > shared.budget.room_for_subscriptions() {
        return Err(TopicError::TooManySubscriptions);
    }
    join(w, &mut shard, index, name, when_behind);
    publish_counts(w);
    Ok(true)
}

/// For a subscription that an upgrade has kept, which no limit refuses.
#[cfg(feature = "upgrade")]
pub(super) fn resubscribe(
    w: &mut WorkerContext,
    index: usize,
    name: &[u8],
    when_behind: WhenBehind,
) {
    let shared = w.state.shared.clone();
    join(
        w,
        &mut shared.status.topics().shard(name),
        index,
        name,
        when_behind,
    );
    publish_counts(w);
}

fn join(
    w: &mut WorkerContext,
    shard: &mut Shard,
    index: usize,
    name: &[u8],
    when_behind: WhenBehind,
) {
    let worker = w.state.index;
    let subscriber = Subscriber {
        slot: index as u32,
        when_behind,
        since: w.state.shared.status.topics().inbox(worker).end(),
    };
    let (name, key) = (w.state.subscriptions).add(name, shard.key(name, worker), subscriber);
    shard.join(name, worker, key);
    w.table.mark_dirty(index).0.set(Flags::SUBSCRIBED, true);
}

pub(crate) fn is_subscribed(state: &WorkerState, conn: &Connection, name: &[u8]) -> bool {
    let key = || (state.shared.status.topics().shard(name)).key(name, state.index);
    let key = conn.has(Flags::SUBSCRIBED).then(key).flatten();
    key.is_some_and(|key| state.subscriptions.contains(conn.id().index(), key))
}

pub(crate) fn unsubscribe(w: &mut WorkerContext, index: usize, name: &[u8]) -> bool {
    let mut shard = w.state.shared.status.topics().shard(name);
    let key = shard.key(name, w.state.index);
    let removed = key.and_then(|key| w.state.subscriptions.remove(index, key));
    if removed.is_some() {
        shard.leave(name, w.state.index);
    }
    drop(shard);
    publish_counts(w);
    removed.is_some()
}

/// For a connection that has ended.
#[inline]
pub(super) fn unsubscribe_all(w: &mut WorkerContext, index: usize) {
    if !w.table.mark_dirty(index).0.set(Flags::SUBSCRIBED, false) {
        return;
    }
    for key in Vec::from_iter(w.state.subscriptions.keys(index)) {
        if let Some((name, _)) = w.state.subscriptions.remove(index, key) {
            let mut shard = w.state.shared.status.topics().shard(&name);
            shard.leave(&name, w.state.index);
        }
    }
    w.state.subscriptions.forget(index);
    publish_counts(w);
}

fn publish_counts(w: &WorkerContext) {
    let (state, subscriptions) = (&*w.state, &w.state.subscriptions);
    (state.shared.budget).set_subscription_bytes(state.index, subscriptions.bytes());
    state.stats.subscriptions.set(subscriptions.count() as u64);
}

pub(crate) fn check_name(name: &[u8]) -> Result<(), TopicError> {
    (name.len() <= MAX_NAME)
        .then_some(())
        .ok_or(TopicError::NameTooLong)
}

/// Returns the number of subscribers, without the connection in the slot `except`.
pub(crate) fn publish(
    w: &mut WorkerContext,
    name: &[u8],
    bytes: Bytes,
    except: Option<usize>,
) -> Result<usize, TopicError> {
    check_name(name)?;
    let except = except
        .filter(|&index| is_subscribed(w.state, &w.table[index], name))
        .map(|index| w.table[index].id());
    // A connection that publishes to itself gets the message before its next frame is served.
    let reading = w
        .state
        .outboxes
        .causes
        .reading()
        .filter(|_| except.is_none());
    if reading.is_some_and(|id| is_subscribed(w.state, &w.table[id.index()], name)) {
        w.table.cx_mut().follow_up |= FollowUp::MESSAGES;
    }
    let (state, memory) = (&mut *w.state, &mut w.table.cx_mut().memory);
    let cause = state.outboxes.causes.count_message(bytes.len());
    let (view, topics) = (&state.budget, state.shared.status.topics());
    if cause.is_none()
        && view.usage.total + memory.used().saturating_sub(view.used) >= view.usage.max
    {
        return Err(TopicError::Full);
    }
    let message = || Message::new(bytes, except, cause, (&topics.registry, memory.account()));
    let wake = |worker, _| state.outboxes.announce_deliveries(worker);
    let subscribers = topics.publish(name, memory.account(), message, wake);
    memory.check();
    Ok(subscribers - usize::from(except.is_some()))
}

/// The subscriptions of a connection between two workers.
pub(super) struct MovingSubscriptions {
    topics: Vec<(Name, WhenBehind)>,
    dropped: u64,
    mail: Arc<InTransit>,
}

/// From now on the connection's messages are kept for it, those in this worker's inbox included.
pub(super) fn depart(w: &mut WorkerContext, index: usize) -> Option<MovingSubscriptions> {
    if !w.table[index].has(Flags::SUBSCRIBED) {
        return None;
    }
    let (state, account) = (&mut *w.state, w.table.cx().memory.account());
    let (directory, subscriptions) = (state.shared.status.topics(), &mut state.subscriptions);
    let mail = Arc::new(InTransit::new(w.table[index].id()));
    let mut shards = directory.all_shards();
    let inbox = directory.inbox(state.index);
    for (delivery, number) in inbox.deliveries.iter().zip(inbox.first()..) {
        let subscriber = subscriptions.find(index, delivery.key);
        if let Some(message) = &delivery.message
            && let Some(subscriber) = subscriber.filter(|subscriber| subscriber.since <= number)
        {
            let may_drop = subscriber.when_behind == WhenBehind::Drop;
            mail.add(message, may_drop, &directory.registry, account);
        }
    }
    let (mut topics, dropped) = (Vec::new(), subscriptions.dropped(index));
    for key in Vec::from_iter(subscriptions.keys(index)) {
        if let Some((name, subscriber)) = subscriptions.remove(index, key) {
            shards
                .of(&name)
                .in_transit(&name)
                .push((mail.clone(), subscriber.when_behind == WhenBehind::Drop));
            shards.of(&name).leave(&name, state.index);
            topics.push((name, subscriber.when_behind));
        }
    }
    subscriptions.forget(index);
    drop((inbox, shards));
    publish_counts(w);
    Some(MovingSubscriptions {
        topics,
        dropped,
        mail,
    })
}

pub(super) fn arrive(w: &mut WorkerContext, index: usize, moving: MovingSubscriptions) {
    let shared = w.state.shared.clone();
    let mut shards = shared.status.topics().all_shards();
    for (name, when_behind) in moving.topics {
        let shard = shards.of(&name);
        join(w, shard, index, &name, when_behind);
        shard
            .in_transit(&name)
            .retain(|(other, _)| !Arc::ptr_eq(other, &moving.mail));
    }
    drop(shards);
    w.state.subscriptions.count_dropped(index, moving.dropped);
    publish_counts(w);
    for (message, may_drop) in moving.mail.take() {
        let when_behind = if may_drop {
            WhenBehind::Drop
        } else {
            WhenBehind::Close
        };
        fan_out::write(w, index, (None, when_behind), &message, 1);
    }
}
