//! Counting a worker's clients toward `max_connections_per_ip`.

use crate::conn::{ConnContext, Connection, Flags};
use crate::shared::per_ip::PerIpLimiter;

/// Counts a client whose address is known. False if that address is at its limit.
pub(super) fn admit(conn: &mut Connection, cx: &ConnContext, limiter: &PerIpLimiter) -> bool {
    conn.set(Flags::ADMITTED, true);
    let max = conn.limits(cx).max_per_ip;
    max.is_none_or(|max| count(conn, cx, limiter, max))
}

/// Counts a client as the settings say after a reload. It stays, even if its address has too many.
pub(super) fn recount(conn: &mut Connection, cx: &ConnContext, limiter: &PerIpLimiter) {
    let limits = conn.limits(cx);
    let is_counted = limits.max_per_ip.is_some() && conn.has(Flags::ADMITTED);
    if !(is_counted && conn.has(flag(limits.has_own_ip_count))) {
        release(conn, limiter);
        if is_counted {
            count(conn, cx, limiter, usize::MAX);
        }
    }
}

pub(super) fn release(conn: &mut Connection, limiter: &PerIpLimiter) {
    for by_listener in [false, true] {
        if conn.set(flag(by_listener), false)
            && let Some(ip) = conn.peer().ip()
        {
            limiter.release((ip, by_listener.then_some(conn.listener())));
        }
    }
}

fn count(conn: &mut Connection, cx: &ConnContext, limiter: &PerIpLimiter, max: usize) -> bool {
    let Some(ip) = conn.peer().ip() else {
        return true;
    };
    let by_listener = conn.limits(cx).has_own_ip_count;
    let is_counted = limiter.admit((ip, by_listener.then_some(conn.listener())), max);
    conn.set(flag(by_listener), is_counted);
    is_counted
}

fn flag(by_listener: bool) -> Flags {
    match by_listener {
        true => Flags::COUNTED_BY_LISTENER,
        false => Flags::COUNTED_BY_SERVER,
    }
}
