//! The commands on keys and their values. `args[0]` is the command's name.

use crate::Kv;
use crate::command::{Part, excerpt, wrong_arity};
use crate::reply::{Failure, Out, Outcome};
use crate::request::{self, Arg};
use coreloop::Worker;

const SYNTAX: &str = "syntax error";

pub(crate) fn get(kv: &mut Kv, worker: &mut Worker<Kv>, args: &[Arg], out: &mut Out) -> Outcome {
    out.value_or_nil(kv.store.get(worker, &args[1]).map(|entry| entry.reply()));
    Ok(())
}

pub(crate) fn set(kv: &mut Kv, worker: &mut Worker<Kv>, args: &[Arg], out: &mut Out) -> Outcome {
    let (mut must_exist, mut lifetime) = (None, None);
    let mut options = args[3..].iter();
    while let Some(option) = options.next() {
        let unit = lifetime.map(|(unit, _)| unit);
        match &option.to_ascii_lowercase()[..] {
            b"nx" if must_exist != Some(true) => must_exist = Some(false),
            b"xx" if must_exist != Some(false) => must_exist = Some(true),
            b"ex" if unit != Some(1) => lifetime = Some((1000, options.next().ok_or(SYNTAX)?)),
            b"px" if unit != Some(1000) => lifetime = Some((1, options.next().ok_or(SYNTAX)?)),
            _ => return Err(SYNTAX.into()),
        }
    }
    let expiry =
        lifetime.map(|(unit, amount)| future_deadline(kv.store.now(worker), amount, unit, args));
    let (key, expiry) = (&args[1], expiry.transpose()?);
    if must_exist.is_some_and(|must| must != kv.store.get(worker, key).is_some()) {
        out.string_or_nil(None::<&str>);
        return Ok(());
    }
    kv.store.set(key, &args[2]);
    expiry.map(|at| kv.store.expire_at(worker, key, at));
    out.ok();
    Ok(())
}

// Client libraries send these two for `SET` with `NX`, `EX` or `PX`.

pub(crate) fn setnx(kv: &mut Kv, worker: &mut Worker<Kv>, args: &[Arg], out: &mut Out) -> Outcome {
    let is_new = kv.store.get(worker, &args[1]).is_none();
    if is_new {
        kv.store.set(&args[1], &args[2]);
    }
    out.integer(u8::from(is_new));
    Ok(())
}

/// `UNIT` is in milliseconds.
pub(crate) fn setex<const UNIT: i64>(
    kv: &mut Kv,
    worker: &mut Worker<Kv>,
    args: &[Arg],
    out: &mut Out,
) -> Outcome {
    let at = future_deadline(kv.store.now(worker), &args[2], UNIT, args)?;
    kv.store.set(&args[1], &args[3]);
    kv.store.expire_at(worker, &args[1], at);
    out.ok();
    Ok(())
}

pub(crate) fn incr(kv: &mut Kv, worker: &mut Worker<Kv>, args: &[Arg], out: &mut Out) -> Outcome {
    add(kv, worker, &args[1], 1).map(|sum| out.integer(sum))
}

pub(crate) fn decr(kv: &mut Kv, worker: &mut Worker<Kv>, args: &[Arg], out: &mut Out) -> Outcome {
    add(kv, worker, &args[1], -1).map(|sum| out.integer(sum))
}

pub(crate) fn incrby(kv: &mut Kv, worker: &mut Worker<Kv>, args: &[Arg], out: &mut Out) -> Outcome {
    add(kv, worker, &args[1], integer(&args[2])?).map(|sum| out.integer(sum))
}

pub(crate) fn decrby(kv: &mut Kv, worker: &mut Worker<Kv>, args: &[Arg], out: &mut Out) -> Outcome {
    let amount = integer(&args[2])?
        .checked_neg()
        .ok_or("decrement would overflow")?;
    add(kv, worker, &args[1], amount).map(|sum| out.integer(sum))
}

/// Adds `amount` to the key's number, and returns the sum. The key keeps its expiry.
fn add(kv: &mut Kv, worker: &mut Worker<Kv>, key: &[u8], amount: i64) -> Outcome<i64> {
    let mut digits = itoa::Buffer::new();
    let Some(entry) = kv.store.get(worker, key) else {
        kv.store.set(key, digits.format(amount).as_bytes());
        return Ok(amount);
    };
    let sum = integer(entry.value())?
        .checked_add(amount)
        .ok_or("increment or decrement would overflow")?;
    entry.set_value(digits.format(sum).as_bytes());
    Ok(sum)
}

