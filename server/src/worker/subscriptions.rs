//! Which of a worker's connections subscribe to which topics. Each change takes constant time.

use crate::shared::topics::{Name, Readers};
use rustc_hash::FxHashMap;
use slab::Slab;

/// About the memory of a topic on one worker, apart from its name, and that of one subscription.
const TOPIC_BYTES: usize = 256;
const SUBSCRIPTION_BYTES: usize = 40;

/// What becomes of a subscriber that falls too far behind its topic.
///
/// A subscriber is too far behind if a message comes while `limits.max_write_buffer` of output still
/// waits for it, or a quarter of `limits.max_buffered` if that is less. A subscriber that is reading
/// has 250 ms to catch up.
///
/// ```
/// # use doctest::*;
/// # let server = server_with("limits.max_write_buffer = '1MiB'");
/// let viewer = server.connect();
/// let id = server.with(0, |_, worker| worker.connections()[0]);
/// server.with(0, |_, worker| worker.with(id, |conn, _| conn.subscribe_with("video", WhenBehind::Drop)))??;
///
/// viewer.stop_reading();
/// for _ in 0..10 {
///     server.with(0, |_, worker| worker.publish("video", vec![0; 500_000]))?;
///     server.advance(Duration::from_secs(1));
/// }
/// assert!(server.with(0, |_, worker| worker.with(id, |conn, _| conn.dropped_messages()))? > 0);
/// assert_eq!(viewer.status(), Status::Open);
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenBehind {
    /// Its connection is reset, as a [`SlowConsumer`](crate::CloseReason::SlowConsumer). So a
    /// subscriber never misses a message without noticing.
    #[default]
    Close,
    /// It misses whole messages until it has room again.
    /// [`dropped_messages`](crate::Conn::dropped_messages) counts those.
    Drop,
}

#[derive(Clone, Copy)]
pub(super) struct Subscriber {
    pub(super) slot: u32,
    pub(super) when_behind: WhenBehind,
    /// The number of the first delivery that is for this subscriber.
    pub(super) since: u64,
}

pub(super) struct LocalTopic {
    pub(super) name: Name,
    pub(super) subscribers: Vec<Subscriber>,
    /// What the worker has last told the directory.
    pub(super) readers: Readers,
    /// A publisher has waited as long as it has to, and the subscribers have been behind ever since.
    pub(super) has_outlasted_pause: bool,
}

#[derive(Default)]
struct OfConnection {
    /// For the key of each of its topics, the connection's position among that topic's subscribers.
    positions: FxHashMap<u32, u32>,
    /// What its subscriptions would take if nobody shared its topics.
    bytes: usize,
    dropped: u64,
}

#[derive(Default)]
pub(crate) struct Subscriptions {
    topics: Slab<LocalTopic>,
    by_slot: FxHashMap<usize, OfConnection>,
    bytes: usize,
    count: usize,
}

impl Subscriptions {
    /// The memory that they all take.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// What a connection's subscriptions would take with one more, to a topic of this name.
    pub(super) fn bytes_with(&self, slot: usize, name: &[u8]) -> usize {
        self.by_slot.get(&slot).map_or(0, |own| own.bytes) + cost(name)
    }

    pub(super) fn topic(&self, key: u32) -> Option<&LocalTopic> {
        self.topics.get(key as usize)
    }

    pub(super) fn topic_mut(&mut self, key: u32) -> Option<&mut LocalTopic> {
        self.topics.get_mut(key as usize)
    }

    /// The keys of a connection's topics.
    pub(super) fn keys(&self, slot: usize) -> impl ExactSizeIterator<Item = u32> {
        let own = self.by_slot.get(&slot);
        own.map(|own| own.positions.keys())
            .unwrap_or_default()
            .copied()
    }

