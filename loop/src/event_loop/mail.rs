//! The second phase: the mailbox, from the loop's side.

use super::timers::{Callback, Timers};
use super::{Handle, Handler, Loop};
use crate::gate::Gate;
use crate::sys::EventFd;
use crate::time::{Clock, Time};
use crate::timer::TimerId;
use crossbeam_channel::{Receiver, Sender};
use std::collections::VecDeque;
use std::sync::Arc;
use std::{fmt, io, mem};

const POSTS_PER_TURN: usize = 1024;

type Call<H> = Box<dyn FnOnce(&mut H, &mut Loop<H>) + Send>;

pub(super) enum Mail<H: Handler> {
    Event(H::Event),
    Call(Call<H>),
    /// The callback is made on the loop's thread, as it is not `Send`.
    SetTimer(TimerId, Time, Box<dyn FnOnce() -> Callback<H> + Send>),
    /// What is left of a `SetTimer` that was read ahead.
    StartTimer(TimerId, Time),
    ResetTimer(TimerId, Time),
    CancelTimer(TimerId),
}

/// What a loop and its handles have in common.
pub(super) struct Shared<H: Handler> {
    pub(super) gate: Gate,
    /// Unbounded, since the gate is the bound: it costs no memory until it is used, and mail
    /// that must not be refused can pass the limit.
    pub(super) sender: Sender<Mail<H>>,
    pub(super) bell: EventFd,
    pub(super) clock: Clock,
}

impl<H: Handler> Shared<H> {
    #[inline]
    pub(super) fn wake(&self) {
        if self.gate.must_wake() {
            self.bell.ring();
        }
    }
}

/// A loop's mailbox, made ahead of the loop.
///
/// It is `Send`, so that handles can be shared out before the loop's own thread calls
/// [`Loop::with_mailbox`]. Dropping it refuses all later posts.
pub struct Mailbox<H: Handler> {
    pub(super) shared: Arc<Shared<H>>,
    receiver: Receiver<Mail<H>>,
    /// Out of the channel, and next to be delivered.
    read_ahead: VecDeque<Mail<H>>,
    /// Delivered, but still counted by the gate.
    delivered: usize,
}

impl<H: Handler> Mailbox<H> {
    /// A mailbox that holds `limit` posts (at least one), for a loop that runs on `clock`.
    pub fn new(limit: usize, clock: Clock) -> io::Result<Self> {
        let (sender, receiver) = crossbeam_channel::unbounded();
        let shared = Shared {
            gate: Gate::new(limit.max(1)),
            sender,
            bell: EventFd::new()?,
            clock,
        };
        Ok(Self {
            shared: Arc::new(shared),
            receiver,
            read_ahead: VecDeque::new(),
            delivered: 0,
        })
    }

    /// A handle that posts here.
    pub fn handle(&self) -> Handle<H> {
        Handle::new(self.shared.clone())
    }

    pub(super) fn has_mail(&self) -> bool {
        self.delivered > 0 || !self.read_ahead.is_empty() || !self.receiver.is_empty()
    }

    /// Makes the timers in the channel known, and leaves all mail in its order.
    pub(super) fn read_ahead(&mut self, timers: &mut Timers<H>) {
        for mail in self.receiver.try_iter().take(self.shared.gate.posts()) {
            self.read_ahead.push_back(match mail {
                Mail::SetTimer(id, deadline, make) => {
                    timers.adopt(id, make());
                    Mail::StartTimer(id, deadline)
                }
                other => other,
            });
        }
    }

    fn next(&mut self) -> Option<Mail<H>> {
        let mail = self
            .read_ahead
            .pop_front()
            .or_else(|| self.receiver.try_recv().ok())?;
        self.delivered += 1;
        Some(mail)
    }
}

impl<H: Handler> Drop for Mailbox<H> {
    fn drop(&mut self) {
        self.shared.gate.close();
    }
}

impl<H: Handler> fmt::Debug for Mailbox<H> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Mailbox")
            .field("posts", &self.shared.gate.posts())
            .finish()
    }
}

impl<H: Handler> Loop<H> {
    pub(super) fn deliver_mail(&mut self, handler: &mut H) -> bool {
        for _ in 0..self.mailbox.shared.gate.posts().min(POSTS_PER_TURN) {
            let Some(mail) = self.mailbox.next() else {
                break;
            };
            match mail {
                Mail::Event(event) => handler.on_event(self, event),
                Mail::Call(f) => f(handler, self),
                Mail::SetTimer(id, deadline, make) => {
                    self.timers.adopt(id, make());
                    self.timers.start(id, deadline);
                }
                Mail::StartTimer(id, deadline) => self.timers.start(id, deadline),
                Mail::ResetTimer(id, deadline) => _ = self.timers.reset(id, deadline),
                Mail::CancelTimer(id) => _ = self.timers.cancel(id),
            }
        }
        let delivered = mem::take(&mut self.mailbox.delivered);
        if delivered > 0 {
            self.mailbox.shared.gate.leave(delivered);
        }
        delivered > 0
    }
}
