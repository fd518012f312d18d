//! Every key, and ways to look one up.

use super::key::{APP, Key, LOG_LEVEL, key};
use super::limits;
use crate::listen::{Listeners, StreamAddress};
use crate::settings::Config;
use crate::tree::join;
use crate::value::{
    Delay, Kind, LogFile, LogLevels, Off, Pinning, Rate, ThreadCount, Timeout, Word,
};

const TOP_LEVEL: &[Key] = &[
    key!(threads: ThreadCount),
    key!(pin: Pinning),
    key!(dispatch: Word),
    key!(spin: Off(Delay)),
    key!(listen: Listeners),
];

const TOPICS: &[Key] = &[
    key!(topics.min_rate: Rate),
    key!(topics.max_pause: Off(Timeout)),
];

const LOG_AND_ADMIN: &[Key] = &[
    Key {
        path: LOG_LEVEL,
        set: |Config { log, .. }, node| {
            (log.level, log.targets) = LogLevels::Setting.parse(node)?;
            Ok(())
        },
        get: |Config { log, .. }| LogLevels::Setting.print(&(log.level, log.targets.clone())),
        per_listener: None,
    },
    key!(log.file: LogFile),
    key!(log.format: Word),
    key!(log.max_delay: Delay),
    key!(log.overflow: Word),
    key!(admin.address: Off(StreamAddress)),
];

/// Every key, in the order in which they are printed.
pub(crate) fn keys() -> impl Iterator<Item = &'static Key> {
    [TOP_LEVEL, limits::KEYS, TOPICS, LOG_AND_ADMIN]
        .into_iter()
        .flatten()
}

pub(crate) fn find_key(path: &str) -> Option<&'static Key> {
    keys().find(|key| key.path == path)
}

/// The keys and tables that may appear in `table`.
pub(crate) fn names_in(table: &str) -> Vec<&'static str> {
    let prefix = join(table, "");
    let mut names: Vec<_> = keys()
        .filter_map(|key| key.path.strip_prefix(&prefix)?.split('.').next())
        .chain(table.is_empty().then_some(APP))
        .collect();
    names.dedup();
    names
}
