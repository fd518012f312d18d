//! One service's forwarding on one worker: sending rounds, running batches, and delivering replies.

use super::batch::{Batch, PREFETCH};
use super::callbacks::Shard;
use super::round::{MergeFn, Round};
use crate::conn::{CloseReason, MemoryUse, Pause, ReplyBuffer, ReplyMark, ServiceId, deferring};
use crate::observe::metrics::Activity;
use crate::service::context::Worker;
use crate::service::driver;
use crate::shared::ordered_queues::OrderedQueues;
use crate::sys::AnyBox;
use crate::worker::state::WorkerContext;
use crate::worker::{callback, forwarding};
use slab::Slab;
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

/// A worker turns to other work once it has run this many requests.
const REQUESTS_AT_ONCE: usize = 4096;
/// The most memory that the scratch buffers keep for later rounds.
const SPARE_BYTES: usize = 512 << 10;
/// How many empty rounds are kept.
const SPARE_ROUNDS: usize = 4;

/// The most memory that is kept in empty batches, and again in empty rounds. A busy turn that needs more
/// pays a page fault for each page of it.
fn spare_limit(memory: &MemoryUse) -> usize {
    (memory.allowance().replies / 16).clamp(SPARE_BYTES, 4 * SPARE_BYTES)
}

struct Forwarder<S: Shard> {
    /// A queue has the batches that its worker is to run, and those of its own that have run.
    queues: Arc<OrderedQueues<Box<Batch<S>>>>,
    /// What this worker has taken from its queue.
    inbox: VecDeque<Box<Batch<S>>>,
    /// The round that requests are added to.
    open: Round<S>,
    /// For each owner, the index of its batch in the open round.
    batch_of: Box<[Option<usize>]>,
    /// The owners that have such a batch.
    owners: Vec<usize>,
    sent: Slab<Round<S>>,
    spare_rounds: Vec<Round<S>>,
    #[expect(clippy::vec_box, reason = "a batch travels in its box")]
    spare_batches: Vec<Box<Batch<S>>>,
    spare_bytes: usize,
    /// Empty between two steps, and kept for their memory.
    scratch: Scratch<S>,
}

struct Scratch<S: Shard> {
    indexes: Vec<usize>,
    replies: ReplyBuffer,
    outcomes: Vec<S::Outcome>,
}

impl<S: Shard> Default for Scratch<S> {
    fn default() -> Self {
        Self {
            indexes: Vec::new(),
            replies: ReplyBuffer::default(),
            outcomes: Vec::new(),
        }
    }
}

impl<S: Shard> Forwarder<S> {
    /// Gives the service a forwarder on this worker, unless it has one.
    #[inline]
    fn ensure(w: &mut WorkerContext, service: ServiceId) {
        if w.state.services.forwarder(service).is_none() {
            Self::add_to(w, service);
        }
    }

    #[cold]
    fn add_to(w: &mut WorkerContext, service: ServiceId) {
        let workers = w.state.outboxes.workers();
        let forwarder = Self {
            queues: w.state.shared.forwarding_queues(service),
            inbox: VecDeque::new(),
            open: Round::default(),
            batch_of: vec![None; workers].into(),
            owners: Vec::new(),
            sent: Slab::new(),
            spare_rounds: Vec::new(),
            spare_batches: Vec::new(),
            spare_bytes: 0,
            scratch: Scratch::default(),
        };
        *w.state.services.forwarder(service) = Some(AnyBox::new(forwarder));
        w.state.forward_budget.add_service(service);
    }

    /// The index of an owner's batch in the open round.
    #[inline]
    fn batch_for(&mut self, owner: usize, home: usize) -> usize {
        *self.batch_of[owner].get_or_insert_with(|| {
            let spare = self.spare_batches.pop();
            let spare = spare.inspect(|batch| self.spare_bytes -= batch.capacity());
            self.owners.push(owner);
            (self.open).add_batch(spare.unwrap_or_else(|| Box::new(Batch::new(home))))
        })
    }

    fn recycle(&mut self, mut round: Round<S>, limit: usize) {
        for mut batch in round.clear() {
            batch.clear();
            if self.spare_bytes + batch.capacity() <= limit {
                self.spare_bytes += batch.capacity();
                self.spare_batches.push(batch);
            }
        }
        if self.spare_rounds.len() < SPARE_ROUNDS && round.capacity() <= limit / SPARE_ROUNDS {
            self.spare_rounds.push(round);
        }
    }
}

/// A macro, so that the other parts of the worker can be borrowed beside the forwarder.
macro_rules! forwarder {
    ($w:expr, $service:expr) => {
        ($w.state.services.forwarder($service).as_mut())
            .and_then(AnyBox::downcast_mut::<Forwarder<S>>)
            .expect("the service has a forwarder of its type")
    };
}

/// Forwards one request of the connection in a slot.
#[inline]
pub(crate) fn forward<S: Shard>(
    w: &mut WorkerContext,
    index: usize,
    request: S::Request,
    args: &[impl AsRef<[u8]>],
) {
    if let Some(service) = join_pipeline::<S>(w, index) {
        add_request::<S>(w, service, index, request, args);
    }
}

