//! Running a command on the worker that owns its key.

use crate::entry::Entry;
use crate::key::{self, Key};
use crate::reply::{Out, Outcome, Protocol};
use crate::store::Store;
use crate::{Kv, many_keys, value_sizes};
use coreloop::{ReplyBuffer, Shard, Worker};

/// A command on one key.
pub(crate) type KeyCommand = fn(&mut Call, &mut Out<&mut ReplyBuffer>) -> Outcome;

/// What such a command works with.
pub(crate) struct Call<'a, 'w> {
    pub(crate) store: &'a mut Store,
    pub(crate) worker: &'a mut Worker<'w, Kv>,
    pub(crate) key: Key<'a>,
    /// The arguments behind the key.
    pub(crate) args: &'a [&'a [u8]],
}

impl Call<'_, '_> {
    #[inline]
    pub(crate) fn entry(&mut self) -> Option<&mut Entry> {
        self.store.get(self.worker, self.key)
    }

    #[inline]
    pub(crate) fn set(&mut self, value: &[u8]) {
        self.store.set(self.worker, self.key, value);
    }

    /// `at` is in milliseconds since 1970. Returns false if there is no such key.
    pub(crate) fn expire_at(&mut self, at: i64) -> bool {
        self.store.expire_at(self.worker, self.key, at)
    }

    pub(crate) fn now(&self) -> i64 {
        self.store.now(self.worker)
    }
}

/// The key travels as the request's first argument.
pub(crate) struct Request {
    /// The key's hash. A request that names its worker has the worker's index here.
    pub(crate) hash: u64,
    pub(crate) protocol: Protocol,
    pub(crate) action: Action,
}

pub(crate) enum Action {
    /// A whole command, which writes its own reply.
    Run(KeyCommand),
    /// One key's part of a command. The parts' results are added up.
    Count(fn(&mut Call) -> usize),
    /// The same for several keys of one worker, each with so many arguments.
    CountEach(fn(&mut Call) -> usize, u8),
    /// One key's part of `MGET`.
    Fetch(many_keys::FetchLimit),
}

impl Shard for Kv {
    type Request = Request;
    type Outcome = many_keys::Part;

    #[inline]
    fn owner(worker: &Worker<Self>, request: &Request, _: &[u8]) -> usize {
        match request.action {
            Action::CountEach(..) => request.hash as usize,
            _ => key::owner(worker, request.hash),
        }
    }

    #[inline]
    fn reply_size(request: &Request) -> usize {
        match request.action {
            Action::Run(_) | Action::Fetch(_) => value_sizes::at_most(request.hash),
            Action::Count(_) | Action::CountEach(..) => 0,
        }
    }

    #[inline]
    fn prefetch<'a>(&self, requests: impl Iterator<Item = &'a Request>) {
        self.store.prefetch(requests.map(|request| request.hash));
    }

    #[inline]
    fn on_forwarded(
        &mut self,
        worker: &mut Worker<Self>,
        request: Request,
        args: &[&[u8]],
        reply: &mut ReplyBuffer,
    ) -> many_keys::Part {
        let (name, behind_key) = args.split_first().expect("each request has a key");
        let (hash, store) = (request.hash, &mut self.store);
        let call = &mut Call {
            store,
            worker,
            key: Key { hash, name },
            args: behind_key,
        };
        let out = &mut Out::new(reply, request.protocol);
        match request.action {
            Action::Run(run) => {
                run(call, out).unwrap_or_else(|why| out.error(&why));
                many_keys::Part::default()
            }
            Action::Count(count) => many_keys::Part::of(count(call)),
            Action::CountEach(count, stride) => {
                let counts = args.chunks(stride.into()).map(|group| {
                    (call.key, call.args) = (Key::new(group[0]), &group[1..]);
                    count(call)
                });
                many_keys::Part::of(counts.sum())
            }
            Action::Fetch(limit) => many_keys::fetch(call, limit, out),
        }
    }
}
