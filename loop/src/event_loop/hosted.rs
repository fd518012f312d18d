//! Driving a loop from inside another loop, which does the waiting for both.

use super::{Handler, Loop, handle};
use crate::time::Time;
use std::os::fd::{AsFd, BorrowedFd};
use std::{io, mem};

/// When a hosted loop needs its next turn. A readable descriptor calls for one in any case.
///
/// ```
/// # use coreloop_loop::*;
/// # use std::time::Duration;
/// # struct Count(u32);
/// # impl Handler for Count { type Event = u32; }
/// let mut lp = Loop::<Count>::new()?;
/// lp.handle().post(|count, _| count.0 += 1)?;
/// assert_eq!(lp.prepare_to_sleep()?, NextTurn::Now);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextTurn {
    /// Work is waiting, so the host must not sleep.
    Now,
    /// Only idle work is waiting, for when the host has nothing to do either.
    WhenIdle,
    /// The descriptor becomes readable for input, for a post and for a timer.
    WhenReadable,
}

/// What a host knows when it gives a loop a turn.
///
/// ```
/// # use coreloop_loop::*;
/// # use std::time::Duration;
/// # struct Count(u32);
/// # impl Handler for Count { type Event = u32; }
/// let (mut lp, mut count) = (Loop::<Count>::new()?, Count(0));
/// lp.handle().post(|count, _| count.0 += 1)?;
/// lp.turn_hosted(&mut count, TurnCause::Work)?;
/// assert_eq!(count.0, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TurnCause {
    /// The loop's descriptor has become readable.
    Readable,
    /// The loop has asked for the turn, or the host has changed the loop or its handler.
    Work,
    /// The host has nothing to do, so the loop may run idle work.
    Idle,
}

/// # Inside another loop
///
/// A *host* watches the loop's [descriptor](AsFd) for input, by edge or by level. The host calls
/// [`turn_hosted`](Self::turn_hosted), and then [`prepare_to_sleep`](Self::prepare_to_sleep) to
/// learn when to call that again.
///
/// ```
/// use coreloop_loop::{Handler, Loop, NextTurn, TurnCause};
/// use rustix::event::{PollFd, PollFlags, poll};
/// use std::time::Duration;
///
/// struct Nothing;
///
/// impl Handler for Nothing {
///     type Event = ();
/// }
///
/// let mut lp = Loop::new()?;
/// lp.after(Duration::from_millis(1), |_: &mut Nothing, lp| lp.stop());
/// while !lp.is_stopped() {
///     let cause = match lp.prepare_to_sleep()? {
///         NextTurn::Now => TurnCause::Work,
///         NextTurn::WhenIdle => TurnCause::Idle,
///         NextTurn::WhenReadable => {
///             poll(&mut [PollFd::new(&lp, PollFlags::IN)], None)?;
///             TurnCause::Readable
///         }
///     };
///     lp.turn_hosted(&mut Nothing, cause)?;
/// }
/// # std::io::Result::Ok(())
/// ```
impl<H: Handler> Loop<H> {
    /// Like [`turn`](Self::turn), but never waits, and asks the kernel only if it may have events.
    ///
    /// From now on a [waiting](super::Handle::waiting) handle does not wait on this thread, even
    /// between turns, as the loop could not make room meanwhile.
    pub fn turn_hosted(&mut self, handler: &mut H, cause: TurnCause) -> io::Result<()> {
        handle::forbid_waiting();
        self.mailbox.shared.state.woke();
        if cause == TurnCause::Readable || self.poller.may_have_more() {
            self.poller.poll()?;
        }
        let busy = mem::take(&mut self.stay_awake) || cause != TurnCause::Idle;
        self.run_phases(handler, busy);
        Ok(())
    }

    /// Sets [`now`](Self::now) to the present, for a host that uses the loop between its turns.
    pub fn update_now(&mut self) {
        self.now = self.clock.now();
    }

    /// Has the descriptor become readable for the next post or timer, unless work is waiting already.
    /// Call this again after any change to the loop.
    pub fn prepare_to_sleep(&mut self) -> io::Result<NextTurn> {
        let mut due = Time::NEVER;
        if self.may_shrink() {
            self.shrink();
            due = self.shrink_due();
        }
        due = due.min(self.timers.earliest().min(self.idle.earliest_overdue()));
        let has_passed = !self.clock.is_manual() && self.poller.has_just_passed(due);
        if self.stay_awake || self.poller.may_have_more() || has_passed || !self.may_sleep(due) {
            return Ok(NextTurn::Now);
        }
        let (due, next) = match self.idle.earliest() {
            idle if idle <= self.now => (due, NextTurn::WhenIdle),
            idle => (due.min(idle), NextTurn::WhenReadable),
        };
        if !self.clock.is_manual() {
            self.poller.wake_by(due)?;
        }
        Ok(next)
    }
}

/// The loop's epoll instance, for a [host](Loop::turn_hosted) to watch.
impl<H: Handler> AsFd for Loop<H> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