/// Forwards requests whose replies `merge` makes into one.
pub(crate) fn forward_all<S: Shard, A: AsRef<[u8]>>(
    w: &mut WorkerContext,
    index: usize,
    requests: impl Iterator<Item = (S::Request, impl AsRef<[A]>)>,
    merge: MergeFn<S>,
) {
    let Some(service) = join_pipeline::<S>(w, index) else {
        return;
    };
    forwarder!(w, service).open.begin_group();
    let add = |(request, args): (_, _)| {
        add_request::<S>(w, service, index, request, AsRef::<[A]>::as_ref(&args))
    };
    let count = requests.map(add).count();
    forwarder!(w, service).open.end_group(count, merge);
}

/// Makes the connection's pipeline the last one of the open round. `None` if an upgrade has saved
/// the service, so that the request would be lost.
#[inline]
fn join_pipeline<S: Shard>(w: &mut WorkerContext, index: usize) -> Option<ServiceId> {
    let service = w.table[index].service();
    if Worker::<S>::new(w, service).is_handed_over() {
        let (conn, _) = w.table.mark_dirty(index);
        conn.close_for(CloseReason::ReplyDropped);
        return None;
    }
    Forwarder::<S>::ensure(w, service);
    let (open, conn) = (&mut forwarder!(w, service).open, &w.table[index]);
    match open.last_pipeline() {
        Some(last) if last.conn == conn.id() && deferring::is_last(conn, last.place) => {
            return Some(service);
        }
        Some(_) => {}
        None => w.state.open_rounds.push((service, send_round::<S>)),
    }
    let (conn, cx) = w.table.mark_dirty(index);
    open.begin_pipeline(conn.id(), deferring::keep_place(conn, cx));
    Some(service)
}

#[inline]
fn add_request<S: Shard>(
    w: &mut WorkerContext,
    service: ServiceId,
    index: usize,
    request: S::Request,
    args: &[impl AsRef<[u8]>],
) {
    let key = args.first().map_or(&[][..], AsRef::as_ref);
    let owner = S::owner(&Worker::new(w, service), &request, key);
    let reply_size = S::reply_size(&request).min(u32::MAX as usize);
    let (forwarder, cx) = (forwarder!(w, service), w.table.cx());
    let batch = forwarder.batch_for(owner, w.state.index);
    let reserved = forwarder.open.add_request(batch, |batch, origin| {
        batch.push(origin, request, args, &cx.shared_input) + reply_size
    });
    let of_pipeline = forwarder.open.last_pipeline().map_or(0, |it| it.reserved);
    let is_heavy = of_pipeline > cx.memory.allowance().per_connection;
    if !w.state.forward_budget.reserve(reserved, &cx.memory) {
        forwarding::wait_for_budget(w, index);
    }
    if is_heavy {
        w.table.mark_dirty(index).0.pause(Pause::LONG_PIPELINE);
    }
}

/// Gives each owner its batch of the open round. This worker runs its own at once.
fn send_round<S: Shard>(w: &mut WorkerContext, service: ServiceId) {
    let (forwarder, home) = (forwarder!(w, service), w.state.index);
    let next = forwarder.spare_rounds.pop().unwrap_or_default();
    let key = (forwarder.sent).insert(mem::replace(&mut forwarder.open, next));
    let (round, account) = (&mut forwarder.sent[key], w.table.cx().memory.account());
    let mut scratch = mem::take(&mut forwarder.scratch);
    let limit = spare_limit(&w.table.cx().memory);

    forwarder.owners.sort_unstable();
    let own = forwarder.batch_of[home];
    let others = forwarder.owners.len() - usize::from(own.is_some());
    let countdown = (others > 1).then(|| round.countdown(own));
    let batches = forwarder.owners.drain(..).map(|owner| {
        let index = forwarder.batch_of[owner].take().expect("it is listed");
        let mut batch = round.take_batch(index);
        batch.set_round((key, index), countdown.clone());
        batch.shrink(limit);
        batch.count(account);
        (owner, batch)
    });
    forwarder.queues.push_all(batches, &mut scratch.indexes);
    for owner in scratch.indexes.drain(..).filter(|&owner| owner != home) {
        tell::<S>(w, service, owner);
    }

    scratch
        .indexes
        .extend(forwarder!(w, service).sent[key].answered());
    deliver::<S>(w, service, key, scratch);
    if own.is_some() {
        serve_queue::<S>(w, service);
    }
}

/// Has a worker look at its queue. The post leaves at once, so that both can work at the same time.
fn tell<S: Shard>(w: &mut WorkerContext, service: ServiceId, worker: usize) {
    w.state.outboxes.push_at_once(worker, move |driver, lp| {
        let w = &mut driver.context(lp);
        Forwarder::<S>::ensure(w, service);
        serve_queue::<S>(w, service);
    });
}

