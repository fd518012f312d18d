//! Posts between workers: batching and flow control.
//!
//! A sender counts what it has posted to each worker until that acknowledges it, which rides on
//! a batch going the other way. So the two share no counter, and neither ever waits for the other.

use super::{Host, ServerShared, Service};
use crate::conn::{ConnId, Pause};
use coreloop_loop::{Batch, Handle, Loop, Refusal, Refused};
use std::mem;

/// From this load on, connections that add to it are paused, until it has halved.
const PAUSE_AT: usize = 8192;
const REFUSE_AT: usize = 1 << 20;
/// A receiver that owes this much says so even if it has nothing to send.
const ACKNOWLEDGE_AT: usize = PAUSE_AT / 4;
/// A batch this long leaves at once, so that its receiver can start on it.
const BATCH: usize = 1023;
/// A post is taken to hold the frame that caused it, which adds one to the load per this many bytes.
const BYTES_PER_LOAD: usize = 4096;

/// The last post of each batch.
struct Tally {
    from: usize,
    load: usize,
    acknowledges: usize,
}

/// The traffic with one worker.
struct Outbox<S: Service> {
    letters: Batch<Host<S>>,
    /// Posted and not acknowledged.
    load: usize,
    /// The part of `load` that has left.
    in_flight: usize,
    /// Received and not acknowledged.
    owed: usize,
    paused: Vec<ConnId>,
}

pub(super) struct Outboxes<S: Service> {
    owner: usize,
    to: Vec<Outbox<S>>,
    limit: usize,
    /// Whether a flush may find something to send.
    dirty: bool,
    /// The fullest outbox that the present frame has posted to.
    fed: Option<usize>,
}

impl<S: Service> Outboxes<S> {
    pub(super) fn new(owner: usize, workers: usize) -> Self {
        let empty = |_| Outbox {
            letters: Batch::default(),
            load: 0,
            in_flight: 0,
            owed: 0,
            paused: Vec::new(),
        };
        Self {
            owner,
            to: (0..workers).map(empty).collect(),
            limit: REFUSE_AT,
            dirty: false,
            fed: None,
        }
    }

    #[inline]
    pub(super) fn offer<T: Send + 'static>(
        &mut self,
        crew: &ServerShared<S>,
        worker: usize,
        value: T,
        deliver: impl FnOnce(&mut Host<S>, &mut Loop<Host<S>>, T) + Send + 'static,
    ) -> Result<(), Refused<T>> {
        if !self.has_room(worker) {
            return Err(Refused {
                value,
                why: self.refusal(),
            });
        }
        self.push(crew, worker, |host, lp| deliver(host, lp, value));
        Ok(())
    }

    #[inline]
    pub(super) fn has_room(&self, worker: usize) -> bool {
        self.to[worker].load < self.limit
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        crew: &ServerShared<S>,
        worker: usize,
        letter: impl FnOnce(&mut Host<S>, &mut Loop<Host<S>>) + Send + 'static,
    ) {
        let outbox = &mut self.to[worker];
        outbox.letters.push(letter);
        outbox.load += 1;
        let load = outbox.load;
        if outbox.letters.len() == BATCH {
            // A drain counts on nothing being acknowledged before the end of a turn.
            outbox.ship(&crew.workers[worker], self.owner, 0);
        }
        if self.fed.is_none_or(|fed| self.to[fed].load < load) {
            self.fed = Some(worker);
        }
        self.dirty = true;
    }

    pub(super) fn all_have_room(&self) -> Result<(), Refusal> {
        if (0..self.to.len()).all(|worker| self.has_room(worker)) {
            Ok(())
        } else {
            Err(self.refusal())
        }
    }

    /// Refuses all later posts, since no turn will send them.
    pub(super) fn close(&mut self) {
        self.limit = 0;
    }

    fn refusal(&self) -> Refusal {
        if self.limit == 0 {
            Refusal::Stopped
        } else {
            Refusal::Full
        }
    }

    /// Forgets the posts made so far, which the coming frames did not cause.
    #[inline]
    pub(super) fn begin_frames(&mut self) {
        self.fed = None;
    }

    #[inline]
    pub(super) fn was_fed(&self) -> bool {
        self.fed.is_some()
    }

    /// After a frame of `bytes`: whether `conn` fed a full outbox, which will then resume it.
    #[inline]
    pub(super) fn holds_back(&mut self, conn: ConnId, bytes: usize) -> bool {
        let Some(fed) = self.fed.take() else {
            return false;
        };
        if bytes >= BYTES_PER_LOAD {
            let weight = (bytes / BYTES_PER_LOAD).min(PAUSE_AT);
            self.to
                .iter_mut()
                .filter(|outbox| !outbox.letters.is_empty())
                .for_each(|outbox| outbox.load += weight);
        }
        let full = self.to[fed].load >= PAUSE_AT;
        if full {
            self.to[fed].paused.push(conn);
        }
        full
    }

    /// Returns the connections to resume.
    fn receive(&mut self, tally: Tally) -> Vec<ConnId> {
        let outbox = &mut self.to[tally.from];
        outbox.load -= tally.acknowledges;
        outbox.in_flight -= tally.acknowledges;
        outbox.owed += tally.load;
        self.dirty = true;
        if outbox.load < PAUSE_AT / 2 {
            mem::take(&mut outbox.paused)
        } else {
            Vec::new()
        }
    }

    /// Ends a turn. While `draining`, all is acknowledged, so that workers can tell when they're done.
    #[inline]
    pub(super) fn flush(&mut self, crew: &ServerShared<S>, draining: bool) {
        if !mem::take(&mut self.dirty) && !draining {
            return;
        }
        let acknowledge_at = if draining { 1 } else { ACKNOWLEDGE_AT };
        for (worker, outbox) in self.to.iter_mut().enumerate() {
            if !outbox.letters.is_empty() || outbox.owed >= acknowledge_at {
                outbox.ship(&crew.workers[worker], self.owner, outbox.owed);
            }
        }
    }

    /// Whether all that was posted is known to have been delivered.
    pub(super) fn are_settled(&self) -> bool {
        self.to.iter().all(|outbox| outbox.load == 0)
    }
}

impl<S: Service> Outbox<S> {
    fn ship(&mut self, to: &Handle<Host<S>>, from: usize, acknowledges: usize) {
        let load = self.load - mem::replace(&mut self.in_flight, self.load);
        self.owed -= acknowledges;
        let tally = Tally {
            from,
            load,
            acknowledges,
        };
        self.letters.push(|host, _| {
            for id in host.core.outboxes.receive(tally) {
                if let Ok(index) = host.table.locate(id) {
                    host.table.edit(index).0.resume(Pause::Outbox);
                }
            }
        });
        if to.post_batch(&mut self.letters).is_err() {
            self.letters = Batch::default(); // The whole server is stopping.
        }
    }
}
