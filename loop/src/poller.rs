//! Waiting for descriptors, the mailbox's waker or a deadline, whichever comes first.
//!
//! epoll reports descriptors in the order in which they became ready. So those of high priority
//! are in a second epoll instance, which can be asked alone. The main instance watches the second.

use crate::readiness::{Interest, Ready};
use crate::sys::{Epoll, Event, EventData, EventFd, TimerFd};
use crate::time::{Clock, Time};
use std::os::fd::{AsFd, BorrowedFd};
use std::{io, mem};

/// The most descriptors that one turn reports. The kernel reports the others first in the next
/// turn.
const EVENTS_PER_TURN: usize = 256;
/// The same for each priority, in a loop that has priorities. A descriptor of high priority waits
/// for the end of the turn, so turns are kept short.
const EVENTS_PER_PRIORITY: usize = 32;

/// The token of events that end the wait and are not reported: the waker's, the second epoll
/// instance's, and those of a descriptor that was unwatched during the turn.
const IGNORED: u64 = u64::MAX;
const TIMER: u64 = u64::MAX - 1;

pub(crate) struct Poller {
    epoll: Epoll,
    /// The descriptors of high priority.
    high: Option<Epoll>,
    /// The last wait has found descriptors of normal priority, so the next begins with the others.
    is_high_next: bool,
    /// A timerfd has no slack, and unlike a timeout costs nothing while the deadline stands.
    timer: TimerFd,
    timer_at: Time,
    events: Vec<Event>,
    reported: usize,
    /// No token from this one on has ever been watched by level.
    edge_tokens_from: u64,
    may_have_more: bool,
}

impl Poller {
    pub(crate) fn new(waker: &EventFd) -> io::Result<Self> {
        let (epoll, timer) = (Epoll::new()?, TimerFd::new()?);
        let edge = Interest::READ | Interest::EDGE;
        epoll.set(waker.as_fd(), IGNORED, edge.0)?;
        epoll.set(timer.as_fd(), TIMER, edge.0)?;
        let events = Vec::with_capacity(EVENTS_PER_TURN);
        Ok(Self {
            epoll,
            high: None,
            is_high_next: false,
            timer,
            timer_at: Time::NEVER,
            events,
            reported: 0,
            edge_tokens_from: 0,
            may_have_more: false,
        })
    }

    pub(crate) fn enable_priorities(&mut self) -> io::Result<()> {
        if self.high.is_none() {
            let high = Epoll::new()?;
            self.epoll.set(high.as_fd(), IGNORED, Interest::READ.0)?;
            self.high = Some(high);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn has_priorities(&self) -> bool {
        self.high.is_some()
    }

    pub(crate) fn watch(
        &mut self,
        fd: BorrowedFd,
        token: u64,
        interest: Interest,
    ) -> io::Result<()> {
        if token >= TIMER {
            let reserved = "the two highest tokens belong to the loop";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, reserved));
        }
        if !interest.contains(Interest::EDGE) {
            self.edge_tokens_from = self.edge_tokens_from.max(token + 1);
        }
        let (own, other) = match &self.high {
            Some(high) if interest.contains(Interest::HIGH_PRIORITY) => (high, Some(&self.epoll)),
            high => (&self.epoll, high.as_ref()),
        };
        own.set(fd, token, interest.epoll_events())?;
        if let Some(other) = other {
            let _ = other.delete(fd); // This finds nothing unless the priority has changed.
        }
        Ok(())
    }

    pub(crate) fn unwatch(&mut self, fd: BorrowedFd, token: u64) -> io::Result<()> {
        for event in self
            .events
            .iter_mut()
            .skip(self.reported)
            .filter(|event| { event.data }.u64() == token)
        {
            event.data = EventData::new_u64(IGNORED);
        }
        match (self.epoll.delete(fd), &self.high) {
            (Err(_), Some(high)) => high.delete(fd),
            (result, _) => result,
        }
    }

