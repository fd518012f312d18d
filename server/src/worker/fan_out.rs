//! Writing published messages to a worker's subscribers.

use super::state::WorkerContext;
use super::subscriptions::WhenBehind;
use super::{memory, pacing};
use crate::conn::{CloseReason, ConnId, backlog, failure, send};
use crate::shared::topics::{Delivery, LARGE_MESSAGE, Message};
use bytes::Bytes;
use std::mem;
use std::time::Duration;

/// Small messages in a row are joined up to this size, and queued for each subscriber in one step.
const MAX_BURST: usize = 32 << 10;
/// How long a subscriber that is reading may stay beyond its limit.
const GRACE: Duration = Duration::from_millis(250);
/// The vector for deliveries keeps room for this many.
const KEPT_DELIVERIES: usize = 4096;

/// Messages that follow one another in one topic, and leave out the same subscriber.
struct Burst<'a> {
    deliveries: &'a [Delivery],
    /// The number of the first.
    number: u64,
    except: Option<ConnId>,
    bytes: Bytes,
}

/// Delivers what this worker has published. The others announce what they publish.
#[inline(always)]
pub(super) fn deliver_own(w: &mut WorkerContext) {
    if w.state.outboxes.take_own_deliveries() {
        deliver(w);
    }
}

/// Runs between callbacks.
#[inline]
pub(super) fn deliver(w: &mut WorkerContext) {
    if w.state.shared.status.topics().has_deliveries(w.state.index) {
        deliver_all(w);
    }
}

/// Gives one subscriber its messages ahead of the others, who get theirs in bursts later. The deliveries
/// before the number `from` have been looked at. Returns that number for the next call.
pub(super) fn deliver_to_one(w: &mut WorkerContext, index: usize, from: u64) -> u64 {
    let mut own = mem::take(&mut w.state.turn.deliveries);
    let (state, id) = (&mut *w.state, w.table[index].id());
    let inbox = state.shared.status.topics().inbox(state.index);
    let (first, end) = (inbox.first(), inbox.end());
    for number in from.max(first)..end {
        let Delivery { key, message } = &inbox.deliveries[(number - first) as usize];
        let subscriber = state.subscriptions.find(index, *key);
        if let Some(subscriber) = subscriber.filter(|subscriber| subscriber.since <= number) {
            subscriber.since = number + 1;
            let message = message.clone().filter(|message| message.except != Some(id));
            own.push(Delivery { key: *key, message });
        }
    }
    drop(inbox);
    for Delivery { key, message } in own.drain(..) {
        let policy = w
            .state
            .subscriptions
            .find(index, key)
            .map(|one| one.when_behind);
        if let Some((message, when_behind)) = message.zip(policy) {
            write(w, index, (Some(key), when_behind), &message.bytes, 1);
        }
    }
    w.state.turn.deliveries = own;
    if w.table.has_follow_up() {
        flush_and_review(w);
    }
    end
}

#[inline(never)]
fn deliver_all(w: &mut WorkerContext) {
    let mut deliveries = mem::take(&mut w.state.turn.deliveries);
    let mut number =
        (w.state.shared.status.topics()).take_deliveries(w.state.index, &mut deliveries);
    for run in deliveries.chunk_by(|a, b| a.key == b.key) {
        let mut rest = run;
        while !rest.is_empty() {
            let burst = Burst::first_of(rest, number);
            write_to_all(w, run[0].key, &burst);
            rest = &rest[burst.deliveries.len()..];
            number += burst.deliveries.len() as u64;
        }
        pacing::after_delivery(w, run);
    }
    deliveries.clear();
    deliveries.shrink_to(KEPT_DELIVERIES);
    w.state.turn.deliveries = deliveries;
}

impl<'a> Burst<'a> {
    fn first_of(run: &'a [Delivery], number: u64) -> Self {
        let except = run[0].message.as_ref().and_then(|first| first.except);
        let mut len = 0;
        let fits = |delivery: &&Delivery| {
            delivery.message.as_ref().is_some_and(|message| {
                len += message.bytes.len();
                message.bytes.len() < LARGE_MESSAGE && len <= MAX_BURST && message.except == except
            })
        };
        let deliveries = &run[..run.iter().take_while(fits).count().max(1)];
        Self {
            deliveries,
            number,
            except,
            bytes: join(deliveries),
        }
    }
}

