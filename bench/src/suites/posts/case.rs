//! The cases.

use anyhow::{Context, Result};

/// Posts per turn, from all senders together.
pub const POSTS: u64 = 160_000;

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub senders: u64,
    /// The words that each closure captures, or `None` for events, which are one word.
    pub closure: Option<usize>,
    /// The receiver answers after this many posts.
    pub burst: u64,
    /// Whether senders share the receiver's core, so that no core has to be woken.
    pub one_core: bool,
}

pub const WORKERS: Case = Case {
    name: "worker-to-worker",
    senders: 1,
    closure: None,
    burst: POSTS,
    one_core: false,
};
pub const THREAD: Case = Case {
    name: "from-thread",
    ..WORKERS
};
pub const ROUND_TRIP: Case = Case {
    name: "round-trip",
    burst: 1,
    ..THREAD
};

pub const ALL: [Case; 9] = [
    WORKERS,
    THREAD,
    ROUND_TRIP,
    Case {
        name: "round-trip-one-core",
        one_core: true,
        ..ROUND_TRIP
    },
    Case {
        name: "closure-0B",
        closure: Some(0),
        ..THREAD
    },
    Case {
        name: "closure-8B",
        closure: Some(1),
        ..THREAD
    },
    Case {
        name: "closure-64B",
        closure: Some(8),
        ..THREAD
    },
    Case {
        name: "senders-4",
        senders: 4,
        ..THREAD
    },
    Case {
        name: "senders-16",
        senders: 16,
        ..THREAD
    },
];

impl Case {
    pub fn named(name: &str) -> Result<Self> {
        ALL.into_iter()
            .find(|case| case.name == name)
            .context("no such case")
    }
}
