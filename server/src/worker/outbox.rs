//! Posts between workers, in batches.
//!
//! A sender counts its posts to each worker until that worker acknowledges them, in a [`Receipt`] at
//! the end of a batch that goes the other way. So the two share no counter, and neither ever waits
//! for the other. A batch also says what has [caused](super::causes) each of its posts.

use super::causes::Causes;
use crate::shared::messages::{Command, Receipt};
use coreloop_loop::{Batch, Handle, Handler, Loop, Refusal, Refused};
use std::mem;
use std::sync::Arc;

const REFUSE_AT: usize = 1 << 20;
/// A receiver that has this many posts to acknowledge does so even if it has nothing to send.
const ACKNOWLEDGE_AT: usize = 2048;
/// A batch this long leaves at once, so that its receiver can start on it.
const BATCH: usize = 1022;

/// The traffic with one worker.
struct Outbox<H: Handler> {
    posts: Batch<H>,
    /// The posts that have not been acknowledged.
    unacknowledged: usize,
    /// The part of `unacknowledged` that has been sent.
    in_flight: usize,
    /// The posts that have been received and not acknowledged.
    to_acknowledge: usize,
    /// The [scope](Causes::scope) whose cause the batch has named last.
    scope: u64,
    /// The batch tells its worker to deliver published messages.
    announces_deliveries: bool,
    is_dirty: bool,
}

pub(crate) struct Outboxes<H: Handler> {
    owner: usize,
    /// These ignore the mailboxes' limit, as `limit` bounds what is sent.
    workers: Arc<[Handle<H>]>,
    to: Vec<Outbox<H>>,
    limit: usize,
    /// The workers for which a flush may find something to send.
    dirty: Vec<usize>,
    /// The worker has published to its own subscribers.
    has_own_deliveries: bool,
    pub(crate) causes: Causes,
}

impl<H: Handler<Event = Command>> Outboxes<H> {
    pub(super) fn new(owner: usize, workers: Arc<[Handle<H>]>, causes: Causes) -> Self {
        let empty = |_| Outbox {
            posts: Batch::default(),
            unacknowledged: 0,
            in_flight: 0,
            to_acknowledge: 0,
            scope: 0,
            announces_deliveries: false,
            is_dirty: false,
        };
        Self {
            owner,
            to: workers.iter().map(empty).collect(),
            workers,
            limit: REFUSE_AT,
            dirty: Vec::new(),
            has_own_deliveries: false,
            causes,
        }
    }

    #[inline]
    pub(crate) fn workers(&self) -> usize {
        self.to.len()
    }

