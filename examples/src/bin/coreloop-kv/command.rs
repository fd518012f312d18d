//! The commands, and where each must run.

use crate::entry::SHARED;
use crate::reply::{Failure, Out, Outcome, Value};
use crate::request::Arg;
use crate::{Client, Kv, connection, mget, pubsub, strings};
use coreloop::{Conn, Worker};
use std::ops::RangeInclusive;

const MANY: usize = usize::MAX;

/// Name, number of arguments, and what to do. The most used come first.
#[rustfmt::skip]
const COMMANDS: &[(&str, RangeInclusive<usize>, Command)] = {
    use {self::Data::*, Command::{Connection, Data}};
    &[
        ("get",          1..=1,    Data(Key(strings::get))),
        ("set",          2..=MANY, Data(Key(strings::set))),
        ("publish",      2..=2,    Connection(pubsub::publish)),
        ("incr",         1..=1,    Data(Key(strings::incr))),
        ("decr",         1..=1,    Data(Key(strings::decr))),
        ("incrby",       2..=2,    Data(Key(strings::incrby))),
        ("decrby",       2..=2,    Data(Key(strings::decrby))),
        ("setnx",        2..=2,    Data(Key(strings::setnx))),
        ("setex",        3..=3,    Data(Key(strings::setex::<1000>))),
        ("psetex",       3..=3,    Data(Key(strings::setex::<1>))),
        ("expire",       2..=MANY, Data(Key(strings::expire::<1000>))),
        ("pexpire",      2..=MANY, Data(Key(strings::expire::<1>))),
        ("ttl",          1..=1,    Data(Key(strings::ttl::<1000>))),
        ("pttl",         1..=1,    Data(Key(strings::ttl::<1>))),
        ("del",          1..=MANY, Data(Gather { stride: 1, run: strings::del, reply: count })),
        ("exists",       1..=MANY, Data(Gather { stride: 1, run: strings::exists, reply: count })),
        ("mget",         1..=MANY, Data(Mget)),
        ("mset",         2..=MANY, Data(Gather { stride: 2, run: strings::mset, reply: ok })),
        ("dbsize",       0..=0,    Data(Gather { stride: 0, run: strings::dbsize, reply: count })),
        ("flushall",     0..=MANY, Data(Gather { stride: 0, run: strings::flushall, reply: ok })),
        ("ping",         0..=MANY, Connection(connection::ping)),
        ("echo",         1..=1,    Connection(connection::echo)),
        ("quit",         0..=MANY, Connection(connection::quit)),
        ("subscribe",    1..=MANY, Connection(pubsub::subscribe)),
        ("unsubscribe",  0..=MANY, Connection(pubsub::unsubscribe)),
        ("punsubscribe", 0..=MANY, Connection(pubsub::punsubscribe)),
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

#[derive(Clone, Copy)]
pub(crate) enum Command {
    /// A command that runs on the client's own worker.
    Connection(fn(&mut Kv, &mut Conn<Kv>, &mut Client, &[Arg], &mut Out) -> Outcome),
    Data(Data),
}

#[derive(Clone, Copy)]
pub(crate) enum Data {
    /// A command that runs on the worker that owns its one key.
    Key(fn(&mut Kv, &mut Worker<Kv>, &[Arg], &mut Out) -> Outcome),
    /// A command that each worker runs on its own share, and whose parts are merged for the reply.
    /// Every `stride`th argument is a key; with zero, none is.
    Gather {
        stride: usize,
        run: fn(&mut Kv, &mut Worker<Kv>, &[Arg]) -> Outcome<Part>,
        reply: fn(Part, &mut Out),
    },
    /// Like `Gather` with only keys, but the workers share a limit on the size of the reply.
    Mget,
}

/// The result of a `Gather` command on one worker, or on several once merged.
#[derive(Default)]
pub(crate) struct Part {
    pub(crate) count: usize,
    /// Each value with the index of its key among the keys.
    pub(crate) values: Vec<(usize, Value<Box<[u8]>>)>,
}

pub(crate) enum Place {
    Here,
    Worker(usize),
    Everywhere,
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

impl Data {
    #[inline]
    pub(crate) fn place(self, worker: &Worker<Kv>, args: &[Arg]) -> Place {
        let owner = |key: &Arg| worker.shard(&key[..]);
        let stride = match self {
            _ if worker.count() == 1 => return Place::Here,
            Self::Key(_) => MANY,
            Self::Gather { stride: 0, .. } => return Place::Everywhere,
            Self::Gather { stride, .. } => stride,
            Self::Mget => 1,
        };
        let only = owner(&args[1]);
        let mut other_keys = args[1..].iter().step_by(stride).skip(1);
        if other_keys.any(|key| owner(key) != only) {
            Place::Everywhere
        } else if only == worker.index() {
            Place::Here
        } else {
            Place::Worker(only)
        }
    }

    /// Runs a command whose place is `Place::Here`.
    #[inline]
    pub(crate) fn run(self, kv: &mut Kv, worker: &mut Worker<Kv>, args: &[Arg], out: &mut Out) {
        let outcome = match self {
            Self::Key(run) => run(kv, worker, args, out),
            _ => self
                .part(kv, worker, args, &mget::Size::default())
                .map(|part| self.reply(part, args.len(), out)),
        };
        outcome.unwrap_or_else(|why| out.error(&why));
    }

    /// Runs this worker's part of a command that may need several workers.
    pub(crate) fn part(
        self,
        kv: &mut Kv,
        worker: &mut Worker<Kv>,
        args: &[Arg],
        size: &mget::Size,
    ) -> Outcome<Part> {
        match self {
            Self::Key(_) => unreachable!("one key has one owner"),
            Self::Gather { run, .. } => run(kv, worker, args),
            Self::Mget => mget::run(kv, worker, args, size),
        }
    }

    /// Writes the reply from the merged parts. `arg_count` includes the command's name.
    pub(crate) fn reply(self, all: Part, arg_count: usize, out: &mut Out) {
        match self {
            Self::Key(_) => unreachable!("one key has one owner"),
            Self::Gather { reply, .. } => reply(all, out),
            Self::Mget => mget::reply(all, arg_count - 1, out),
        }
    }

    /// About the most bytes that the command copies into its reply.
    #[inline]
    pub(crate) fn most_copied(self, args: &[Arg]) -> usize {
        match self {
            Self::Mget => mget::most_copied(args.len() - 1),
            _ => SHARED,
        }
    }
}

impl Part {
    pub(crate) fn counting(count: usize) -> Outcome<Self> {
        Ok(Self {
            count,
            values: Vec::new(),
        })
    }

    pub(crate) fn merge(mut self, other: Outcome<Self>) -> Outcome<Self> {
        let Self { count, values } = other?;
        self.count += count;
        self.values.extend(values);
        Ok(self)
    }
}

fn ok(_: Part, out: &mut Out) {
    out.ok();
}

fn count(all: Part, out: &mut Out) {
    out.integer(all.count);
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
