//! The server's topics: which workers have subscribers to each, and the messages on their way to those.
//!
//! A message is put in the inbox of each such worker under its topic's lock. So all subscribers see
//! a topic's messages in one order, and a publisher's in the order in which it published them.

use super::cause::Cause;
use crate::conn::{Account, Charge, ConnId, SharingRegistry};
use crate::sys::Mutex;
use bytes::Bytes;
use crossbeam_utils::CachePadded;
use rustc_hash::FxBuildHasher;
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, MutexGuard};

/// MQTT's limit, which is the largest in common use.
pub(crate) const MAX_NAME: usize = 65_535;
/// From this size on, a message is queued for its subscribers as it is, and never copied.
pub(crate) const LARGE_MESSAGE: usize = 4096;
const SHARDS: usize = 64;

pub(crate) type Name = Arc<[u8]>;

/// Why a subscription or a message was refused.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// let result = server.with(0, |_, worker| worker.publish("x".repeat(70_000), "hello"));
/// assert_eq!(result, Err(TopicError::NameTooLong));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TopicError {
    /// The name has more than 65,535 bytes.
    #[error("a topic's name has at most 65,535 bytes")]
    NameTooLong,
    /// The connection's subscriptions take more memory than is left for all subscriptions, which
    /// have a quarter of `limits.max_buffered`.
    #[error("too many subscriptions for limits.max_buffered")]
    TooManySubscriptions,
    /// The publisher cannot be paused, and earlier messages have yet to be delivered.
    #[error("too many messages wait for their subscribers")]
    Full,
    /// A task has tried to subscribe a connection that has ended.
    #[error("cannot subscribe: the connection has ended")]
    Closed,
    /// A WebSocket that has dialed out has tried to subscribe. A client masks each frame with a key
    /// of its own, so it cannot share a topic's frames.
    #[error("a WebSocket that has dialed out cannot subscribe; use send")]
    WebSocketClient,
}

pub(crate) struct Message {
    pub(crate) bytes: Bytes,
    /// The subscriber that doesn't get it.
    pub(crate) except: Option<ConnId>,
    pub(crate) cause: Option<Arc<Cause>>,
    _charge: Charge,
}

impl Message {
    pub(crate) fn new(
        mut bytes: Bytes,
        except: Option<ConnId>,
        cause: Option<Arc<Cause>>,
        (registry, account): (&SharingRegistry, &Account),
    ) -> Arc<Self> {
        let mut own = 2 * size_of::<Self>();
        match bytes.len() {
            LARGE_MESSAGE.. => bytes = registry.register(&bytes, account),
            len => own += len,
        }
        Arc::new(Self {
            bytes,
            except,
            cause,
            _charge: account.charge(own),
        })
    }
}

/// For the topic that a worker knows by `key`. Without a message, this asks the worker to say again
/// how the topic's subscribers are doing.
pub(crate) struct Delivery {
    pub(crate) key: u32,
    pub(crate) message: Option<Arc<Message>>,
}

/// How a topic's subscribers are doing.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Readers {
    /// Those that have taken nothing for `topics.max_pause`.
    pub(crate) stopped: u32,
    /// Those that are reading, and are above their high-water mark.
    pub(crate) behind: u32,
}

/// A message, and whether its connection may miss it.
type Kept = (Bytes, bool);

/// The messages for a connection that is moving between two workers.
pub(crate) struct InTransit {
    conn: ConnId,
    messages: Mutex<(Vec<Kept>, Option<Charge>)>,
}

impl InTransit {
    pub(crate) fn new(conn: ConnId) -> Self {
        let messages = Mutex::default();
        Self { conn, messages }
    }

    pub(crate) fn add(
        &self,
        message: &Message,
        may_drop: bool,
        registry: &SharingRegistry,
        account: &Account,
    ) {
        if message.except == Some(self.conn) {
            return;
        }
        let (messages, charge) = &mut *self.messages.lock();
        let room = messages.capacity();
        messages.push((registry.register(&message.bytes, account), may_drop));
        // The bytes are shared, but each moving connection has a list of its own.
        if messages.capacity() > room {
            *charge = Some(account.charge(messages.capacity() * size_of::<Kept>()));
        }
    }

    pub(crate) fn take(&self) -> Vec<Kept> {
        mem::take(&mut *self.messages.lock()).0
    }
}

