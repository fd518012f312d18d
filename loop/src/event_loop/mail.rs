//! The second phase: the mailbox, from the loop's side.

use super::parcels::{Adoptions, Packing, Parcel};
use super::{Handle, Handler, Loop};
use crate::gate::Gate;
use crate::sys::{EventFd, Tasks};
use crate::time::Clock;
use crossbeam_channel::Receiver;
use std::sync::Arc;
use std::{fmt, io, mem};

/// What a loop and its handles have in common.
pub(super) struct Shared<H: Handler> {
    pub(super) gate: Gate<Packing<H>>,
    pub(super) bell: EventFd,
    pub(super) clock: Clock,
}

/// A loop's mailbox, made ahead of the loop.
///
/// It is `Send`, so that handles can be shared out before the loop's own thread calls
/// [`Loop::with_mailbox`]. Dropping it refuses all later posts.
pub struct Mailbox<H: Handler> {
    pub(super) shared: Arc<Shared<H>>,
    channel: Receiver<Parcel<H>>,
    /// Being delivered. Between turns it is empty, unless a callback has panicked.
    pub(super) parcel: Parcel<H>,
    adoptions: Adoptions<H>,
}

impl<H: Handler> Mailbox<H> {
    /// A mailbox in which `limit` posts can wait (at least one), for a loop that runs on `clock`.
    pub fn new(limit: usize, clock: Clock) -> io::Result<Self> {
        let (sender, channel) = crossbeam_channel::unbounded();
        let gate = Gate::new(limit.max(1), Packing::new(sender));
        Ok(Self {
            shared: Arc::new(Shared {
                gate,
                bell: EventFd::new()?,
                clock,
            }),
            channel,
            parcel: Parcel::default(),
            adoptions: Adoptions::default(),
        })
    }

    /// A handle that posts here.
    pub fn handle(&self) -> Handle<H> {
        Handle::new(self.shared.clone())
    }

    /// Exchanges the empty parcel for the next one.
    fn fetch(&mut self) {
        self.parcel = self.shared.gate.leave(|packing| {
            packing.recycle(mem::take(&mut self.parcel));
            self.adoptions.append(&mut packing.adoptions);
            if self.channel.is_empty() {
                packing.send_off();
            }
            let parcel = self.channel.try_recv().unwrap_or_default();
            (parcel.len(), parcel)
        });
    }
}

impl<H: Handler> Drop for Mailbox<H> {
    fn drop(&mut self) {
        self.shared.gate.close();
        // Handles may live on, and must not keep the mail alive.
        while self.shared.gate.has_posts() {
            self.parcel = Parcel::default();
            self.fetch();
        }
    }
}

impl<H: Handler> fmt::Debug for Mailbox<H> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Mailbox").finish_non_exhaustive()
    }
}

impl<H: Handler> Loop<H> {
    #[inline]
    pub(super) fn deliver_mail(&mut self, handler: &mut H) -> bool {
        if self.mailbox.parcel.is_empty() {
            if !self.mailbox.shared.gate.has_posts() {
                return false;
            }
            self.mailbox.fetch();
            self.run_adoptions();
        }
        while Tasks::run_first(handler, self, |lp| &mut lp.mailbox.parcel) {}
        true
    }

    /// Makes the timers in the mailbox known, and leaves all posts in their order.
    pub(super) fn adopt_timers(&mut self) {
        let Mailbox {
            shared, adoptions, ..
        } = &mut self.mailbox;
        shared
            .gate
            .leave(|packing| (0, adoptions.append(&mut packing.adoptions)));
        self.run_adoptions();
    }

    fn run_adoptions(&mut self) {
        while Tasks::run_first(&mut (), self, |lp| &mut lp.mailbox.adoptions) {}
    }
}
