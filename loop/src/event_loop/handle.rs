//! The mailbox, from the senders' side.

use super::chunks::{Batch, ChunkWriter};
use super::mail::Shared;
use super::timers::{Callback, Repeat, repeat};
use super::{Handler, Loop};
use crate::mailbox_state::WhenFull;
use crate::refused::{Refusal, Refused};
use crate::sys::Task;
use crate::time::When;
use crate::timer::{Interval, TimerId};
use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

/// Reaches a [`Loop`] from any thread.
///
/// What one thread posts arrives in order. A post to a full or stopped loop is handed back; one
/// that is accepted is delivered before [`Loop::run`] returns.
///
/// ```
/// # use coreloop_loop::*;
/// # use std::time::Duration;
/// # struct Count(u32);
/// # impl Handler for Count { type Event = u32; }
/// let (mut lp, mut count) = (Loop::<Count>::new()?, Count(0));
/// let handle = lp.handle();
/// std::thread::spawn(move || {
///     handle.post(|count, _| count.0 += 1).unwrap();
///     handle.stop();
/// });
/// lp.run(&mut count)?;
/// assert_eq!(count.0, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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

    /// Whether a call from this thread would wait for room, as [`waiting`](Self::waiting) says.
    pub fn may_wait(&self) -> bool {
        matches!(self.when_full, WhenFull::Wait) && !IN_TURN.get()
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
        self.post_with(event, |handler, lp, event| handler.on_event(lp, event))
    }

    /// Like [`send`](Self::send), but the event overtakes the other posts that wait in the mailbox.
    pub fn send_ahead(&self, event: H::Event) -> Result<(), Refused<H::Event>> {
        self.add_posts(1, self.when_full, event, |writer, event| {
            writer.add_ahead(|handler, lp| handler.on_event(lp, event))
        })
    }

    /// Runs `f` on the loop's thread.
    #[inline]
    pub fn post<F>(&self, f: F) -> Result<(), Refused<F>>
    where
        F: FnOnce(&mut H, &mut Loop<H>) + Send + 'static,
    {
        self.post_with(f, |handler, lp, f| f(handler, lp))
    }

    /// Posts all of `batch`, to be delivered in one turn, and leaves `batch` empty. If the mailbox
    /// refuses, nothing is posted. A batch needs room for one post only.
    pub fn post_batch(&self, batch: &mut Batch<H>) -> Result<(), Refusal> {
        self.add_posts(batch.len(), self.when_full, batch, ChunkWriter::add_batch)
            .map_err(|refused| refused.why)
    }

    /// Like [`Loop::after`]. A delay counts from this call, and the id works at once, anywhere.
    pub fn after<F>(&self, when: impl Into<When>, f: F) -> Result<TimerId, Refused<F>>
    where
        F: FnOnce(&mut H, &mut Loop<H>) + Send + 'static,
    {
        self.after_with(when, f, |handler, lp, f| f(handler, lp))
    }

    /// Like [`Loop::every`].
    pub fn every<F>(&self, interval: impl Into<Interval>, f: F) -> Result<TimerId, Refused<F>>
    where
        F: FnMut(&mut H, &mut Loop<H>) + Send + 'static,
    {
        self.every_with(interval, f, |handler, lp, f| f(handler, lp))
    }

    /// Like [`Loop::reset`], but the timer may fire before the request reaches the loop.
    pub fn reset(&self, id: TimerId, when: impl Into<When>) -> Result<(), Refusal> {
        let deadline = self.shared.clock.deadline(when.into());
        self.post(move |_, lp| _ = lp.timers.reset(id, deadline))
            .map_err(|refused| refused.why)
    }

    /// Like [`Loop::cancel`], but the timer may fire before the request reaches the loop. A full
    /// mailbox does not refuse this.
    pub fn cancel(&self, id: TimerId) {
        let _ = self.add_posts(1, WhenFull::Exceed, id, |writer, id| {
            writer.add(move |_, lp| _ = lp.timers.cancel(id))
        });
    }

    /// How many posts wait in the mailbox.
    pub fn queued(&self) -> usize {
        self.shared.state.posts()
    }

    /// Like [`Loop::stop`]. A full mailbox does not refuse this.
    pub fn stop(&self) {
        if self.shared.state.close() {
            self.shared.waker.wake();
        }
    }

    #[inline]
    fn add_posts<T>(
        &self,
        posts: usize,
        when_full: WhenFull,
        value: T,
        add: impl FnOnce(&mut ChunkWriter<H>, T),
    ) -> Result<(), Refused<T>> {
        let when_full = match when_full {
            WhenFull::Wait if IN_TURN.get() => WhenFull::Refuse,
            other => other,
        };
        if self.shared.state.add_posts(posts, when_full, value, add)? {
            self.shared.waker.wake();
        }
        Ok(())
    }

    /// `make` builds the callback on the loop's thread, since a callback is not `Send`.
    fn set_timer<T: Send + 'static>(
        &self,
        when: When,
        value: T,
        make: impl FnOnce(TimerId, T) -> Callback<H> + Send + 'static,
    ) -> Result<TimerId, Refused<T>> {
        let (id, deadline) = (TimerId::remote(), self.shared.clock.deadline(when));
        self.add_posts(1, self.when_full, value, |writer, value| {
            writer
                .registrations
                .push(move |(), lp| lp.timers.register(id, make(id, value)));
            writer.add(move |_, lp| lp.timers.start(id, deadline));
        })?;
        Ok(id)
    }
}

