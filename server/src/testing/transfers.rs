//! The connections on which something can arrive. Idle connections are not here, and cost no time.

use super::memory_socket::Transfer;
use std::cmp::Reverse;
use std::sync::mpsc::{self, Receiver, Sender};

/// A seed chooses among the latest transfers only. Choosing among a million would miss the
/// processor's caches at each step, and would hardly ever give a worker its turn.
const MAX_CANDIDATES: usize = 256;

pub(super) struct Transfers {
    announced: (Sender<Transfer>, Receiver<Transfer>),
    waiting: Vec<Transfer>,
    /// Whether `waiting` is sorted, with the first transfer at its end.
    is_sorted: bool,
}

impl Default for Transfers {
    fn default() -> Self {
        Self {
            announced: mpsc::channel(),
            waiting: Vec::new(),
            is_sorted: true,
        }
    }
}

impl Transfers {
    /// Where a new connection announces its transfers.
    pub(super) fn sender(&self) -> Sender<Transfer> {
        self.announced.0.clone()
    }

    /// Fetches the transfers that have been announced, and returns among how many a seed chooses.
    pub(super) fn candidates(&mut self) -> usize {
        let before = self.waiting.len();
        self.waiting.extend(self.announced.1.try_iter());
        self.is_sorted &= self.waiting.len() == before;
        self.waiting.len().min(MAX_CANDIDATES)
    }

    /// Takes the transfer of the oldest connection.
    pub(super) fn take_first(&mut self) -> Option<Transfer> {
        if !self.is_sorted {
            (self.waiting).sort_unstable_by_key(|transfer| Reverse(transfer.order()));
            self.is_sorted = true;
        }
        self.waiting.pop()
    }

    /// `index` is below the last [`candidates`](Self::candidates).
    pub(super) fn take(&mut self, index: usize) -> Transfer {
        self.is_sorted = false;
        self.waiting.swap_remove(self.waiting.len() - 1 - index)
    }
}