    pub(crate) fn names(&self, slot: usize) -> impl ExactSizeIterator<Item = &[u8]> {
        self.keys(slot).map(|key| &*self.topics[key as usize].name)
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn of_connection(&self, slot: usize) -> impl Iterator<Item = (&[u8], WhenBehind)> {
        let positions = self
            .by_slot
            .get(&slot)
            .into_iter()
            .flat_map(|own| &own.positions);
        positions.map(|(&key, &position)| {
            let topic = &self.topics[key as usize];
            (
                &*topic.name,
                topic.subscribers[position as usize].when_behind,
            )
        })
    }

    pub(super) fn find(&mut self, slot: usize, key: u32) -> Option<&mut Subscriber> {
        let position = *self.by_slot.get(&slot)?.positions.get(&key)?;
        Some(&mut self.topics[key as usize].subscribers[position as usize])
    }

    pub(super) fn contains(&self, slot: usize, key: u32) -> bool {
        (self.by_slot.get(&slot)).is_some_and(|own| own.positions.contains_key(&key))
    }

    pub(crate) fn dropped(&self, slot: usize) -> u64 {
        self.by_slot.get(&slot).map_or(0, |own| own.dropped)
    }

    pub(super) fn count_dropped(&mut self, slot: usize, messages: u64) {
        self.by_slot.entry(slot).or_default().dropped += messages;
    }

    /// Adds a subscriber to the topic with `key`, or to a new one. Returns its name and key.
    pub(super) fn add(&mut self, name: &[u8], key: Option<u32>, new: Subscriber) -> (&Name, u32) {
        let key = key.unwrap_or_else(|| {
            self.bytes += TOPIC_BYTES + name.len();
            self.topics.insert(LocalTopic {
                name: name.into(),
                subscribers: Vec::with_capacity(1),
                readers: Readers::default(),
                has_outlasted_pause: false,
            }) as u32
        });
        let topic = &mut self.topics[key as usize];
        let own = self.by_slot.entry(new.slot as usize).or_default();
        own.positions.insert(key, topic.subscribers.len() as u32);
        own.bytes += cost(name);
        topic.subscribers.push(new);
        (self.bytes, self.count) = (self.bytes + SUBSCRIPTION_BYTES, self.count + 1);
        (&topic.name, key)
    }

    /// Removes a subscriber if it is one, and returns it with the topic's name.
    pub(super) fn remove(&mut self, slot: usize, key: u32) -> Option<(Name, Subscriber)> {
        let own = self.by_slot.get_mut(&slot)?;
        let position = own.positions.remove(&key)?;
        if own.positions.len() < own.positions.capacity() / 8 {
            own.positions.shrink_to(2 * own.positions.len());
        }
        let topic = &mut self.topics[key as usize];
        own.bytes -= cost(&topic.name);
        let removed = (
            topic.name.clone(),
            topic.subscribers.swap_remove(position as usize),
        );
        (self.bytes, self.count) = (self.bytes - SUBSCRIPTION_BYTES, self.count - 1);
        if let Some(moved) = topic.subscribers.get(position as usize) {
            let own = self.by_slot.entry(moved.slot as usize).or_default();
            own.positions.insert(key, position);
        }
        if topic.subscribers.is_empty() {
            self.bytes -= TOPIC_BYTES + self.topics.remove(key as usize).name.len();
        } else if topic.subscribers.len() < topic.subscribers.capacity() / 8 {
            topic.subscribers.shrink_to(2 * topic.subscribers.len());
        }
        Some(removed)
    }

    /// Forgets a connection that has no subscription left.
    pub(super) fn forget(&mut self, slot: usize) {
        self.by_slot.remove(&slot);
    }

    /// Frees the capacity that a burst has left.
    pub(super) fn shrink(&mut self) {
        self.topics.shrink_to_fit();
        self.by_slot.shrink_to_fit();
    }
}

fn cost(name: &[u8]) -> usize {
    TOPIC_BYTES + name.len() + SUBSCRIPTION_BYTES
}