#[derive(Default)]
struct Topic {
    workers: Vec<WorkerPart>,
    /// Each with whether it may miss messages.
    in_transit: Vec<(Arc<InTransit>, bool)>,
}

impl Topic {
    fn subscribers(&self) -> usize {
        let settled = self.workers.iter().map(|part| part.subscribers as usize);
        settled.sum::<usize>() + self.in_transit.len()
    }
}

/// A topic's subscribers on one worker.
struct WorkerPart {
    worker: u32,
    key: u32,
    subscribers: u32,
    readers: Readers,
}

/// Some of the topics. Their names come from clients, so this has the keyed hash.
#[derive(Default)]
pub(crate) struct Shard(HashMap<Name, Topic>);

impl Shard {
    /// The key by which a worker knows a topic, if it has subscribers to that.
    pub(crate) fn key(&self, name: &[u8], worker: usize) -> Option<u32> {
        let mut parts = self.0.get(name)?.workers.iter();
        Some(parts.find(|part| part.worker as usize == worker)?.key)
    }

    pub(crate) fn join(&mut self, name: &Name, worker: usize, key: u32) {
        let (parts, worker) = (
            &mut self.0.entry(name.clone()).or_default().workers,
            worker as u32,
        );
        match parts.iter_mut().find(|part| part.worker == worker) {
            Some(part) => part.subscribers += 1,
            None => {
                parts.reserve_exact(1);
                parts.push(WorkerPart {
                    worker,
                    key,
                    subscribers: 1,
                    readers: Readers::default(),
                });
            }
        }
    }

    pub(crate) fn leave(&mut self, name: &[u8], worker: usize) {
        let Some(topic) = self.0.get_mut(name) else {
            return;
        };
        topic.workers.retain_mut(|part| {
            part.subscribers -= u32::from(part.worker as usize == worker);
            part.subscribers > 0
        });
        if topic.subscribers() == 0 {
            self.0.remove(name);
            if self.0.len() < self.0.capacity() / 8 {
                self.0.shrink_to(64.max(2 * self.0.len()));
            }
        }
    }

    /// The moving connections among the subscribers of a topic that exists.
    pub(crate) fn in_transit(&mut self, name: &[u8]) -> &mut Vec<(Arc<InTransit>, bool)> {
        &mut self
            .0
            .get_mut(name)
            .expect("the topic has this subscriber")
            .in_transit
    }
}

#[derive(Default)]
pub(crate) struct Inbox {
    pub(crate) deliveries: Vec<Delivery>,
    /// How many have ever been taken out, which is the number of the first.
    taken: u64,
}

impl Inbox {
    /// The number of the first delivery that is waiting.
    pub(crate) fn first(&self) -> u64 {
        self.taken
    }

    /// The number that the next delivery will have.
    pub(crate) fn end(&self) -> u64 {
        self.taken + self.deliveries.len() as u64
    }
}

/// A message for the new process of an upgrade, with its topic. Until it has been sent, the message
/// counts toward the memory and toward its publisher's load, as one for a subscriber does.
#[cfg(feature = "upgrade")]
pub(crate) type Forwarded = (Box<[u8]>, Arc<Message>);
/// `None` says that no more will come.
#[cfg(feature = "upgrade")]
pub(crate) type Forwarder = std::sync::mpsc::Sender<Option<Forwarded>>;

pub(crate) struct TopicDirectory {
    shards: [CachePadded<Mutex<Shard>>; SHARDS],
    /// By worker, each with a flag that says whether it has anything.
    inboxes: Vec<CachePadded<(Mutex<Inbox>, AtomicBool)>>,
    pub(crate) registry: SharingRegistry,
    #[cfg(feature = "upgrade")]
    forwarder: std::sync::OnceLock<Forwarder>,
}

