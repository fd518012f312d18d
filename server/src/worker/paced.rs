//! The publishers that a worker has paused for its subscribers.

use crate::shared::cause::{Hold, Origin};
use coreloop_loop::Time;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::Duration;

#[derive(Default)]
pub(super) struct PacedTopic {
    /// Each publisher, and when it goes on at the latest.
    publishers: Vec<(Hold, Time)>,
    /// Whether the last message left out its publisher, who then doesn't set the pace.
    pub(super) except: Option<crate::conn::ConnId>,
}

impl PacedTopic {
    /// Pauses a publisher for `more` on top of its present pause, but for no longer than `most`.
    pub(super) fn extend(
        &mut self,
        origin: &Arc<Origin>,
        more: Duration,
        most: Duration,
        now: Time,
    ) {
        let known = self
            .publishers
            .iter()
            .rposition(|(hold, _)| hold.is_of(origin));
        let position = known.unwrap_or_else(|| {
            self.publishers.push((Hold::new(origin), now));
            self.publishers.len() - 1
        });
        let until = &mut self.publishers[position].1;
        *until = (now.max(*until) + more).min(now + most);
    }

    /// Lets the publishers go whose time is up. True if there was one, or none that could be paused.
    pub(super) fn expire(&mut self, now: Time) -> bool {
        let before = self.publishers.len();
        self.publishers.retain(|&(_, until)| until > now);
        self.publishers.len() < before.max(1)
    }

    pub(super) fn has_publishers(&self) -> bool {
        !self.publishers.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Paced {
    /// By the topics' keys.
    pub(super) topics: FxHashMap<u32, PacedTopic>,
    pub(super) will_poll: bool,
}

impl Paced {
    pub(super) fn is_pacing(&self, key: u32) -> bool {
        self.topics.contains_key(&key)
    }
}
