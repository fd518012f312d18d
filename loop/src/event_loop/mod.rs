//! The loop and its turn. Each phase has its own file, with the calls that feed it.

mod chunks;
mod handle;
mod hosted;
mod idling;
mod mail;
mod spinning;
mod timers;
mod watching;

use crate::idle::IdleList;
use crate::poller::Poller;
use crate::readiness::Ready;
use crate::spin::Spin;
use crate::time::{Clock, Time};
use std::time::Duration;
use std::{fmt, io, mem};

pub use chunks::Batch;
pub use handle::Handle;
pub use hosted::{NextTurn, TurnCause};
pub use mail::Mailbox;

/// The state that a [`Loop`] works on. Every callback, closures too, gets `&mut` to it.
///
/// ```
/// use coreloop_loop::{Handler, Loop};
/// use std::time::Duration;
///
/// struct Sum(u32);
///
/// impl Handler for Sum {
///     type Event = u32;
///
///     fn on_event(&mut self, _: &mut Loop<Self>, number: u32) {
///         self.0 += number;
///     }
/// }
///
/// let (mut lp, mut sum) = (Loop::new()?, Sum(0));
/// lp.handle().send(42)?;
/// lp.turn(&mut sum, Duration::ZERO)?;
/// assert_eq!(sum.0, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[allow(unused_variables)]
pub trait Handler: Sized + 'static {
    /// What other threads [`send`](Handle::send).
    type Event: Send + 'static;

    /// A descriptor that is [watched](Loop::watch) under `token` is ready.
    fn on_ready(&mut self, lp: &mut Loop<Self>, token: u64, ready: Ready) {}

    /// An event has arrived.
    fn on_event(&mut self, lp: &mut Loop<Self>, event: Self::Event) {}

    /// The turn is ending: the place to flush what its callbacks have batched.
    fn on_turn_end(&mut self, lp: &mut Loop<Self>) {}
}

/// One thread's event loop. A loop is not `Send`: other threads use its [`Handle`].
///
/// ```
/// # use coreloop_loop::*;
/// # use std::time::Duration;
/// # struct Count(u32);
/// # impl Handler for Count { type Event = u32; }
/// let (mut lp, mut count) = (Loop::<Count>::new()?, Count(0));
/// lp.after(Duration::from_millis(1), |count, lp| {
///     count.0 += 1;
///     lp.stop();
/// });
/// lp.run(&mut count)?;
/// assert_eq!(count.0, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Loop<H: Handler> {
    poller: Poller,
    mailbox: Mailbox<H>,
    timers: timers::Timers<H>,
    idle: IdleList<idling::Work<H>>,
    clock: Clock,
    now: Time,
    stay_awake: bool,
    spin: Option<Box<Spin>>,
    /// The last turn has served a descriptor, a post or a timer, and no spin has followed yet.
    has_worked: bool,
}

impl<H: Handler> Loop<H> {
    /// A loop on the system's clock, whose mailbox holds 65,536 posts. A loop uses three
    /// descriptors.
    pub fn new() -> io::Result<Self> {
        Self::with_mailbox(Mailbox::new(65_536, Clock::system())?)
    }

    /// A loop around a mailbox that may have been made, and posted to, on another thread.
    pub fn with_mailbox(mailbox: Mailbox<H>) -> io::Result<Self> {
        let clock = mailbox.shared.clock.clone();
        Ok(Self {
            poller: Poller::new(&mailbox.shared.waker)?,
            mailbox,
            timers: timers::Timers::new(),
            idle: IdleList::new(),
            now: clock.now(),
            clock,
            stay_awake: false,
            spin: None,
            has_worked: false,
        })
    }

    /// Turns until the loop is [stopped](Self::stop) and has delivered every post that it accepted.
    pub fn run(&mut self, handler: &mut H) -> io::Result<()> {
        while !self.is_stopped() {
            self.turn(handler, Duration::MAX)?;
        }
        Ok(())
    }

    /// Waits at most `max_wait` for something to do, then runs each phase once:
    ///
    /// 1. ready descriptors, at most 256;
    /// 2. the mailbox, at most 1,024 posts or one [`Batch`];
    /// 3. due timers, at most 1,024;
    /// 4. idle entries, at most 64: all that may run if the phases above found nothing, and
    ///    otherwise those past their `max_delay`;
    /// 5. [`Handler::on_turn_end`].
    ///
    /// What a phase adds to itself waits for the next turn, so none can starve another.
    /// A turn may find nothing: after a signal, once for a deadline that no longer holds, or while
    /// the loop frees the memory of a burst of timers.
    ///
    /// A panic in a callback ends the turn and reaches the caller, who may turn again. Only that
    /// one call is lost: a repeating timer or an idle entry goes on, and the next turn does what
    /// was left without waiting.
    pub fn turn(&mut self, handler: &mut H, max_wait: Duration) -> io::Result<()> {
        let _in_turn = handle::InTurnGuard::begin();
        let busy = mem::take(&mut self.stay_awake);
        self.wait(if busy { Duration::ZERO } else { max_wait })?;
        self.run_phases(handler, busy);
        Ok(())
    }