/// `UNIT` is in milliseconds.
pub(crate) fn expire<const UNIT: i64>(
    kv: &mut Kv,
    worker: &mut Worker<Kv>,
    args: &[Arg],
    out: &mut Out,
) -> Outcome {
    let [nx, xx, gt, lt] = expire_options(&args[3..])?;
    let at = deadline(kv.store.now(worker), integer(&args[2])?, UNIT, args)?;
    // A key without an expiry counts as one that expires later than any other.
    let is_allowed = match kv
        .store
        .get(worker, &args[1])
        .map(|entry| entry.expires_at())
    {
        None => false,
        Some(None) => !xx && !gt,
        Some(Some(old)) => !nx && (!gt || at > old) && (!lt || at < old),
    };
    out.integer(u8::from(
        is_allowed && kv.store.expire_at(worker, &args[1], at),
    ));
    Ok(())
}

/// Whether `NX`, `XX`, `GT` and `LT` are among `options`.
fn expire_options(options: &[Arg]) -> Outcome<[bool; 4]> {
    let mut given = [false; 4];
    for option in options {
        let option = excerpt(option, 128);
        let known = [b"nx", b"xx", b"gt", b"lt"]
            .iter()
            .position(|name| option.eq_ignore_ascii_case(*name));
        given[known.ok_or_else(|| [b"Unsupported option ", option].concat())?] = true;
    }
    match given {
        [true, xx, gt, lt] if xx || gt || lt => {
            Err("NX and XX, GT or LT options at the same time are not compatible".into())
        }
        [_, _, true, true] => Err("GT and LT options at the same time are not compatible".into()),
        _ => Ok(given),
    }
}

pub(crate) fn ttl<const UNIT: i64>(
    kv: &mut Kv,
    worker: &mut Worker<Kv>,
    args: &[Arg],
    out: &mut Out,
) -> Outcome {
    let now = kv.store.now(worker);
    out.integer(
        match kv
            .store
            .get(worker, &args[1])
            .map(|entry| entry.expires_at())
        {
            None => -2,
            Some(None) => -1,
            Some(Some(at)) => (at - now + UNIT / 2) / UNIT,
        },
    );
    Ok(())
}

// A worker has no other worker's keys, so these two commands can simply look up every key.

pub(crate) fn del(kv: &mut Kv, worker: &mut Worker<Kv>, args: &[Arg]) -> Outcome<Part> {
    Part::counting(
        args[1..]
            .iter()
            .filter(|key| kv.store.remove(worker, key))
            .count(),
    )
}

pub(crate) fn exists(kv: &mut Kv, worker: &mut Worker<Kv>, args: &[Arg]) -> Outcome<Part> {
    Part::counting(
        args[1..]
            .iter()
            .filter(|key| kv.store.get(worker, key).is_some())
            .count(),
    )
}

pub(crate) fn mset(kv: &mut Kv, worker: &mut Worker<Kv>, args: &[Arg]) -> Outcome<Part> {
    let (pairs, []) = args[1..].as_chunks() else {
        return Err(wrong_arity("mset"));
    };
    for [key, value] in pairs {
        if worker.shard(&key[..]) == worker.index() {
            kv.store.set(key, value);
        }
    }
    Ok(Part::default())
}

pub(crate) fn dbsize(kv: &mut Kv, _: &mut Worker<Kv>, _: &[Arg]) -> Outcome<Part> {
    Part::counting(kv.store.len())
}

pub(crate) fn flushall(kv: &mut Kv, worker: &mut Worker<Kv>, args: &[Arg]) -> Outcome<Part> {
    match &args[1..] {
        [] => {}
        [mode] if mode.eq_ignore_ascii_case(b"sync") || mode.eq_ignore_ascii_case(b"async") => {}
        _ => return Err(SYNTAX.into()),
    }
    kv.store.clear(worker);
    Ok(Part::default())
}

pub(crate) fn integer(text: &[u8]) -> Outcome<i64> {
    Ok(request::integer(text).ok_or("value is not an integer or out of range")?)
}

/// The deadline of a value that is being set, whose lifetime must be positive.
fn future_deadline(now: i64, amount: &[u8], unit: i64, args: &[Arg]) -> Outcome<i64> {
    match integer(amount)? {
        ..=0 => Err(bad_expiry(args)),
        amount => deadline(now, amount, unit, args),
    }
}

fn deadline(now: i64, amount: i64, unit: i64, args: &[Arg]) -> Outcome<i64> {
    amount
        .checked_mul(unit)
        .and_then(|millis| millis.checked_add(now))
        .ok_or_else(|| bad_expiry(args))
}

fn bad_expiry(args: &[Arg]) -> Failure {
    [
        b"invalid expire time in '",
        &args[0].to_ascii_lowercase()[..],
        b"' command",
    ]
    .concat()
    .into()
}
