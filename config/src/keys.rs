//! The list of keys. To add one, give it a field in `settings`, a row here and a line in
//! `server.toml`; files, variables, flags, validation and printing all follow from the row.

use crate::error::Error;
use crate::settings::Config;
use crate::tree::{Node, Value, join};
use crate::value::{
    Auto, Count, CountUpTo, Delay, Kind, Listeners, LogFile, LogLevels, Off, Pinning, Rate, Size,
    StreamAddress, ThreadCount, Timeout, Word,
};

/// The table of the user's own settings.
pub(crate) const APP: &str = "app";

pub(crate) const LOG_LEVEL: &str = "log.level";

macro_rules! key {
    ($name:ident $(. $inner:ident)?: $kind:expr) => {
        Key {
            path: concat!(stringify!($name) $(, ".", stringify!($inner))?),
            set: |config, node| $kind.update(&mut config.$name $(.$inner)?, node),
            get: |config| $kind.print(&config.$name $(.$inner)?),
        }
    };
}

/// Each key is named after its field of [`Config`], and printed in this order.
pub(crate) const KEYS: &[Key] = &[
    key!(threads: ThreadCount),
    key!(pin: Pinning),
    key!(dispatch: Word),
    key!(listen: Listeners),
    key!(limits.max_connections: Auto(Count)),
    key!(limits.max_frame: Size),
    key!(limits.write_high_water: Size),
    key!(limits.max_write_buffer: Size),
    key!(limits.max_buffered: Auto(Size)),
    key!(limits.max_pending: Count),
    key!(limits.max_connections_per_ip: Off(Count)),
    key!(limits.read_rate: Off(Rate)),
    key!(limits.write_rate: Off(Rate)),
    key!(limits.blocking_threads: CountUpTo(4096)),
    key!(timeouts.idle: Off(Timeout)),
    key!(timeouts.frame: Off(Timeout)),
    key!(timeouts.write: Off(Timeout)),
    key!(timeouts.handshake: Off(Timeout)),
    key!(timeouts.connect: Off(Timeout)),
    key!(timeouts.stall: Off(Timeout)),
    key!(timeouts.upgrade: Off(Timeout)),
    key!(timeouts.drain: Off(Delay)),
    Key {
        path: LOG_LEVEL,
        set: |Config { log, .. }, node| {
            (log.level, log.targets) = LogLevels::Setting.parse(node)?;
            Ok(())
        },
        get: |Config { log, .. }| LogLevels::Setting.print(&(log.level, log.targets.clone())),
    },
    key!(log.file: LogFile),
    key!(log.format: Word),
    key!(log.max_delay: Delay),
    key!(log.overflow: Word),
    key!(admin.address: Off(StreamAddress)),
];

pub(crate) struct Key {
    /// The dotted key, such as `log.level`.
    pub(crate) path: &'static str,
    pub(crate) set: fn(&mut Config, &Node) -> Result<(), Error>,
    pub(crate) get: fn(&Config) -> Value,
}

impl Key {
    pub(crate) fn find(path: &str) -> Option<&'static Self> {
        KEYS.iter().find(|key| key.path == path)
    }

    /// The table, which is empty at the top level, and the name within it.
    pub(crate) fn split(&self) -> (&'static str, &'static str) {
        self.path.split_once('.').unwrap_or(("", self.path))
    }
}

/// The keys and tables that may appear in `table`.
pub(crate) fn names_in(table: &str) -> Vec<&'static str> {
    let prefix = join(table, "");
    let mut names: Vec<_> = KEYS
        .iter()
        .filter_map(|key| key.path.strip_prefix(&prefix)?.split('.').next())
        .chain(table.is_empty().then_some(APP))
        .collect();
    names.dedup();
    names
}