/// # With a value
///
/// These calls pass `value` on to `f`. If the mailbox refuses, they hand back `value` without the
/// closure.
impl<H: Handler> Handle<H> {
    /// Like [`post`](Self::post).
    ///
    /// ```
    /// # use coreloop_loop::*;
    /// # struct Jobs(Vec<String>);
    /// # impl Handler for Jobs { type Event = (); }
    /// let handle = Loop::<Jobs>::new()?.handle(); // The loop is dropped at once, so it refuses.
    /// let refused = handle.post_with("a job".to_string(), |jobs, _, job| jobs.0.push(job));
    /// assert_eq!(refused.unwrap_err().value, "a job");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn post_with<T: Send + 'static>(
        &self,
        value: T,
        f: impl FnOnce(&mut H, &mut Loop<H>, T) + Send + 'static,
    ) -> Result<(), Refused<T>> {
        self.add_posts(1, self.when_full, value, |writer, value| {
            writer.add(|handler, lp| f(handler, lp, value))
        })
    }

    /// Like [`after`](Self::after).
    pub fn after_with<T: Send + 'static>(
        &self,
        when: impl Into<When>,
        value: T,
        f: impl FnOnce(&mut H, &mut Loop<H>, T) + Send + 'static,
    ) -> Result<TimerId, Refused<T>> {
        self.set_timer(when.into(), value, |id, value| {
            Task::new(move |handler, lp: &mut Loop<H>, _| {
                lp.timers.cancel(id);
                f(handler, lp, value);
            })
        })
    }

    /// Like [`every`](Self::every).
    pub fn every_with<T: Send + 'static>(
        &self,
        interval: impl Into<Interval>,
        value: T,
        mut f: impl FnMut(&mut H, &mut Loop<H>, &mut T) + Send + 'static,
    ) -> Result<TimerId, Refused<T>> {
        let interval = interval.into();
        if interval.times == 0 {
            return Ok(TimerId::GONE);
        }
        self.set_timer(interval.first, value, move |id, mut value| {
            let f = move |handler: &mut H, lp: &mut Loop<H>| f(handler, lp, &mut value);
            repeat(Box::new(Repeat {
                interval,
                remote: Some(id),
                f,
            }))
        })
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

thread_local! {
    static IN_TURN: Cell<bool> = const { Cell::new(false) };
}

/// Marks this thread for good as one that must not wait for room.
#[inline]
pub(super) fn forbid_waiting() {
    IN_TURN.set(true);
}

/// Marks this thread as being inside a turn, where it must not wait for room.
pub(super) struct InTurnGuard(bool);

impl InTurnGuard {
    #[inline]
    pub(super) fn begin() -> Self {
        Self(IN_TURN.replace(true))
    }
}

impl Drop for InTurnGuard {
    #[inline]
    fn drop(&mut self) {
        IN_TURN.set(self.0);
    }
}
