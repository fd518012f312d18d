//! The commands on one key and its value.

use crate::command::excerpt;
use crate::entry::Value;
use crate::reply::{Failure, Outcome};
use crate::request;
use crate::shard::Call;

type Out<'a> = crate::reply::Out<&'a mut coreloop::ReplyBuffer>;

pub(crate) const SYNTAX: &str = "syntax error";

pub(crate) fn get(call: &mut Call, out: &mut Out) -> Outcome {
    out.value_or_nil(call.entry().map(|entry| &*entry));
    Ok(())
}

pub(crate) fn set(call: &mut Call, out: &mut Out) -> Outcome {
    let (mut must_exist, mut lifetime) = (None, None);
    let mut options = call.args[1..].iter();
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
    let expiry = lifetime.map(|(unit, amount)| future_deadline(call.now(), amount, unit, "set"));
    let expiry = expiry.transpose()?;
    if must_exist.is_some_and(|must| must != call.entry().is_some()) {
        out.string_or_nil(None::<&str>);
        return Ok(());
    }
    call.set(call.args[0]);
    expiry.map(|at| call.expire_at(at));
    out.ok();
    Ok(())
}

// Client libraries send these two for `SET` with `NX`, `EX` or `PX`.

pub(crate) fn setnx(call: &mut Call, out: &mut Out) -> Outcome {
    let is_new = call.entry().is_none();
    if is_new {
        call.set(call.args[0]);
    }
    out.integer(u8::from(is_new));
    Ok(())
}

/// `UNIT` is in milliseconds.
pub(crate) fn setex<const UNIT: i64>(call: &mut Call, out: &mut Out) -> Outcome {
    let name = if UNIT == 1 { "psetex" } else { "setex" };
    let at = future_deadline(call.now(), call.args[0], UNIT, name)?;
    call.set(call.args[1]);
    call.expire_at(at);
    out.ok();
    Ok(())
}

pub(crate) fn incr(call: &mut Call, out: &mut Out) -> Outcome {
    add(call, 1).map(|sum| out.integer(sum))
}

pub(crate) fn decr(call: &mut Call, out: &mut Out) -> Outcome {
    add(call, -1).map(|sum| out.integer(sum))
}

pub(crate) fn incrby(call: &mut Call, out: &mut Out) -> Outcome {
    add(call, integer(call.args[0])?).map(|sum| out.integer(sum))
}

pub(crate) fn decrby(call: &mut Call, out: &mut Out) -> Outcome {
    let amount = integer(call.args[0])?.checked_neg();
    add(call, amount.ok_or("decrement would overflow")?).map(|sum| out.integer(sum))
}

/// Adds `amount` to the key's number, and returns the sum. The key keeps its expiry.
fn add(call: &mut Call, amount: i64) -> Outcome<i64> {
    let mut digits = itoa::Buffer::new();
    let Some(entry) = call.entry() else {
        call.set(digits.format(amount).as_bytes());
        return Ok(amount);
    };
    let sum = integer(entry.value())?
        .checked_add(amount)
        .ok_or("increment or decrement would overflow")?;
    entry.set_value(Value::Small(digits.format(sum).as_bytes()));
    Ok(sum)
}

/// `UNIT` is in milliseconds.
pub(crate) fn expire<const UNIT: i64>(call: &mut Call, out: &mut Out) -> Outcome {
    let [nx, xx, gt, lt] = expire_options(&call.args[1..])?;
    let name = if UNIT == 1 { "pexpire" } else { "expire" };
    let at = deadline(call.now(), integer(call.args[0])?, UNIT, name)?;
    // A key without an expiry counts as one that expires later than any other.
    let is_allowed = match call.entry().map(|entry| entry.expires_at()) {
        None => false,
        Some(None) => !xx && !gt,
        Some(Some(old)) => !nx && (!gt || at > old) && (!lt || at < old),
    };
    out.integer(u8::from(is_allowed && call.expire_at(at)));
    Ok(())
}

/// Whether `NX`, `XX`, `GT` and `LT` are among `options`.
fn expire_options(options: &[&[u8]]) -> Outcome<[bool; 4]> {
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

pub(crate) fn ttl<const UNIT: i64>(call: &mut Call, out: &mut Out) -> Outcome {
    let now = call.now();
    out.integer(match call.entry().map(|entry| entry.expires_at()) {
        None => -2,
        Some(None) => -1,
        Some(Some(at)) => (at - now + UNIT / 2) / UNIT,
    });
    Ok(())
}

pub(crate) fn integer(text: &[u8]) -> Outcome<i64> {
    Ok(request::integer(text).ok_or("value is not an integer or out of range")?)
}

/// The deadline of a value that is being set, whose lifetime must be positive.
fn future_deadline(now: i64, amount: &[u8], unit: i64, command: &str) -> Outcome<i64> {
    match integer(amount)? {
        ..=0 => Err(bad_expiry(command)),
        amount => deadline(now, amount, unit, command),
    }
}

fn deadline(now: i64, amount: i64, unit: i64, command: &str) -> Outcome<i64> {
    amount
        .checked_mul(unit)
        .and_then(|millis| millis.checked_add(now))
        .ok_or_else(|| bad_expiry(command))
}

fn bad_expiry(command: &str) -> Failure {
    format!("invalid expire time in '{command}' command").into()
}
