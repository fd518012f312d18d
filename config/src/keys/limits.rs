//! The keys of `[limits]` and `[timeouts]`, which serve the `[[listen]]` tables too.

use super::key::{Key, Override, key};
use crate::value::{Auto, Count, CountUpTo, Delay, Kind, Off, Rate, Size, Timeout};

pub(crate) const LIMITS: &str = "limits";
pub(crate) const TIMEOUTS: &str = "timeouts";

pub(super) const KEYS: &[Key] = &[
    key!(limits.max_connections: Auto(Count), per_listener),
    key!(limits.max_frame: Size, per_listener),
    key!(limits.write_high_water: Size, per_listener),
    key!(limits.max_write_buffer: Size, per_listener),
    key!(limits.max_buffered: Auto(Size)),
    key!(limits.max_pending: Count, per_listener),
    key!(limits.max_connections_per_ip: Off(Count), per_listener),
    key!(limits.read_rate: Off(Rate), per_listener),
    key!(limits.write_rate: Off(Rate), per_listener),
    key!(limits.blocking_threads: CountUpTo(4096)),
    key!(limits.max_tasks: Count),
    key!(timeouts.idle: Off(Timeout), per_listener),
    key!(timeouts.read: Off(Timeout), per_listener),
    key!(timeouts.frame: Off(Timeout), per_listener),
    key!(timeouts.write: Off(Timeout), per_listener),
    key!(timeouts.handshake: Off(Timeout), per_listener),
    key!(timeouts.connect: Off(Timeout)),
    key!(timeouts.stall: Off(Timeout)),
    key!(timeouts.upgrade: Off(Timeout)),
    key!(timeouts.settle: Delay),
    key!(timeouts.tls_relay: Off(Timeout)),
    key!(timeouts.drain: Off(Delay)),
];

/// The keys of `table` that a listener can override, by name.
pub(crate) fn overridable(table: &str) -> impl Iterator<Item = (&'static str, &'static Override)> {
    keys_in(table).filter_map(|key| Some((key.split().1, key.per_listener.as_ref()?)))
}

/// The names of the other keys of `table`.
pub(crate) fn server_wide(table: &str) -> impl Iterator<Item = &'static str> {
    keys_in(table).filter_map(|key| key.per_listener.is_none().then_some(key.split().1))
}

fn keys_in(table: &str) -> impl Iterator<Item = &'static Key> {
    KEYS.iter().filter(move |key| key.split().0 == table)
}