    /// Sleeps until an event or until the system's clock reads `until`. `None` does not sleep.
    #[inline(always)]
    pub(crate) fn wait(&mut self, until: Option<Time>) -> io::Result<()> {
        if self.has_events() {
            return Ok(()); // A callback panicked, and edges are not reported twice.
        }
        if let Some(until) = until {
            self.wake_by(until)?;
        }
        self.reported = 0;
        let mut block = until.is_some();
        loop {
            let result = match self.high {
                None => self.epoll.wait(&mut self.events, block),
                Some(_) => self.wait_by_priority(block),
            };
            match result {
                // After SIGSTOP and SIGCONT, input is waiting, and must come before timeouts.
                Err(error) if error.kind() == io::ErrorKind::Interrupted => block = false,
                result => return result,
            }
        }
    }

    /// While both priorities have ready descriptors, they take turns, so neither starves the other.
    #[inline(never)]
    fn wait_by_priority(&mut self, block: bool) -> io::Result<()> {
        let (Some(high), events) = (&self.high, &mut self.events) else {
            return Ok(());
        };
        events.clear();
        if mem::take(&mut self.is_high_next) {
            high.wait_for_more::<EVENTS_PER_PRIORITY>(events, false)?;
            if !events.is_empty() {
                return Ok(());
            }
        }
        (self.epoll).wait_for_more::<EVENTS_PER_PRIORITY>(events, block)?;
        let is_ignored = |event: &&Event| { event.data }.u64() == IGNORED;
        let (found, ignored) = (events.len(), events.iter().filter(is_ignored).count());
        self.is_high_next = found > ignored;
        if ignored > 0 {
            high.wait_for_more::<EVENTS_PER_PRIORITY>(events, false)?;
            events.rotate_left(found);
        }
        Ok(())
    }

    /// Has an event come no later than when the system's clock reads `until`.
    ///
    /// The timerfd is only ever moved earlier: one needless wake-up is cheaper than a system call
    /// for each deadline that is cancelled or put off.
    #[inline(always)]
    pub(crate) fn wake_by(&mut self, until: Time) -> io::Result<()> {
        if until < self.timer_at {
            self.timer.set(until.0)?;
            self.timer_at = until;
        }
        Ok(())
    }

    /// Whether the timerfd would have to be set for a time that has passed, as one does that fell due
    /// during the turn. Reading the clock costs far less than that system call and its interrupt.
    #[inline(always)]
    pub(crate) fn has_just_passed(&self, until: Time) -> bool {
        until < self.timer_at && until <= Clock::system().now()
    }

    /// Fetches events without sleeping, for a loop whose own descriptor is being watched.
    pub(crate) fn poll(&mut self) -> io::Result<()> {
        self.wait(None)?;
        let is_by_level = |event: &Event| { event.data }.u64() < self.edge_tokens_from;
        self.may_have_more = match self.high {
            None => self.events.len() >= EVENTS_PER_TURN || self.events.iter().any(is_by_level),
            Some(_) => self.has_events(),
        };
        Ok(())
    }

    /// Whether the last [`poll`](Self::poll) may have left events that no new edge will announce:
    /// those that did not fit, and those of a descriptor that is watched by level and is still ready.
    #[inline]
    pub(crate) fn may_have_more(&self) -> bool {
        self.may_have_more
    }

    /// Whether the last wait has found an event that has yet to be taken.
    #[inline]
    pub(crate) fn has_events(&self) -> bool {
        self.reported < self.events.len()
    }

    pub(crate) fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    /// The next watched descriptor that the last wait found ready.
    #[inline]
    pub(crate) fn next_ready(&mut self) -> Option<(u64, Ready)> {
        loop {
            let Event { flags, data, .. } = *self.events.get(self.reported)?;
            self.reported += 1;
            match data.u64() {
                IGNORED => {}
                TIMER => self.timer_at = Time::NEVER,
                token => return Some((token, Ready(flags.bits()))),
            }
        }
    }
}