    /// Posts `value`, or hands it back if the worker is too far behind or the server has stopped.
    #[inline]
    pub(crate) fn offer<T: Send + 'static>(
        &mut self,
        worker: usize,
        value: T,
        deliver: impl FnOnce(&mut H, &mut Loop<H>, T) + Send + 'static,
    ) -> Result<(), Refused<T>> {
        if !self.has_room(worker) {
            let why = self.refusal();
            return Err(Refused { value, why });
        }
        self.push(worker, |handler, lp| deliver(handler, lp, value));
        Ok(())
    }

    #[inline]
    pub(super) fn has_room(&self, worker: usize) -> bool {
        self.to[worker].unacknowledged < self.limit
    }

    pub(crate) fn all_have_room(&self) -> Result<(), Refusal> {
        match (0..self.to.len()).all(|worker| self.has_room(worker)) {
            true => Ok(()),
            false => Err(self.refusal()),
        }
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        worker: usize,
        post: impl FnOnce(&mut H, &mut Loop<H>) + Send + 'static,
    ) {
        if self.to[worker].scope != self.causes.scope() {
            self.name_cause(worker);
        }
        self.causes.count_post();
        self.add(worker, post);
    }

    #[inline(never)]
    fn name_cause(&mut self, worker: usize) {
        let (outbox, trace) = (&mut self.to[worker], self.causes.trace().cloned());
        outbox.scope = self.causes.scope();
        (outbox.posts).push(|handler, lp| handler.on_event(lp, Command::Trace(trace)));
    }

    #[inline(always)]
    fn add(&mut self, worker: usize, post: impl FnOnce(&mut H, &mut Loop<H>) + Send + 'static) {
        let outbox = &mut self.to[worker];
        outbox.posts.push(post);
        outbox.unacknowledged += 1;
        if outbox.posts.len() >= BATCH {
            // A drain counts on nothing being acknowledged before the end of a turn.
            self.send(worker, 0);
        } else {
            self.mark_dirty(worker);
        }
    }

    #[inline(always)]
    fn mark_dirty(&mut self, worker: usize) {
        if !mem::replace(&mut self.to[worker].is_dirty, true) {
            self.dirty.push(worker);
        }
    }

    /// Sends a post without waiting for the end of the turn. Something else must bound their number.
    pub(crate) fn push_at_once(
        &mut self,
        worker: usize,
        post: impl FnOnce(&mut H, &mut Loop<H>) + Send + 'static,
    ) {
        self.push(worker, post);
        self.send(worker, 0);
    }

    /// Has another worker deliver the published messages before it runs any later post. This worker
    /// delivers its own at the end of the turn.
    #[inline]
    pub(super) fn announce_deliveries(&mut self, worker: usize) {
        if worker == self.owner {
            self.has_own_deliveries = true;
        } else if !mem::replace(&mut self.to[worker].announces_deliveries, true) {
            self.add(worker, |handler, lp| {
                handler.on_event(lp, Command::DeliverMessages)
            });
        }
    }

    /// Whether the worker has published to its own subscribers. Asking resets the answer.
    #[inline(always)]
    pub(super) fn take_own_deliveries(&mut self) -> bool {
        mem::take(&mut self.has_own_deliveries)
    }

    /// Refuses all later posts, since no turn will send them.
    pub(super) fn close(&mut self) {
        self.limit = 0;
    }

    fn refusal(&self) -> Refusal {
        match self.limit {
            0 => Refusal::Stopped,
            _ => Refusal::Full,
        }
    }

    pub(super) fn receive(&mut self, receipt: Receipt) {
        self.causes.enter(None);
        let outbox = &mut self.to[receipt.from];
        outbox.unacknowledged -= receipt.acknowledges;
        outbox.in_flight -= receipt.acknowledges;
        outbox.to_acknowledge += receipt.posts;
        if outbox.to_acknowledge >= ACKNOWLEDGE_AT {
            self.mark_dirty(receipt.from);
        }
    }

    /// Sends the turn's posts. During a drain all posts are acknowledged, so that each worker can
    /// tell when it is done.
    #[inline]
    pub(super) fn flush(&mut self, is_draining: bool) {
        if is_draining {
            (0..self.to.len()).for_each(|worker| self.mark_dirty(worker));
        }
        let acknowledge_at = if is_draining { 1 } else { ACKNOWLEDGE_AT };
        while let Some(worker) = self.dirty.pop() {
            self.to[worker].is_dirty = false;
            let outbox = &self.to[worker];
            if !outbox.posts.is_empty() || outbox.to_acknowledge >= acknowledge_at {
                self.send(worker, outbox.to_acknowledge);
            }
        }
    }

    /// Whether all that was posted is known to have been delivered.
    pub(super) fn are_delivered(&self) -> bool {
        self.to.iter().all(|outbox| outbox.unacknowledged == 0)
    }

    fn send(&mut self, worker: usize, acknowledges: usize) {
        let outbox = &mut self.to[worker];
        outbox.to_acknowledge -= acknowledges;
        (outbox.scope, outbox.announces_deliveries) = (0, false);
        let receipt = Receipt {
            from: self.owner,
            posts: outbox.unacknowledged
                - mem::replace(&mut outbox.in_flight, outbox.unacknowledged),
            acknowledges,
        };
        (outbox.posts).push(|handler, lp| handler.on_event(lp, Command::Receipt(receipt)));
        if self.workers[worker].post_batch(&mut outbox.posts).is_err() {
            outbox.posts = Batch::default(); // The whole server is stopping.
        }
    }
}
