//! The commands on several keys. Each key becomes a request of its own, and their results make one reply.

use crate::Kv;
use crate::command::wrong_arity;
use crate::entry::SHARED;
use crate::key::{self, Key};
use crate::reply::{Out, Outcome, Protocol};
use crate::request::Arg;
use crate::shard::{Action, Call, Request};
use crate::strings::SYNTAX;
use coreloop::{Conn, Merge, ReplyBuffer};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The most memory that the reply to `MGET` takes beyond what the store has anyway.
const MAX_COPIED: usize = 8 << 20;
/// The most bytes of values in that reply, shared ones included.
const MAX_LEN: usize = 512 << 20;
/// What each value takes in a reply apart from its bytes.
const OVERHEAD: usize = 64;

/// A request takes about 100 bytes, so a command with more arguments makes only one for each worker.
const MAX_SINGLE_REQUESTS: usize = 2048;

/// The result for one key, or for one worker.
#[derive(Default)]
pub(crate) struct Part {
    /// A number of keys, or for `MGET` the length of the value.
    count: usize,
    /// The memory that the value takes in the reply to `MGET`.
    copied: usize,
}

impl Part {
    pub(crate) fn of(count: usize) -> Self {
        Self { count, copied: 0 }
    }
}

/// What all workers have copied for one `MGET`. Absent if it has too few keys to reach the limit.
pub(crate) type FetchLimit = Option<Arc<AtomicUsize>>;
type MergeParts = fn(&[Part], &mut ReplyBuffer) -> Merge;

pub(crate) fn del(conn: &mut Conn<Kv>, protocol: Protocol, keys: &[Arg]) -> Outcome {
    let remove = |call: &mut Call| call.store.remove(call.worker, call.key).into();
    count_each(conn, protocol, (keys, 1), remove, sum)
}

pub(crate) fn exists(conn: &mut Conn<Kv>, protocol: Protocol, keys: &[Arg]) -> Outcome {
    count_each(
        conn,
        protocol,
        (keys, 1),
        |call| call.entry().is_some().into(),
        sum,
    )
}

pub(crate) fn mset(conn: &mut Conn<Kv>, protocol: Protocol, pairs: &[Arg]) -> Outcome {
    if !pairs.len().is_multiple_of(2) {
        return Err(wrong_arity("mset"));
    }
    let set = |call: &mut Call| {
        call.set(call.args[0]);
        1
    };
    count_each(conn, protocol, (pairs, 2), set, ok)
}

pub(crate) fn mget(conn: &mut Conn<Kv>, protocol: Protocol, keys: &[Arg]) -> Outcome {
    if keys.len() > MAX_COPIED / OVERHEAD {
        return Err(format!("MGET takes at most {} keys", MAX_COPIED / OVERHEAD).into());
    }
    let limit: FetchLimit = (keys.len() * (SHARED + OVERHEAD) > MAX_COPIED).then(Arc::default);
    let action = || Action::Fetch(limit.clone());
    forward_each(conn, protocol, keys.chunks(1), action, array_of_values)
}

pub(crate) fn dbsize(conn: &mut Conn<Kv>, protocol: Protocol, _: &[Arg]) -> Outcome {
    forward_everywhere(conn, protocol, |call| call.store.len(), sum)
}

pub(crate) fn flushall(conn: &mut Conn<Kv>, protocol: Protocol, args: &[Arg]) -> Outcome {
    match args {
        [] => {}
        [mode] if mode.eq_ignore_ascii_case(b"sync") || mode.eq_ignore_ascii_case(b"async") => {}
        _ => return Err(SYNTAX.into()),
    }
    let clear = |call: &mut Call| {
        call.store.clear(call.worker);
        0
    };
    forward_everywhere(conn, protocol, clear, ok)
}

/// Writes one value of `MGET`, unless the reply has become too large.
pub(crate) fn fetch(call: &mut Call, limit: FetchLimit, out: &mut Out<&mut ReplyBuffer>) -> Part {
    let entry = call.entry().map(|entry| &*entry);
    let part = entry.map_or_else(Part::default, |entry| Part {
        count: entry.value().len(),
        copied: OVERHEAD + entry.shared().map_or(entry.value().len(), |_| 0),
    });
    if limit.is_none_or(|copied| copied.fetch_add(part.copied, Relaxed) <= MAX_COPIED) {
        out.value_or_nil(entry);
    }
    part
}

/// Has `count` run for each key. Every `stride`th argument is a key.
fn count_each(
    conn: &mut Conn<Kv>,
    protocol: Protocol,
    (args, stride): (&[Arg], u8),
    count: fn(&mut Call) -> usize,
    merge: MergeParts,
) -> Outcome {
    let groups = args.chunks(stride.into());
    if args.len() <= MAX_SINGLE_REQUESTS {
        return forward_each(conn, protocol, groups, || Action::Count(count), merge);
    }
    let mut by_owner = vec![Vec::new(); conn.worker().count()];
    for group in groups {
        by_owner[key::owner(&conn.worker(), Key::new(&group[0]).hash)].extend(group);
    }
    let request = |hash| Request {
        hash,
        protocol,
        action: Action::CountEach(count, stride),
    };
    let owners = (0..).zip(by_owner).filter(|(_, args)| !args.is_empty());
    conn.forward_all(owners.map(|(owner, args)| (request(owner), args)), merge);
    Ok(())
}

/// Forwards one request for each group of arguments, whose first is the key.
fn forward_each<'a>(
    conn: &mut Conn<Kv>,
    protocol: Protocol,
    groups: impl Iterator<Item = &'a [Arg<'a>]>,
    action: impl Fn() -> Action,
    merge: MergeParts,
) -> Outcome {
    let request = |args: &[Arg]| Request {
        hash: Key::new(&args[0]).hash,
        protocol,
        action: action(),
    };
    conn.forward_all(groups.map(|args| (request(args), args)), merge);
    Ok(())
}

fn forward_everywhere(
    conn: &mut Conn<Kv>,
    protocol: Protocol,
    count: fn(&mut Call) -> usize,
    merge: MergeParts,
) -> Outcome {
    let request = |worker| Request {
        hash: worker as u64,
        protocol,
        action: Action::CountEach(count, 1),
    };
    let workers = 0..conn.worker().count();
    conn.forward_all(workers.map(|worker| (request(worker), [""])), merge);
    Ok(())
}

// The replies below are the same in both protocols.

fn ok(_: &[Part], reply: &mut ReplyBuffer) -> Merge {
    Out::new(reply, Protocol::Resp2).ok();
    Merge::DropReplies
}

fn sum(parts: &[Part], reply: &mut ReplyBuffer) -> Merge {
    let sum: usize = parts.iter().map(|part| part.count).sum();
    Out::new(reply, Protocol::Resp2).integer(sum);
    Merge::DropReplies
}

fn array_of_values(parts: &[Part], reply: &mut ReplyBuffer) -> Merge {
    let mut out = Out::new(reply, Protocol::Resp2);
    let limit = if parts.iter().map(|part| part.copied).sum::<usize>() > MAX_COPIED {
        "8 MiB of small values"
    } else if parts.iter().map(|part| part.count).sum::<usize>() > MAX_LEN {
        "512 MiB"
    } else {
        out.array(parts.len());
        return Merge::KeepReplies;
    };
    out.error(&format!("the reply would exceed {limit}; ask for fewer keys").into());
    Merge::DropReplies
}
