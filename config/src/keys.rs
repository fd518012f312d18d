//! The list of keys. To add one, give it a field in `settings`, a row here and a line in
//! `server.toml`; files, variables, flags, validation and printing all follow from the row.

use crate::error::Error;
use crate::settings::Config;
use crate::tree::{Node, Value, join};
use crate::value::{
    Auto, Count, CountUpTo, Delay, Kind, Listeners, LogFile, Off, Pinning, Rate, Size,
    StreamAddress, ThreadCount, Timeout, Word,
};

/// The table of the user's own settings.
pub(crate) const APP: &str = "app";

macro_rules! keys {
    ($($name:ident $(. $inner:ident)?: $kind:expr,)*) => {
        &[$(Key {
            path: concat!(stringify!($name) $(, ".", stringify!($inner))?),
            set: |config, node| $kind.update(&mut config.$name $(.$inner)?, node),
            get: |config| $kind.print(&config.$name $(.$inner)?),
        }),*]
    };
}

/// Each key is named after its field of [`Config`], and printed in this order.
pub(crate) const KEYS: &[Key] = keys! {
    threads: ThreadCount,
    pin: Pinning,
    dispatch: Word,
    listen: Listeners,
    limits.max_connections: Auto(Count),
    limits.max_frame: Size,
    limits.write_high_water: Size,
    limits.max_write_buffer: Size,
    limits.max_buffered: Auto(Size),
    limits.max_pending: Count,
    limits.max_connections_per_ip: Off(Count),
    limits.read_rate: Off(Rate),
    limits.write_rate: Off(Rate),
    limits.blocking_threads: CountUpTo(4096),
    timeouts.idle: Off(Timeout),
    timeouts.frame: Off(Timeout),
    timeouts.write: Off(Timeout),
    timeouts.handshake: Off(Timeout),
    timeouts.connect: Off(Timeout),
    timeouts.stall: Off(Timeout),
    timeouts.upgrade: Off(Timeout),
    timeouts.drain: Off(Delay),
    log.level: Word,
    log.file: LogFile,
    log.format: Word,
    log.max_delay: Delay,
    log.overflow: Word,
    admin.address: Off(StreamAddress),
};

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