fn join(deliveries: &[Delivery]) -> Bytes {
    let messages = || deliveries.iter().filter_map(|one| one.message.as_deref());
    if let [
        Delivery {
            message: Some(only),
            ..
        },
    ] = deliveries
    {
        return only.bytes.clone();
    }
    let mut joined = Vec::with_capacity(messages().map(|one| one.bytes.len()).sum());
    messages().for_each(|one: &Message| joined.extend_from_slice(&one.bytes));
    joined.into()
}

fn write_to_all(w: &mut WorkerContext, key: u32, burst: &Burst) {
    let topic = w.state.subscriptions.topic_mut(key);
    let Some(topic) = topic.filter(|_| !burst.bytes.is_empty()) else {
        return;
    };
    // Nothing below changes a subscription, so the list can be put back as it was.
    let subscribers = mem::take(&mut topic.subscribers);
    for subscriber in &subscribers {
        let (index, subscription) = (
            subscriber.slot as usize,
            (Some(key), subscriber.when_behind),
        );
        match subscriber.since.saturating_sub(burst.number) as usize {
            _ if Some(w.table[index].id()) == burst.except => {}
            0 => write(w, index, subscription, &burst.bytes, burst.deliveries.len()),
            missed if missed < burst.deliveries.len() => {
                let rest = &burst.deliveries[missed..];
                write(w, index, subscription, &join(rest), rest.len());
            }
            _ => {}
        }
        if w.table.has_follow_up() {
            flush_and_review(w);
        }
    }
    if let Some(topic) = w.state.subscriptions.topic_mut(key) {
        topic.subscribers = subscribers;
    }
}

#[inline(never)]
fn flush_and_review(w: &mut WorkerContext) {
    w.table.flush_requested(&[], w.lp.now());
    // Pacing alone decides whether a topic's subscribers hold up its publishers.
    w.table.cx_mut().memory.take_overfill();
    if w.table.cx().memory.needs_review() {
        memory::review(w, &[]);
    }
}

/// The key of a topic, unless its messages were kept during a move, and the subscriber's policy.
type Subscription = (Option<u32>, WhenBehind);

/// Queues `bytes`, which are this many `messages`, unless the subscriber is too far behind.
#[inline(always)]
pub(super) fn write(
    w: &mut WorkerContext,
    index: usize,
    subscription: Subscription,
    bytes: &Bytes,
    messages: usize,
) {
    let conn = &w.table[index];
    if conn.takes_output()
        && !(backlog::has_left_over(conn) && apply_policy(w, index, subscription, messages))
    {
        let (conn, cx) = w.table.mark_dirty(index);
        send::write_published(conn, bytes, cx);
    }
}

/// For a subscriber whose output waits for its peer. True if it is too far behind to get more.
#[inline(never)]
fn apply_policy(
    w: &mut WorkerContext,
    index: usize,
    (key, when_behind): Subscription,
    messages: usize,
) -> bool {
    let usage = w.state.budget.usage;
    let (conn, cx) = (&w.table[index], w.table.cx());
    let (mut limit, mut grace) = (pacing::most_behind(conn, cx, usage), GRACE);
    let paced = key.filter(|&key| w.state.pacing.is_pacing(key));
    if usage.is_scarce() && paced.is_none() {
        (limit, grace) = (limit.min(conn.high_water(cx)), Duration::ZERO);
    }
    // What was under way when the publishers were paused must not count against their readers.
    let topic = paced.and_then(|key| w.state.subscriptions.topic(key));
    let is_spared = topic.is_some_and(|topic| !topic.has_outlasted_pause);
    let (conn, cx) = w.table.mark_dirty(index);
    if !backlog::is_too_far_behind(conn, limit, grace, w.lp.now()) || is_spared {
        return false;
    }
    match when_behind {
        WhenBehind::Close => failure::abort(conn, CloseReason::SlowConsumer, cx),
        WhenBehind::Drop => {
            w.state.subscriptions.count_dropped(index, messages as u64);
            w.state.stats.dropped_messages.add(messages as u64);
        }
    }
    true
}
