//! The commands, and where each must run.

use crate::reply::{Failure, Out, Outcome, Protocol};
use crate::request::Arg;
use crate::shard::KeyCommand;
use crate::{Client, Kv, connection, many_keys, pubsub, strings};
use coreloop::Conn;
use std::ops::RangeInclusive;

const MANY: usize = usize::MAX;

/// Name, number of arguments, and what to do. The most used come first.
#[rustfmt::skip]
const COMMANDS: &[(&str, RangeInclusive<usize>, Command)] = {
    use Command::*;
    &[
        ("get",          1..=1,    Key(strings::get)),
        ("set",          2..=MANY, Key(strings::set)),
        ("publish",      2..=2,    Channel(pubsub::publish)),
        ("incr",         1..=1,    Key(strings::incr)),
        ("decr",         1..=1,    Key(strings::decr)),
        ("incrby",       2..=2,    Key(strings::incrby)),
        ("decrby",       2..=2,    Key(strings::decrby)),
        ("setnx",        2..=2,    Key(strings::setnx)),
        ("setex",        3..=3,    Key(strings::setex::<1000>)),
        ("psetex",       3..=3,    Key(strings::setex::<1>)),
        ("expire",       2..=MANY, Key(strings::expire::<1000>)),
        ("pexpire",      2..=MANY, Key(strings::expire::<1>)),
        ("ttl",          1..=1,    Key(strings::ttl::<1000>)),
        ("pttl",         1..=1,    Key(strings::ttl::<1>)),
        ("del",          1..=MANY, ManyKeys(many_keys::del)),
        ("exists",       1..=MANY, ManyKeys(many_keys::exists)),
        ("mget",         1..=MANY, ManyKeys(many_keys::mget)),
        ("mset",         2..=MANY, ManyKeys(many_keys::mset)),
        ("dbsize",       0..=0,    ManyKeys(many_keys::dbsize)),
        ("flushall",     0..=MANY, ManyKeys(many_keys::flushall)),
        ("ping",         0..=MANY, Connection(connection::ping)),
        ("echo",         1..=1,    Connection(connection::echo)),
        ("quit",         0..=MANY, Connection(connection::quit)),
        ("subscribe",    1..=MANY, Channel(pubsub::subscribe)),
        ("unsubscribe",  0..=MANY, Channel(pubsub::unsubscribe)),
        ("punsubscribe", 0..=MANY, Channel(pubsub::punsubscribe)),
        ("hello",        0..=MANY, Connection(connection::hello)),
        ("select",       1..=1,    Connection(connection::select)),
        ("client",       1..=MANY, Connection(connection::client)),
        ("config",       1..=MANY, Connection(connection::config)),
        ("command",      0..=MANY, Connection(connection::command)),
        ("info",         0..=MANY, Connection(connection::info)),
        ("post",         0..=MANY, Connection(connection::refuse_http)),
        ("host:",        0..=MANY, Connection(connection::refuse_http)),
    ]
};

const WHILE_SUBSCRIBED: [&str; 5] = ["subscribe", "unsubscribe", "punsubscribe", "ping", "quit"];

type LocalCommand = fn(&mut Conn<Kv>, &mut Client, &[Arg], &mut Out) -> Outcome;

#[derive(Clone, Copy)]
pub(crate) enum Command {
    /// Runs on the worker that owns its one key.
    Key(KeyCommand),
    /// Forwards a request for each of its keys. It gets the arguments behind its name.
    ManyKeys(fn(&mut Conn<Kv>, Protocol, &[Arg]) -> Outcome),
    /// Runs on the client's own worker, once the client's earlier commands are done.
    Channel(LocalCommand),
    /// Runs on the client's own worker at once, since no other client can see its effect.
    Connection(LocalCommand),
}

impl Command {
    /// Finds the command that `args` name. `None` for an empty request.
    #[inline]
    pub(crate) fn find(args: &[Arg], is_restricted: bool) -> Outcome<Option<Self>> {
        let Some((asked, rest)) = args.split_first() else {
            return Ok(None);
        };
        let found = COMMANDS
            .iter()
            .find(|(name, ..)| asked.eq_ignore_ascii_case(name.as_bytes()));
        let (name, arity, command) = found.ok_or_else(|| unknown(asked, rest))?;
        if !arity.contains(&rest.len()) {
            return Err(wrong_arity(name));
        }
        if is_restricted && !WHILE_SUBSCRIBED.contains(name) {
            let allowed = "(P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET";
            return Err(format!(
                "Can't execute '{name}': only {allowed} are allowed in this context"
            )
            .into());
        }
        Ok(Some(*command))
    }
}

pub(crate) fn wrong_arity(name: &str) -> Failure {
    format!("wrong number of arguments for '{name}' command").into()
}

/// As much of an argument as Redis quotes in an error.
pub(crate) fn excerpt(arg: &[u8], most: usize) -> &[u8] {
    &arg[..arg.iter().take(most).take_while(|&&byte| byte != 0).count()]
}

#[cold]
fn unknown(name: &[u8], args: &[Arg]) -> Failure {
    let mut quoted = Vec::new();
    for arg in args {
        let Some(room @ 1..) = 128usize.checked_sub(quoted.len()) else {
            break;
        };
        quoted.extend([b"'", excerpt(arg, room), b"' "].concat());
    }
    [
        b"unknown command '",
        excerpt(name, 128),
        b"', with args beginning with: ",
        &quoted,
    ]
    .concat()
    .into()
}