impl TopicDirectory {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            shards: std::array::from_fn(|_| CachePadded::default()),
            inboxes: (0..workers).map(|_| CachePadded::default()).collect(),
            registry: SharingRegistry::default(),
            #[cfg(feature = "upgrade")]
            forwarder: Default::default(),
        }
    }

    /// Has all that is published from now on sent to the new process too.
    #[cfg(feature = "upgrade")]
    pub(crate) fn forward_to(&self, forwarder: Forwarder) {
        self.forwarder.get_or_init(|| forwarder);
    }

    pub(crate) fn shard(&self, name: &[u8]) -> MutexGuard<'_, Shard> {
        self.shards[shard_index(name)].lock()
    }

    /// Nothing can be published while the result lives.
    pub(crate) fn all_shards(&self) -> AllShards<'_> {
        AllShards(self.shards.each_ref().map(|shard| shard.lock()))
    }

    /// Lock a shard before this, if at all.
    pub(crate) fn inbox(&self, worker: usize) -> MutexGuard<'_, Inbox> {
        self.inboxes[worker].0.lock()
    }

    pub(crate) fn subscribers(&self, name: &[u8]) -> usize {
        self.shard(name).0.get(name).map_or(0, Topic::subscribers)
    }

    /// Returns the number of subscribers. `wake` gets each worker that has some, and whether that
    /// worker's inbox was empty.
    pub(crate) fn publish(
        &self,
        name: &[u8],
        account: &Account,
        message: impl FnOnce() -> Arc<Message>,
        mut wake: impl FnMut(usize, bool),
    ) -> usize {
        let (shard, message) = (self.shard(name), std::cell::LazyCell::new(message));
        #[cfg(feature = "upgrade")]
        if let Some(forwarder) = self.forwarder.get() {
            let _ = forwarder.send(Some((name.into(), message.clone()))); // A failure has been logged.
        }
        let Some(topic) = shard.0.get(name) else {
            return 0;
        };
        let message = &*message;
        for part in &topic.workers {
            wake(
                part.worker as usize,
                self.enqueue(part, Some(message.clone())),
            );
        }
        for (moving, may_drop) in &topic.in_transit {
            moving.add(message, *may_drop, &self.registry, account);
        }
        topic.subscribers()
    }

    fn enqueue(&self, part: &WorkerPart, message: Option<Arc<Message>>) -> bool {
        let (inbox, has_deliveries) = &*self.inboxes[part.worker as usize];
        let mut inbox = inbox.lock();
        inbox.deliveries.push(Delivery {
            key: part.key,
            message,
        });
        has_deliveries.store(true, Relaxed);
        inbox.deliveries.len() == 1
    }

    #[inline]
    pub(crate) fn has_deliveries(&self, worker: usize) -> bool {
        self.inboxes[worker].1.load(Relaxed)
    }

    /// Exchanges a worker's deliveries for an empty vector, and returns the number of the first.
    pub(crate) fn take_deliveries(&self, worker: usize, empty: &mut Vec<Delivery>) -> u64 {
        let mut inbox = self.inbox(worker);
        self.inboxes[worker].1.store(false, Relaxed);
        let end = inbox.end();
        mem::swap(&mut inbox.deliveries, empty);
        mem::replace(&mut inbox.taken, end)
    }

    /// Notes how a worker's subscribers are doing. True if the publishers have outrun the faster
    /// half of all that are reading, of which `left_out` don't count. The other workers whose
    /// figures say so are then asked for fresh ones, if `ask` is there to wake them.
    pub(crate) fn is_outrun(
        &self,
        name: &[u8],
        (worker, readers): (usize, Readers),
        left_out: usize,
        ask: Option<&mut dyn FnMut(usize)>,
    ) -> bool {
        let mut shard = self.shard(name);
        let Some(topic) = shard.0.get_mut(name) else {
            return false;
        };
        let (mut reading, mut behind) = (0, 0);
        for part in &mut topic.workers {
            if part.worker as usize == worker {
                part.readers = readers;
            }
            reading += part.subscribers.saturating_sub(part.readers.stopped) as usize;
            behind += part.readers.behind.min(part.subscribers) as usize;
        }
        let is_outrun = 2 * behind > reading.saturating_sub(left_out);
        if let Some(ask) = ask.filter(|_| is_outrun) {
            let others = topic
                .workers
                .iter()
                .filter(|part| part.worker as usize != worker);
            for part in others.filter(|part| part.readers.behind > 0) {
                self.enqueue(part, None);
                ask(part.worker as usize);
            }
        }
        is_outrun
    }
}

pub(crate) struct AllShards<'a>([MutexGuard<'a, Shard>; SHARDS]);

impl AllShards<'_> {
    pub(crate) fn of(&mut self, name: &[u8]) -> &mut Shard {
        &mut self.0[shard_index(name)]
    }
}

fn shard_index(name: &[u8]) -> usize {
    FxBuildHasher.hash_one(name) as usize % SHARDS
}