    // Not forced inline: with a copy for hosted turns too, the phases would each become a call.
    fn run_phases(&mut self, handler: &mut H, mut busy: bool) {
        self.now = self.clock.now();

        let guard = StayAwakeOnPanic(self);
        let lp = &mut *guard.0;
        // Input comes before timers, so that no timeout hits a peer whose bytes have arrived.
        busy |= lp.report_ready(handler);
        busy |= lp.deliver_mail(handler, busy);
        busy |= lp.fire_timers(handler);
        lp.has_worked = busy;
        lp.run_idle(handler, !busy && !lp.stay_awake);
        mem::forget(guard);
        handler.on_turn_end(self);
    }

    /// The time at which this turn's wait ended.
    #[inline]
    pub fn now(&self) -> Time {
        self.now
    }

    /// The time at which a turn next has work other than a ready descriptor. That is
    /// [`now`](Self::now) or earlier if work is waiting. Use this to step a loop on a manual clock.
    pub fn next_due(&self) -> Time {
        let has_mail = self.mailbox.shared.state.has_posts() || !self.mailbox.chunk.is_empty();
        if self.stay_awake || has_mail {
            self.now
        } else {
            self.next_deadline()
        }
    }

    /// The clock that the loop runs on.
    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// Says that the handler has work left: the next turn does not wait, and is not idle.
    #[inline]
    pub fn stay_awake(&mut self) {
        self.stay_awake = true;
    }

    /// A handle for other threads.
    pub fn handle(&self) -> Handle<H> {
        self.mailbox.handle()
    }

    /// Closes the mailbox for good, so that [`run`](Self::run) returns.
    pub fn stop(&mut self) {
        self.mailbox.shared.state.close();
    }

    /// Whether the loop was stopped, and has delivered every post that it accepted.
    pub fn is_stopped(&self) -> bool {
        self.mailbox.shared.state.is_finished() && self.mailbox.chunk.is_empty()
    }

    fn wait(&mut self, max_wait: Duration) -> io::Result<()> {
        let due = if self.may_shrink() {
            self.shrink()
        } else {
            self.timers.earliest().min(self.idle.earliest())
        };
        if max_wait.is_zero() {
            return self.poller.wait(None);
        }
        let mut until = match self.clock.is_manual() {
            true => Time::NEVER,
            false => due,
        };
        if max_wait != Duration::MAX {
            until = until.min(Clock::system().now() + max_wait);
        }
        if self.spin.is_some() && self.spin_until(until)? {
            return Ok(());
        }
        let may_sleep = !self.poller.has_just_passed(until) && self.may_sleep(due);
        let result = self.poller.wait(may_sleep.then_some(until));
        self.mailbox.shared.state.woke();
        result
    }

    /// Whether nothing is to be done before `due`. If so, the next post wakes the loop.
    #[inline(always)]
    fn may_sleep(&self, due: Time) -> bool {
        due > self.now && self.mailbox.chunk.is_empty() && self.mailbox.shared.state.may_sleep()
    }

    #[inline(always)]
    fn may_shrink(&self) -> bool {
        self.timers.may_shrink() || self.idle.may_shrink()
    }

    /// Frees some of the memory that a burst of timers or idle entries has left unused. Returns the
    /// next deadline.
    #[cold]
    #[inline(never)]
    fn shrink(&mut self) -> Time {
        if self.timers.shrink(self.now) {
            self.free_registrations();
        }
        self.idle.shrink(self.now);
        self.next_deadline()
    }

    /// The next deadline of a timer, an idle entry or a step of shrinking.
    fn next_deadline(&self) -> Time {
        (self.timers.earliest().min(self.idle.earliest())).min(self.shrink_due())
    }

    fn shrink_due(&self) -> Time {
        (self.timers.shrink_due(self.now)).min(self.idle.shrink_due(self.now))
    }
}

/// Dropped only by a panic, which skips [`Handler::on_turn_end`]. The next turn must then not
/// sleep on what earlier callbacks have batched.
struct StayAwakeOnPanic<'a, H: Handler>(&'a mut Loop<H>);

impl<H: Handler> Drop for StayAwakeOnPanic<'_, H> {
    fn drop(&mut self) {
        self.0.stay_awake();
    }
}

impl<H: Handler> fmt::Debug for Loop<H> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Loop")
            .field("now", &self.now)
            .finish_non_exhaustive()
    }
}
