//! The clients that wait to be accepted.

use crate::conn::ListenerIndex;
use crate::listen::Accepted;
use std::collections::{BTreeMap, VecDeque};

/// Each listener has its own queue, so the clients of a full listener are never searched.
#[derive(Default)]
pub(super) struct Backlog {
    /// Each client has the number of its arrival.
    queues: BTreeMap<ListenerIndex, VecDeque<(u64, Accepted)>>,
    arrivals: u64,
}

impl Backlog {
    pub(super) fn push(&mut self, client: Accepted) {
        self.arrivals += 1;
        let queue = self.queues.entry(client.listener).or_default();
        queue.push_back((self.arrivals, client));
    }

    /// Of the listeners that may accept, the one whose client has waited longest.
    pub(super) fn next(&self, may_accept: impl Fn(ListenerIndex) -> bool) -> Option<ListenerIndex> {
        let firsts = self.queues.values().filter_map(VecDeque::front);
        let (_, client) = firsts
            .filter(|(_, client)| may_accept(client.listener))
            .min_by_key(|(arrival, _)| arrival)?;
        Some(client.listener)
    }

    pub(super) fn pop(&mut self, listener: ListenerIndex) -> Option<Accepted> {
        Some(self.queues.get_mut(&listener)?.pop_front()?.1)
    }
}