/// Runs the batches that wait for this worker, and takes those back that other workers have run.
fn serve_queue<S: Shard>(w: &mut WorkerContext, service: ServiceId) {
    let (forwarder, here) = (forwarder!(w, service), w.state.index);
    forwarder.queues.take(here, &mut forwarder.inbox);
    let mut requests = 0;
    while let Some(mut batch) = forwarder!(w, service).inbox.pop_front() {
        if !batch.has_run() {
            requests += batch.len();
            if !batch.is_prefetched() {
                prefetch_small::<S>(w, service, &mut batch);
            }
            run::<S>(w, service, &mut batch);
        }
        let home = batch.home();
        if home == here {
            take_back::<S>(w, service, batch);
        } else if forwarder!(w, service)
            .queues
            .push(home, batch, |batch| batch.count_down())
        {
            tell::<S>(w, service, home);
        }
        if requests >= REQUESTS_AT_ONCE && !forwarder!(w, service).inbox.is_empty() {
            return tell::<S>(w, service, here);
        }
    }
}

/// Prefetches for a small batch and for those behind it at once. With many workers, most batches
/// have only one or two requests.
fn prefetch_small<S: Shard>(w: &mut WorkerContext, service: ServiceId, first: &mut Batch<S>) {
    let inbox = &mut forwarder!(w, service).inbox;
    let mut total = first.len();
    let fit = inbox.iter().take_while(|batch| {
        total += batch.len();
        total <= PREFETCH
    });
    let count @ 1.. = fit.count() else { return };
    let mut inbox = mem::take(inbox);
    let others = inbox.range_mut(..count).flat_map(|batch| batch.prefetch());
    let requests = first.prefetch().chain(others);
    driver::call(w, service, Activity::Request, |service: &mut S, _| {
        service.prefetch(requests)
    });
    forwarder!(w, service).inbox = inbox;
    callback::end(w);
}

fn run<S: Shard>(w: &mut WorkerContext, service: ServiceId, batch: &mut Batch<S>) {
    let is_saved = Worker::<S>::new(w, service).is_handed_over();
    while !batch.has_run() && !is_saved && w.state.services.is_present(service) {
        let run = |service: &mut S, worker: &mut Worker<S>| batch.run(service, worker);
        if driver::call(w, service, Activity::Request, run).is_none() {
            batch.forget_last_reply();
            w.table.cx_mut().shared_input.clear();
        }
        w.state.outboxes.causes.end_requests();
        callback::end(w);
    }
    batch.finish(w.table.cx().memory.account());
}

fn take_back<S: Shard>(w: &mut WorkerContext, service: ServiceId, mut batch: Box<Batch<S>>) {
    for origin in batch.take_overloaded() {
        if let Some(index) = origin.conn().and_then(|id| w.table.locate(id).ok()) {
            w.table.mark_dirty(index).0.pause(Pause::IN_FLIGHT);
            origin.resume_below(1);
        }
    }
    let (forwarder, (key, _)) = (forwarder!(w, service), batch.slot());
    let mut scratch = mem::take(&mut forwarder.scratch);
    forwarder.sent[key].put_back(batch, &mut scratch.indexes);
    deliver::<S>(w, service, key, scratch);
}

/// Gives connections the replies of the pipelines in `scratch.indexes`, and frees a round that is done.
fn deliver<S: Shard>(
    w: &mut WorkerContext,
    service: ServiceId,
    key: usize,
    mut scratch: Scratch<S>,
) {
    let mut forwarder = forwarder!(w, service);
    if !scratch.indexes.is_empty() {
        let mut round = mem::take(&mut forwarder.sent[key]);
        for index in scratch.indexes.drain(..) {
            let buffers = (&mut scratch.replies, &mut scratch.outcomes);
            let joined = round.join(index, buffers, |merge| {
                driver::call(w, service, Activity::Request, |_: &mut S, _| merge())
            });
            let pipeline = round.pipeline(index);
            w.state.forward_budget.release(pipeline.reserved);
            if let (Ok(slot), Some(place)) = (w.table.locate(pipeline.conn), pipeline.place) {
                let (conn, cx) = w.table.mark_dirty(slot);
                let replies = (&scratch.replies, joined.is_some());
                deferring::fill_place(conn, place, replies, cx, w.lp.now());
                if conn.is_paused(Pause::LONG_PIPELINE) {
                    conn.resume(Pause::LONG_PIPELINE);
                }
            }
            scratch.replies.truncate(ReplyMark::default());
            callback::end(w);
        }
        scratch.outcomes.clear();
        forwarder = forwarder!(w, service);
        forwarder.sent[key] = round;
    }
    if scratch.replies.capacity() + scratch.outcomes.capacity() * size_of::<S::Outcome>()
        <= SPARE_BYTES
    {
        forwarder.scratch = scratch;
    }
    if forwarder.sent[key].is_complete() {
        let round = forwarder.sent.remove(key);
        forwarder.recycle(round, spare_limit(&w.table.cx().memory));
    }
}
