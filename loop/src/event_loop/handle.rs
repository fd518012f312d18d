//! The mailbox, from the senders' side.

use super::mail::{Mail, Shared};
use super::timers::{Repeat, repeat};
use super::{Handler, Loop};
use crate::gate::WhenFull;
use crate::refused::{Refusal, Refused};
use crate::time::When;
use crate::timer::{Interval, TimerId};
use std::cell::Cell;
use std::sync::Arc;
use std::{fmt, mem};

/// Reaches a [`Loop`] from any thread.
///
/// What one thread posts arrives in order. A post to a full or stopped loop is handed back; one
/// that is accepted is delivered before [`Loop::run`] returns.
pub struct Handle<H: Handler> {
    shared: Arc<Shared<H>>,
    when_full: WhenFull,
}

impl<H: Handler> Handle<H> {
    pub(super) fn new(shared: Arc<Shared<H>>) -> Self {
        Self {
            shared,
            when_full: WhenFull::Refuse,
        }
    }

    /// A handle whose calls wait for room instead of failing.
    ///
    /// Inside a callback of any loop they still fail, as waiting there could deadlock.
    #[must_use]
    pub fn waiting(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            when_full: WhenFull::Wait,
        }
    }

    /// A handle that ignores the mailbox's limit, for posts whose number something else bounds,
    /// such as replies. Only a stopped loop refuses them.
    #[must_use]
    pub fn unlimited(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            when_full: WhenFull::Exceed,
        }
    }

    /// Sends an event to [`Handler::on_event`].
    #[inline]
    pub fn send(&self, event: H::Event) -> Result<(), Refused<H::Event>> {
        self.offer(event, Permit::send)
    }

    /// Runs `f` on the loop's thread.
    pub fn post<F>(&self, f: F) -> Result<(), Refused<F>>
    where
        F: FnOnce(&mut H, &mut Loop<H>) + Send + 'static,
    {
        self.offer(f, Permit::post)
    }

    /// Like [`Loop::after`]. A delay counts from this call, and the id works at once, anywhere.
    pub fn after<F>(&self, when: impl Into<When>, f: F) -> Result<TimerId, Refused<F>>
    where
        F: FnOnce(&mut H, &mut Loop<H>) + Send + 'static,
    {
        self.offer(f, |permit, f| permit.after(when, f))
    }

    /// Like [`Loop::every`].
    pub fn every<F>(&self, interval: impl Into<Interval>, f: F) -> Result<TimerId, Refused<F>>
    where
        F: FnMut(&mut H, &mut Loop<H>) + Send + 'static,
    {
        self.offer(f, |permit, f| permit.every(interval, f))
    }

    /// Like [`Loop::reset`]. The timer may fire before the loop reads this.
    pub fn reset(&self, id: TimerId, when: impl Into<When>) -> Result<(), Refusal> {
        self.enter(self.when_full)?.deliver(Mail::ResetTimer(
            id,
            self.shared.clock.deadline(when.into()),
        ));
        Ok(())
    }

    /// Like [`Loop::cancel`]. The timer may fire before the loop reads this. Needs no room.
    pub fn cancel(&self, id: TimerId) {
        if let Ok(permit) = self.enter(WhenFull::Exceed) {
            permit.deliver(Mail::CancelTimer(id));
        }
    }

    /// Like [`Loop::stop`]. Needs no room.
    pub fn stop(&self) {
        self.shared.gate.close();
        self.shared.wake();
    }

    /// Takes a place in the mailbox, and only then passes `value` to `post`. This is for callers
    /// that wrap a value before they post it, and must hand it back unwrapped if it is refused.
    #[inline]
    pub fn offer<'a, T, R>(
        &'a self,
        value: T,
        post: impl FnOnce(Permit<'a, H>, T) -> R,
    ) -> Result<R, Refused<T>> {
        match self.enter(self.when_full) {
            Ok(permit) => Ok(post(permit, value)),
            Err(why) => Err(Refused { value, why }),
        }
    }

    #[inline]
    fn enter(&self, when_full: WhenFull) -> Result<Permit<'_, H>, Refusal> {
        loop {
            match self.shared.gate.enter(when_full) {
                Err(Refusal::Full) if when_full == WhenFull::Wait && !TURNING.get() => {
                    self.shared.gate.wait_for_room()
                }
                entered => return entered.map(|()| Permit(&self.shared)),
            }
        }
    }
}

impl<H: Handler> Clone for Handle<H> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            when_full: self.when_full,
        }
    }
}

impl<H: Handler> fmt::Debug for Handle<H> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Handle")
            .field("when_full", &self.when_full)
            .finish_non_exhaustive()
    }
}

/// A place in a mailbox, from [`Handle::offer`]. Even a stopped loop waits until it is used or
/// dropped.
pub struct Permit<'a, H: Handler>(&'a Shared<H>);

impl<H: Handler> Permit<'_, H> {
    /// See [`Handle::send`].
    #[inline]
    pub fn send(self, event: H::Event) {
        self.deliver(Mail::Event(event));
    }

    /// See [`Handle::post`].
    pub fn post(self, f: impl FnOnce(&mut H, &mut Loop<H>) + Send + 'static) {
        self.deliver(Mail::Call(Box::new(f)));
    }

    /// See [`Handle::after`].
    pub fn after(
        self,
        when: impl Into<When>,
        f: impl FnOnce(&mut H, &mut Loop<H>) + Send + 'static,
    ) -> TimerId {
        let once = Interval::new(Default::default()).times(1).starting(when);
        let mut f = Some(f);
        self.every(once, move |handler, lp| {
            _ = f.take().map(|f| f(handler, lp))
        })
    }

    /// See [`Handle::every`].
    pub fn every(
        self,
        interval: impl Into<Interval>,
        f: impl FnMut(&mut H, &mut Loop<H>) + Send + 'static,
    ) -> TimerId {
        let (id, interval) = (TimerId::remote(), interval.into());
        if interval.times > 0 {
            let deadline = self.0.clock.deadline(interval.first);
            let make = move || {
                repeat(Box::new(Repeat {
                    interval,
                    remote: Some(id),
                    f,
                }))
            };
            self.deliver(Mail::SetTimer(id, deadline, Box::new(make)));
        }
        id
    }

    #[inline]
    fn deliver(self, mail: Mail<H>) {
        // This fails only if the loop has been dropped, which drops all of its mail anyway.
        let _ = self.0.sender.send(mail);
        self.0.wake();
        mem::forget(self);
    }
}

impl<H: Handler> Drop for Permit<'_, H> {
    fn drop(&mut self) {
        self.0.gate.leave(1);
        self.0.wake();
    }
}

impl<H: Handler> fmt::Debug for Permit<'_, H> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}

thread_local! {
    static TURNING: Cell<bool> = const { Cell::new(false) };
}

/// Marks this thread as being inside a turn, where it must not wait for room.
pub(super) struct Turning(bool);

impl Turning {
    #[inline]
    pub(super) fn begin() -> Self {
        Self(TURNING.replace(true))
    }
}

impl Drop for Turning {
    #[inline]
    fn drop(&mut self) {
        TURNING.set(self.0);
    }
}
