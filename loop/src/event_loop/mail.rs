//! The second phase: the mailbox, from the loop's side.

use super::parcels::{Adoptions, Packing, Parcel};
use super::{Handle, Handler, Loop};
use crate::gate::Gate;
use crate::sys::{EventFd, Tasks};
use crate::time::{Clock, Time};
use crossbeam_channel::Receiver;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, hint, io, mem};

/// A parcel with this many single posts shows a sender in full flow.
const FLOW: usize = 4;
/// How long such a sender is left to fill the next one. Each visit costs it several cache misses.
const FILLING: Duration = Duration::from_micros(5);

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
    filling_until: Option<Time>,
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
            filling_until: None,
        })
    }

    /// A handle that posts here.
    pub fn handle(&self) -> Handle<H> {
        Handle::new(self.shared.clone())
    }

    /// Exchanges the empty parcel for the next one.
    fn fetch(&mut self) {
        let mut singles = 0;
        self.parcel = self.shared.gate.leave(|packing| {
            packing.recycle(mem::take(&mut self.parcel));
            self.adoptions.append(&mut packing.adoptions);
            if self.channel.is_empty() {
                singles = packing.singles();
                packing.send_off();
            }
            let parcel = self.channel.try_recv().unwrap_or_default();
            (parcel.len(), parcel)
        });
        self.filling_until = (singles >= FLOW).then(|| Clock::system().now() + FILLING);
    }

    fn let_fill(&self) {
        let is_filling = |until| self.channel.is_empty() && Clock::system().now() < until;
        while self.filling_until.is_some_and(is_filling) {
            hint::spin_loop();
        }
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
    pub(super) fn deliver_mail(&mut self, handler: &mut H, busy: bool) -> bool {
        if self.mailbox.parcel.is_empty() {
            if !self.mailbox.shared.gate.has_posts() {
                return false;
            }
            if !busy {
                self.mailbox.let_fill();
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
