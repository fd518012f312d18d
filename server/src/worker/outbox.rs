//! Posts between workers: batching and flow control.
//!
//! A sender counts the load that it has posted to each worker until that worker acknowledges it,
//! in a [`Receipt`] at the end of a batch that goes the other way. So the two share no counter,
//! and neither ever waits for the other.

use crate::conn::ConnId;
use crate::shared::messages::{Command, Receipt};
use coreloop_loop::{Batch, Handle, Handler, Loop, Refusal, Refused};
use std::mem;
use std::sync::Arc;

/// From this load on, connections that add to it are paused, until it has halved.
const PAUSE_AT: usize = 8192;
const REFUSE_AT: usize = 1 << 20;
/// A receiver that has this much to acknowledge does so even if it has nothing to send.
const ACKNOWLEDGE_AT: usize = PAUSE_AT / 4;
/// A batch this long leaves at once, so that its receiver can start on it.
const BATCH: usize = 1023;
/// A post may hold the frame that caused it, so each this many bytes of the frame add one to the load.
const BYTES_PER_LOAD: usize = 4096;

/// The traffic with one worker.
struct Outbox<H: Handler> {
    posts: Batch<H>,
    /// The load that has been posted and not acknowledged.
    load: usize,
    /// The part of `load` that has been sent.
    in_flight: usize,
    /// The load that has been received and not acknowledged.
    to_acknowledge: usize,
    /// The connections that wait until `load` has fallen.
    paused: Vec<ConnId>,
}

pub(crate) struct Outboxes<H: Handler> {
    owner: usize,
    /// These ignore the mailboxes' limit, as the load bounds what is sent.
    workers: Arc<[Handle<H>]>,
    to: Vec<Outbox<H>>,
    limit: usize,
    /// Whether a flush may find something to send.
    is_dirty: bool,
    /// The fullest outbox that the present frame has posted to.
    fullest: Option<usize>,
}

impl<H: Handler<Event = Command>> Outboxes<H> {
    pub(super) fn new(owner: usize, workers: Arc<[Handle<H>]>) -> Self {
        let empty = |_| Outbox {
            posts: Batch::default(),
            load: 0,
            in_flight: 0,
            to_acknowledge: 0,
            paused: Vec::new(),
        };
        Self {
            owner,
            to: workers.iter().map(empty).collect(),
            workers,
            limit: REFUSE_AT,
            is_dirty: false,
            fullest: None,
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
        self.to[worker].load < self.limit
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
        let outbox = &mut self.to[worker];
        outbox.posts.push(post);
        outbox.load += 1;
        let load = outbox.load;
        if outbox.posts.len() == BATCH {
            // A drain counts on nothing being acknowledged before the end of a turn.
            self.send(worker, 0);
        }
        if self
            .fullest
            .is_none_or(|fullest| self.to[fullest].load < load)
        {
            self.fullest = Some(worker);
        }
        self.is_dirty = true;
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

    /// Forgets the posts made so far, because the coming frames did not cause them.
    #[inline]
    pub(super) fn begin_frames(&mut self) {
        self.fullest = None;
    }

    /// Whether the present frame has caused a post.
    #[inline(always)]
    pub(super) fn has_posted(&self) -> bool {
        self.fullest.is_some()
    }

    /// Ends a frame of this many bytes. True if it has posted to a full outbox. Its connection
    /// must then pause, until [`receive`](Self::receive) returns it.
    #[inline]
    pub(super) fn end_frame(&mut self, conn: ConnId, bytes: usize) -> bool {
        let Some(fullest) = self.fullest.take() else {
            return false;
        };
        if bytes >= BYTES_PER_LOAD {
            let weight = (bytes / BYTES_PER_LOAD).min(PAUSE_AT);
            let used = self.to.iter_mut().filter(|outbox| !outbox.posts.is_empty());
            used.for_each(|outbox| outbox.load += weight);
        }
        let is_full = self.to[fullest].load >= PAUSE_AT;
        if is_full {
            self.to[fullest].paused.push(conn);
        }
        is_full
    }

    /// Returns the connections to resume.
    pub(super) fn receive(&mut self, receipt: Receipt) -> Vec<ConnId> {
        let outbox = &mut self.to[receipt.from];
        outbox.load -= receipt.acknowledges;
        outbox.in_flight -= receipt.acknowledges;
        outbox.to_acknowledge += receipt.load;
        self.is_dirty = true;
        match outbox.load < PAUSE_AT / 2 {
            true => mem::take(&mut outbox.paused),
            false => Vec::new(),
        }
    }

    /// Sends the turn's posts. During a drain all load is acknowledged, so that each worker can
    /// tell when it is done.
    #[inline]
    pub(super) fn flush(&mut self, is_draining: bool) {
        if !mem::take(&mut self.is_dirty) && !is_draining {
            return;
        }
        let acknowledge_at = if is_draining { 1 } else { ACKNOWLEDGE_AT };
        for worker in 0..self.to.len() {
            let outbox = &self.to[worker];
            if !outbox.posts.is_empty() || outbox.to_acknowledge >= acknowledge_at {
                self.send(worker, outbox.to_acknowledge);
            }
        }
    }

    /// Whether all that was posted is known to have been delivered.
    pub(super) fn are_delivered(&self) -> bool {
        self.to.iter().all(|outbox| outbox.load == 0)
    }

    fn send(&mut self, worker: usize, acknowledges: usize) {
        let outbox = &mut self.to[worker];
        outbox.to_acknowledge -= acknowledges;
        let receipt = Receipt {
            from: self.owner,
            load: outbox.load - mem::replace(&mut outbox.in_flight, outbox.load),
            acknowledges,
        };
        (outbox.posts).push(|handler, lp| handler.on_event(lp, Command::Receipt(receipt)));
        if self.workers[worker].post_batch(&mut outbox.posts).is_err() {
            outbox.posts = Batch::default(); // The whole server is stopping.
        }
    }
}
